"""The parameters of a task that runs a user's program, as given by a spec's `command` key."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, Field, create_model

from lengen_hpc.formatting import format_value
from lengen_hpc.sweep.command_line import DIR, Typed, as_literal, fill
from lengen_hpc.sweep.params import UNTYPED, Params, Role, fields_with
from lengen_hpc.sweep.reserved_names import fallback_name

COMMAND_STUDY = "command"
"""The study of a spec that has `command` in place of `study`."""

NO_PREVIOUS = (
    "this stage would get nothing from the stage before. Have the program save its files in "
    "{dir} and load them from {previous}. Put {previous} in the command, or in one of this "
    "stage's values"
)

Take = Literal["last", "min", "max"]


class MetricRule(BaseModel, frozen=True):
    """How to find a metric in a program's output, and which value to keep: last, min or max."""

    pattern: str | None = None
    """A regular expression, or None for a metric that the program writes to a file."""
    take: Take = "last"


class Spelling(BaseModel, frozen=True):
    """A task's values as the user typed them, which is the text that the program receives.

    For example, the spelling of `lr` may be `1e-3`, while the task's parameter holds 0.001.
    """

    values: dict[str, Typed]
    without: list[str] = Field(default_factory=list, exclude_if=lambda names: not names)
    """The parameters that are null, and whose options are therefore left out."""

    def literals(self) -> dict[str, str]:
        texts = {name: as_literal(value) for name, value in self.values.items()}
        return texts | dict.fromkeys(self.without, "nothing, not even its option")


class CommandParams(Params):
    """The parameters of every task that runs a command. A subclass adds the spec's parameters."""

    __added__: ClassVar[tuple[str, ...]] = ()

    command: str = ""
    """The command line, with its placeholders still unfilled, quoted as for a shell."""
    command_resume_args: Annotated[str, Role.OPERATION] = ""
    command_spelling: Annotated[Spelling, Role.OPERATION] = Spelling(values={})
    metric_patterns: Annotated[dict[str, str | MetricRule | None], Role.EVALUATION] = Field(
        default_factory=dict
    )
    """The rule for each metric. A plain pattern means that the metric's last value is taken."""
    stop_signal: Annotated[str | None, Role.OPERATION] = "SIGTERM"

    def unused(self) -> set[str]:
        used = self.command_spelling.values
        return set(fields_with(type(self), Role.TRAINING)) - {"command", *used}

    def key(self) -> tuple[tuple[str, Any], ...]:
        # Sorted, since the order of a sweep's fields changes with its spec.
        return tuple(sorted((name, format_value(value)) for name, value in self.identity().items()))

    @staticmethod
    def comparable_value(value: object) -> str:
        return format_value(value)  # As text, since True equals 1.

    def arguments(
        self, folder: str, previous: str | None = None, *, resuming: bool = False
    ) -> list[str]:
        """Return the program's arguments, with all placeholders filled in.

        `folder` replaces `{dir}`. `previous` is the earlier stage's folder, and replaces
        `{previous}`. If `resuming`, the spec's `resume_args` are appended.
        """
        spelling = self.command_spelling
        templates = [self.command, self.command_resume_args] if resuming else [self.command]
        return [
            argument
            for template in templates
            for argument in fill(template, spelling.values, folder, spelling.without, previous)
        ]

    @property
    def takes_previous(self) -> bool:
        """Whether the program's arguments would include the folder of an earlier stage."""
        return self.arguments("", "one folder") != self.arguments("", "another")


RESERVED = {
    DIR,
    fallback_name("previous"),
    *vars(Params),
    *vars(CommandParams),
    *CommandParams.model_fields,
} - {"device"}
"""The names that a spec cannot give to a command's parameter."""


def changed_spellings(
    params: CommandParams, earlier: Spelling | None
) -> dict[str, tuple[str, str]]:
    """Return (old text, new text) for each value whose spelling has changed in a way that matters.

    A change from `1` to `1.0` matters to a program, and a change from `1e-3` to `0.001` does not.
    `earlier` has the values that an earlier attempt passed to the program, or is None if that
    attempt never started the program.
    """
    # Dicts compare several times as fast as pydantic models.
    if earlier is None or vars(earlier) == vars(params.command_spelling):
        return {}
    old, new = earlier.literals(), params.command_spelling.literals()
    return {name: (old[name], new[name]) for name in new if old.get(name, new[name]) != new[name]}


def metrics_of(params: CommandParams) -> dict[str, MetricRule]:
    return {
        name: rule if isinstance(rule, MetricRule) else MetricRule(pattern=rule)
        for name, rule in params.metric_patterns.items()
    }


def command_params(names: Iterable[str]) -> type[CommandParams]:
    """Return a subclass of `CommandParams` with a field for each name, except reserved names."""
    return _class_with(tuple(dict.fromkeys(filter(is_allowed_name, names))))


def is_allowed_name(name: str) -> bool:
    """Return whether a spec may give this name to a parameter of its command."""
    return name not in RESERVED and not name.startswith("_")


def stored_names(tasks: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the parameter names that occur in the stored tasks of a sweep that runs a command.

    Every task stores a `device`, but `device` is yielded only if the spec has set it.
    """
    for task in tasks:
        used = task["command_spelling"]["values"]
        sets_device = "device" in used or task["device"] != "auto"
        yield from (name for name in task if name != "device" or sets_device)


@cache
def _class_with(names: tuple[str, ...]) -> type[CommandParams]:
    fields: dict[str, Any] = dict.fromkeys(names, (Annotated[Any, UNTYPED], None))
    with warnings.catch_warnings(action="ignore"):  # A parameter may shadow a method of pydantic's.
        return create_model("CommandParams", __base__=CommandParams, **fields)
