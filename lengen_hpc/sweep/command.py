"""The parameters of a task that runs a command, and filling them into its arguments."""

import shlex
import string
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import Field, create_model

from lengen_hpc.sweep.params import Params, Role, fields_with
from lengen_hpc.sweep.values import UNTYPED, format_value

COMMAND_STUDY = "command"
"""The study of a spec that has `command` in place of `study`."""
DIR = "dir"
"""The placeholder for the program's own folder."""


class CommandParams(Params):
    """A sweep extends this with a field for each parameter that its spec names."""

    command: str = ""
    """The arguments with their placeholders, joined as for a shell."""
    metric_patterns: Annotated[dict[str, str | None], Role.EVALUATION] = Field(default_factory=dict)
    """A regular expression for each metric, or None for one that the program writes to a file."""
    stop_signal: Annotated[str | None, Role.OPERATION] = "SIGTERM"

    def unused(self) -> set[str]:
        named = placeholders(self.command)
        return set(fields_with(type(self), Role.TRAINING)) - {"command", *named}

    def key(self) -> tuple[tuple[str, Any], ...]:
        # As the program gets them, and in no order: a sweep's class changes with its spec.
        return tuple(sorted((name, format_value(it)) for name, it in self.identity().items()))

    def arguments(self, folder: str) -> list[str]:
        """Fill in the values. As a whole argument, a list gives several, and null gives none."""
        values, filled = dict(self) | {DIR: folder}, []
        for argument in shlex.split(self.command):
            parts = list(_parts(argument))
            if len(parts) == 1 and not parts[0][0] and (name := parts[0][1]):
                items = values[name] if isinstance(values[name], list) else [values[name]]
                filled += [format_value(item) for item in items if item is not None]
            else:
                texts = (text + (format_value(values[it]) if it else "") for text, it in parts)
                filled.append("".join(texts))
        return filled


RESERVED = {DIR, *vars(Params), *vars(CommandParams), *CommandParams.model_fields} - {"device"}


def command_params(names: Iterable[str]) -> type[CommandParams]:
    """Return the class with these parameters, but for any that no parameter can be called."""
    return _class_with(tuple(dict.fromkeys(filter(is_free, names))))


def is_free(name: str) -> bool:
    return name not in RESERVED and not name.startswith("_")


def stored_names(tasks: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the parameters of stored tasks. All have `device`, which only some commands use."""
    for task in tasks:
        is_ours = "device" not in placeholders(task["command"]) and task["device"] == "auto"
        yield from (name for name in task if not (name == "device" and is_ours))


@cache
def placeholders(command: str) -> tuple[str, ...]:
    """Return the names in braces, or raise a ValueError that says what is wrong with a brace."""
    found = (name for argument in shlex.split(command) for _, name in _parts(argument) if name)
    return tuple(dict.fromkeys(found))


def _parts(argument: str) -> Iterator[tuple[str, str | None]]:
    """Yield each stretch of plain text with the placeholder that follows it, if any."""
    try:
        parsed = list(string.Formatter().parse(argument))
    except ValueError:
        raise ValueError(f"{argument} has a brace without its partner") from None
    for text, name, form, conversion in parsed:
        if name == "" or form or conversion:
            raise ValueError(f"{argument} has braces with something other than a name in them")
        yield text, name


@cache
def _class_with(names: tuple[str, ...]) -> type[CommandParams]:
    fields: dict[str, Any] = dict.fromkeys(names, (Annotated[Any, UNTYPED], None))
    with warnings.catch_warnings(action="ignore"):  # A parameter may shadow a method of pydantic's.
        return create_model("CommandParams", __base__=CommandParams, __module__="user", **fields)
