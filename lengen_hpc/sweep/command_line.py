"""Filling a task's values into a command template, such as `python train.py --lr {lr}`.

The values are passed as the user typed them in the spec, and not as parsed numbers.
"""

import ast
import re
import shlex
import string
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from lengen_hpc.formatting import format_value
from lengen_hpc.sweep.reserved_names import fallback_name

DIR = "dir"
"""The placeholder for the folder in which the program should save its files."""
PREVIOUS = ("previous", fallback_name("previous"))
"""The placeholders for the earlier stage's `{dir}`. A user's parameter may take the first name."""
PREFIXES = {
    "args": "--",
    "overrides": "",
    fallback_name("args"): "--",
    fallback_name("overrides"): "",
}
"""The placeholders that stand for all remaining values, each with the prefix of a value's name.

`{args}` gives `--lr=0.1`, and `{overrides}` gives `lr=0.1`, as Hydra expects.
"""
NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
# What Hydra's grammar takes without quotes, or as a list, a mapping, a quotation or a reference.
PLAIN_FOR_HYDRA = re.compile(r"""[\w /:+.$%*@?|\\-]*|[\[{'"].*|.*\$\{.*""", re.ASCII | re.DOTALL)

Typed = str | list[Any] | dict[str, Any] | None
"""A value as typed in the spec: a string, a list or mapping of such values, or None for null."""


def fill(
    template: str,
    values: Mapping[str, Typed],
    folder: str,
    without: Collection[str] = (),
    previous: str | None = None,
) -> list[str]:
    """Return a command's arguments, with the template's placeholders replaced by `values`.

    If a placeholder is a whole argument, a list value becomes several arguments, and a null value
    becomes no argument. For each name in `without`, `--option {name}` is left out. If `previous` is
    None, `--option {previous}` is left out too.
    """
    previous_names = [name for name in PREVIOUS if name not in values]
    folders = {DIR: folder} | dict.fromkeys(previous_names, previous or "")
    if previous:
        values = {
            name: _replaced(value, previous_names, previous) for name, value in values.items()
        }
    named, arguments = placeholders(template), split(template)
    remaining = {name: value for name, value in values.items() if name not in named}
    prefixes = {name: PREFIXES[name] for name in named if name in PREFIXES and name not in values}
    is_hydra = "" in prefixes.values() or any(word.startswith("hydra.") for word in arguments)
    values = {**values, **folders}

    left_out: set[int] = set()
    for name in without:
        left_out.update(*options_of(template, name))
    if not previous:
        left_out.update(_arguments_with(arguments, previous_names))

    filled = []
    for index, argument in enumerate(arguments):
        if index in left_out:
            continue
        name = sole_placeholder(argument)
        if name in prefixes:
            filled += _assignments(remaining, prefixes[name])
        elif name:
            value = values[name]
            items = value if isinstance(value, list) else [value]
            filled += [format_value(item) for item in items if item is not None]
        else:
            # The user has not typed a folder's path, and so could not quote it for Hydra.
            has_folder = any(placeholder in folders for _, placeholder in _parts(argument))
            filled.append(_fill_argument(argument, values, quote_for_hydra=is_hydra and has_folder))
    return filled


def _fill_argument(argument: str, values: Mapping[str, Typed], *, quote_for_hydra: bool) -> str:
    """Fill in an argument that combines text and placeholders, such as `out={dir}/model.pt`."""
    filled = "".join(
        text + (format_value(values[name]) if name else "") for text, name in _parts(argument)
    )
    if quote_for_hydra and not filled.startswith("-"):
        key, equals, value = filled.partition("=")
        return key + equals + _for_hydra(value)
    return filled


@cache
def split(template: str) -> tuple[str, ...]:
    return tuple(shlex.split(template))


@cache
def placeholders(template: str) -> tuple[str, ...]:
    """Return the names of a template's placeholders. Raise ValueError if a brace is malformed."""
    names = (name for argument in split(template) for _, name in _parts(argument) if name)
    return tuple(dict.fromkeys(names))


def sole_placeholder(argument: str) -> str:
    """Return `name` if the whole argument is `{name}`, and otherwise an empty string."""
    parts = list(_parts(argument))
    if len(parts) != 1:
        return ""
    text, name = parts[0]
    return name if name and not text else ""


@cache
def options_of(template: str, name: str) -> Sequence[range]:
    """Find each `--option {name}` or `--option={name}` in a command template.

    Return one range for each match, with the indices of the arguments that the match covers.
    """
    spans, arguments = [], split(template)
    for index, argument in enumerate(arguments):
        option, _, value = argument.partition("=")
        if value == f"{{{name}}}" and OPTION.fullmatch(option):
            spans.append(range(index, index + 1))
        elif argument == f"{{{name}}}" and index and OPTION.fullmatch(arguments[index - 1]):
            spans.append(range(index - 1, index + 1))
    return spans


def as_literal(value: Typed) -> str:
    """Return a value as normalized text, so that `1e-3` and `0.001` give the same string."""
    if isinstance(value, list):
        return format_value(list(map(as_literal, value)))
    if isinstance(value, dict):
        return format_value({key: as_literal(item) for key, item in value.items()})
    with suppress(SyntaxError):  # For example, 007 is not a Python literal.
        if value and NUMBER.fullmatch(value):
            return repr(ast.literal_eval(value))
    return format_value(value)


def _replaced(value: Typed, names: Sequence[str], text: str) -> Typed:
    """Return `value` with each of the placeholders in `names` replaced by `text`, at any depth."""
    if isinstance(value, list):
        return [_replaced(item, names, text) for item in value]
    if isinstance(value, dict):
        return {key: _replaced(item, names, text) for key, item in value.items()}
    return value and re.sub("|".join(rf"\{{{name}\}}" for name in names), lambda _: text, value)


def _arguments_with(arguments: Sequence[str], names: Collection[str]) -> Iterator[int]:
    """Yield the index of each argument that has one of the placeholders in `names`.

    For an option's value, as in `--init {previous}`, also yield the index of the option.
    """
    for index, argument in enumerate(arguments):
        if any(name in names for _, name in _parts(argument)):
            yield index
            if index > 0 and "=" not in argument and OPTION.fullmatch(arguments[index - 1]):
                yield index - 1


def _assignments(values: Mapping[str, Typed], prefix: str) -> list[str]:
    if prefix:
        return [
            f"{prefix}{name}={format_value(value)}"
            for name, value in values.items()
            if value is not None
        ]
    return [f"{name}={_for_hydra(format_value(value))}" for name, value in values.items()]


def _for_hydra(text: str) -> str:
    return text if PLAIN_FOR_HYDRA.fullmatch(text) else "'" + text.replace("'", r"\'") + "'"


def _parts(argument: str) -> Iterator[tuple[str, str | None]]:
    """Split an argument into (literal text, placeholder name) pairs.

    `out={dir}/a.pt` gives `("out=", "dir")` and `("/a.pt", None)`.
    """
    try:
        parsed = list(string.Formatter().parse(argument))
    except ValueError:
        raise ValueError(f"{argument} has an unmatched brace") from None
    for text, name, form, conversion in parsed:
        if name == "" or form or conversion:
            raise ValueError(f"{argument} has braces with something other than a name in them")
        yield text, name
