"""Reconstructing the text of a command's arguments, which releases before 0.2.0 did not store.

Those releases formatted each value as our tables do. So `1e-3` in a spec reached the program as
`0.001`. We call that text the value's *spelling*.
"""

import shlex
from collections.abc import Mapping
from typing import Any

from lengen_hpc.formatting import format_value
from lengen_hpc.sweep.command_line import Typed, placeholders, sole_placeholder, split


def spelling_of(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the text that a release before 0.2.0 passed to a program for each parameter.

    The result is a `Spelling` in its JSON form.
    """
    command = params["command"]
    inside_text = placeholders(
        shlex.join(argument for argument in split(command) if not sole_placeholder(argument))
    )
    values = {
        name: _spelled(params[name], is_whole_argument=name not in inside_text)
        for name in placeholders(command)
        if name in params
    }
    return {"values": values}


def _spelled(value: object, *, is_whole_argument: bool) -> Typed:
    if isinstance(value, list):
        return [_spelled(item, is_whole_argument=is_whole_argument) for item in value]
    if value is None:
        return None if is_whole_argument else "none"
    return format_value(value)
