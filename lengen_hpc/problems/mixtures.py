"""A mixture: several problems that one model is trained on together."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.sweep.scores import TEST_NAME


@dataclass(frozen=True, eq=False)
class ProblemMixture:
    """Several problems, each announced by a token of its own."""

    parts: Mapping[str, Any]
    weights: Mapping[str, float]
    train_max_lengths: Mapping[str, int]


def mixture(
    parts: Mapping[str, Any],
    *,
    weights: Mapping[str, float] | None = None,
    train_max_lengths: Mapping[str, int] | None = None,
) -> ProblemMixture:
    """Make one problem of several: built-in ones by name, or your functions and classes.

    A part's share of the training examples follows its weight, which is 1 by default. Any part but
    the first may have a longest training length of its own.
    """
    if not (isinstance(parts, Mapping) and parts):
        raise InputError('a mixture takes its parts by name, as in {"main": "reverse", ...}')
    weights, lengths = dict(weights or {}), dict(train_max_lengths or {})
    for name in parts:
        if not re.fullmatch(TEST_NAME, str(name)) or not isinstance(name, str):
            raise InputError(f"a part's name must be one word of letters, digits or _: {name!r}")
    for argument, given, kind in (
        ("weights", weights, Real),
        ("train_max_lengths", lengths, Integral),
    ):
        for name, value in given.items():
            if name not in parts:
                hint = suggestion(str(name), parts)
                raise InputError(f"{argument} has {name!r}, which is no part; {hint}")
            if not (isinstance(value, kind) and 0 < float(value) < math.inf):
                number = "number" if kind is Real else "whole number"
                raise InputError(f"{argument} has {value!r} for {name}; give a {number} above 0")
    if (first := next(iter(parts))) in lengths:
        raise InputError(f"{first} is the first part, so the spec's train_max_length is its own")
    return ProblemMixture(dict(parts), weights, lengths)
