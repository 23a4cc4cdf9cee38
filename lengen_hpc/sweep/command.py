"""The parameters of a task that runs a command."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, Field, create_model

from lengen_hpc.formatting import format_value
from lengen_hpc.sweep.command_line import (
    DIR,
    PREVIOUS,
    Typed,
    as_literal,
    fill,
)
from lengen_hpc.sweep.params import UNTYPED, Params, Role, fields_with

COMMAND_STUDY = "command"
"""The study of a spec that has `command` in place of `study`."""

NO_PREVIOUS = (
    "it would get nothing from the stage before; have the program save in {dir}, and give it "
    "{previous} to start from, in the command or as one of this stage's values"
)

Take = Literal["last", "min", "max"]


class MetricRule(BaseModel, frozen=True):
    """Where a metric's values are, and which of them is the result."""

    pattern: str | None = None
    """None for a metric that the program writes to a file."""
    take: Take = "last"


class Spelling(BaseModel, frozen=True):
    """A task's values as its program gets them. The parameters hold what those values mean."""

    values: dict[str, Typed]
    without: list[str] = Field(default_factory=list, exclude_if=lambda it: not it)
    """The parameters that are null, and whose options are therefore left out."""

    def literals(self) -> dict[str, str]:
        texts = {name: as_literal(value) for name, value in self.values.items()}
        return texts | dict.fromkeys(self.without, "nothing, not even its option")


class CommandParams(Params):
    """A sweep extends this with a field for each parameter that its spec names."""

    __added__: ClassVar[tuple[str, ...]] = ()

    command: str = ""
    """The arguments with their placeholders, joined as for a shell."""
    command_resume_args: Annotated[str, Role.OPERATION] = ""
    command_spelling: Annotated[Spelling, Role.OPERATION] = Spelling(values={})
    metric_patterns: Annotated[dict[str, str | MetricRule | None], Role.EVALUATION] = Field(
        default_factory=dict
    )
    """A metric that takes its last value is stored as its pattern alone."""
    stop_signal: Annotated[str | None, Role.OPERATION] = "SIGTERM"

    def unused(self) -> set[str]:
        used = self.command_spelling.values
        return set(fields_with(type(self), Role.TRAINING)) - {"command", *used}

    def key(self) -> tuple[tuple[str, Any], ...]:
        # In no order, since a sweep's class changes with its spec.
        return tuple(sorted((name, format_value(it)) for name, it in self.identity().items()))

    @staticmethod
    def comparable_value(value: object) -> str:
        return format_value(value)  # As text, since True equals 1.

    def arguments(
        self, folder: str, previous: str | None = None, *, resuming: bool = False
    ) -> list[str]:
        """`previous` is the earlier stage's `folder`."""
        spelling = self.command_spelling
        templates = [self.command, self.command_resume_args][: 1 + resuming]
        return [
            it
            for each in templates
            for it in fill(each, spelling.values, folder, spelling.without, previous)
        ]

    @property
    def takes_previous(self) -> bool:
        """Whether its arguments have the earlier stage's folder, if it has an earlier stage."""
        return self.arguments("", "one folder") != self.arguments("", "another")


RESERVED = {DIR, PREVIOUS[1], *vars(Params), *vars(CommandParams), *CommandParams.model_fields} - {
    "device"
}


def respelled(params: CommandParams, earlier: Spelling | None) -> dict[str, tuple[str, str]]:
    """Return the old and the new literal of each value that the program would now get differently.

    `earlier` is None for an attempt that ended before it could start the program.
    """
    # As dicts, which compare several times as fast.
    if earlier is None or vars(earlier) == vars(params.command_spelling):
        return {}
    old, new = earlier.literals(), params.command_spelling.literals()
    return {name: (old[name], new[name]) for name in new if old.get(name, new[name]) != new[name]}


def metrics_of(params: CommandParams) -> dict[str, MetricRule]:
    stored = params.metric_patterns.items()
    return {
        name: it if isinstance(it, MetricRule) else MetricRule(pattern=it) for name, it in stored
    }


def command_params(names: Iterable[str]) -> type[CommandParams]:
    """Return the class with these parameters, but for any that no parameter can be called."""
    return _class_with(tuple(dict.fromkeys(filter(is_free, names))))


def is_free(name: str) -> bool:
    return name not in RESERVED and not name.startswith("_")


def stored_names(tasks: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the parameters of stored tasks. All have `device`, which only some commands use."""
    for task in tasks:
        used = task["command_spelling"]["values"]
        is_ours = "device" not in used and task["device"] == "auto"
        yield from (name for name in task if not (name == "device" and is_ours))


@cache
def _class_with(names: tuple[str, ...]) -> type[CommandParams]:
    fields: dict[str, Any] = dict.fromkeys(names, (Annotated[Any, UNTYPED], None))
    with warnings.catch_warnings(action="ignore"):  # A parameter may shadow a method of pydantic's.
        return create_model("CommandParams", __base__=CommandParams, **fields)
