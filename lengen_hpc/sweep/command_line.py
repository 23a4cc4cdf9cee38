"""A command's arguments with their placeholders, and filling in a task's values as typed."""

import ast
import re
import shlex
import string
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from lengen_hpc.formatting import format_value

DIR = "dir"
"""The placeholder for the program's own folder."""
PREVIOUS = ("previous", "run_previous")
"""The placeholders for the earlier stage's `{dir}`. The first gives way to a parameter."""
# The placeholders for all the values that have none of their own, with what precedes each name.
PREFIXES = {"args": "--", "overrides": "", "run_args": "--", "run_overrides": ""}
NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
# What Hydra's grammar takes without quotes, or as a list, a mapping, a quotation or a reference.
PLAIN_FOR_HYDRA = re.compile(r"""[\w /:+.$%*@?|\\-]*|[\[{'"].*|.*\$\{.*""", re.ASCII | re.DOTALL)

Typed = str | list[Any] | dict[str, Any] | None
"""A value as its text, or as a list or mapping of texts. None is a null."""


def fill(
    template: str,
    values: Mapping[str, Typed],
    folder: str,
    without: Collection[str] = (),
    previous: str | None = None,
) -> list[str]:
    """Return the arguments. As a whole argument, a list gives several, and null gives none.

    The options whose values are the parameters `without` are left out. So are the arguments that
    need the earlier stage's folder, with their options, if there is no `previous`.
    """
    folders = {DIR: folder} | {name: previous or "" for name in PREVIOUS if name not in values}
    ours = [name for name in PREVIOUS if name in folders]
    if previous:
        values = {name: _replaced(value, ours, previous) for name, value in values.items()}
    named, arguments = placeholders(template), split(template)
    rest = {name: value for name, value in values.items() if name not in named}
    collective = {name: PREFIXES[name] for name in named if name in PREFIXES and name not in values}
    is_hydra = "" in collective.values() or any(it.startswith("hydra.") for it in arguments)
    values, filled = {**values, **folders}, []
    left_out = {n for name in without for each in options_of(template, name) for n in each}
    left_out |= set() if previous else set(_arguments_with(arguments, ours))
    for argument in (each for n, each in enumerate(arguments) if n not in left_out):
        if (name := sole_placeholder(argument)) in collective:
            filled += _assignments(rest, collective[name])
        elif name:
            items = value if isinstance(value := values[name], list) else [value]
            filled += [format_value(item) for item in items if item is not None]
        else:
            texts = (
                text + (format_value(values[it]) if it else "") for text, it in _parts(argument)
            )
            key, equals, given = "".join(texts).partition("=")
            # The user has not typed the folder's path, and so could not quote it.
            has_folder = any(it in folders for _, it in _parts(argument))
            needs_quotes = is_hydra and has_folder and not key.startswith("-")
            filled.append(key + equals + (_for_hydra(given) if needs_quotes else given))
    return filled


@cache
def split(template: str) -> tuple[str, ...]:
    return tuple(shlex.split(template))


@cache
def placeholders(template: str) -> tuple[str, ...]:
    """Return the names in braces, or raise a ValueError that says what is wrong with a brace."""
    found = (name for argument in split(template) for _, name in _parts(argument) if name)
    return tuple(dict.fromkeys(found))


def sole_placeholder(argument: str) -> str:
    """Return the name in an argument that is only a placeholder, or else an empty text."""
    (text, name), *more = [*_parts(argument)] or [("", None)]
    return name if name and not text and not more else ""


@cache
def options_of(template: str, name: str) -> Sequence[range]:
    """Return the indices of the arguments in each `--option {name}` and `--option={name}`."""
    found, arguments = [], split(template)
    for index, argument in enumerate(arguments):
        option, _, value = argument.partition("=")
        if value == f"{{{name}}}" and OPTION.fullmatch(option):
            found.append(range(index, index + 1))
        elif argument == f"{{{name}}}" and index and OPTION.fullmatch(arguments[index - 1]):
            found.append(range(index - 1, index + 1))
    return found


def as_literal(value: Typed) -> str:
    """Return one text for all spellings of a Python literal, such as `1e-3` and `0.001`."""
    if isinstance(value, list):
        return format_value(list(map(as_literal, value)))
    if isinstance(value, dict):
        return format_value({key: as_literal(each) for key, each in value.items()})
    with suppress(SyntaxError):  # As for 007, which is no literal.
        if value and NUMBER.fullmatch(value):
            return repr(ast.literal_eval(value))
    return format_value(value)


def _replaced(value: Typed, names: Sequence[str], text: str) -> Typed:
    """Return the value with this text for each of these placeholders."""
    if isinstance(value, list):
        return [_replaced(each, names, text) for each in value]
    if isinstance(value, dict):
        return {key: _replaced(each, names, text) for key, each in value.items()}
    return value and re.sub("|".join(rf"\{{{name}\}}" for name in names), lambda _: text, value)


def _arguments_with(arguments: Sequence[str], names: Collection[str]) -> Iterator[int]:
    """Yield the index of each argument with one of these placeholders, and of its option."""
    for index, argument in enumerate(arguments):
        if any(name in names for _, name in _parts(argument)):
            yield index
            is_value = index and "=" not in argument and OPTION.fullmatch(arguments[index - 1])
            yield from [index - 1] * bool(is_value)


def _assignments(values: Mapping[str, Typed], prefix: str) -> list[str]:
    if prefix:
        return [
            f"{prefix}{name}={format_value(it)}" for name, it in values.items() if it is not None
        ]
    return [f"{name}={_for_hydra(format_value(value))}" for name, value in values.items()]


def _for_hydra(text: str) -> str:
    return text if PLAIN_FOR_HYDRA.fullmatch(text) else "'" + text.replace("'", r"\'") + "'"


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
