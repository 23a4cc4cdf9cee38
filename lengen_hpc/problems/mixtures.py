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
    """Several problems that one model is trained on together.

    Each example starts with a token that names the example's problem.
    """

    parts: Mapping[str, Any]
    weights: Mapping[str, float]
    train_max_lengths: Mapping[str, int]


def mixture(
    parts: Mapping[str, Any],
    *,
    weights: Mapping[str, float] | None = None,
    train_max_lengths: Mapping[str, int] | None = None,
) -> ProblemMixture:
    """Combine several problems, so that one model is trained on all of them.

    `parts` maps a name of your choice to a built-in problem's name, or to your function or class.
    A part's share of the training examples is proportional to its weight, which is 1 by default.
    `train_max_lengths` can set the longest training length of each part except the first.
    """
    if not (isinstance(parts, Mapping) and parts):
        raise InputError(
            'a mixture takes a dict of its parts by name, as in {"main": "reverse", ...}'
        )
    weights, lengths = dict(weights or {}), dict(train_max_lengths or {})
    for name in parts:
        if not re.fullmatch(TEST_NAME, str(name)) or not isinstance(name, str):
            raise InputError(
                f"a mixture's part is called {name!r}, but must be one word of letters, digits or _"
            )
    for argument, values, number_type in (
        ("weights", weights, Real),
        ("train_max_lengths", lengths, Integral),
    ):
        for name, value in values.items():
            if name not in parts:
                hint = suggestion(str(name), parts)
                raise InputError(
                    f"{argument} has {name!r}, which is not a part of the mixture; {hint}"
                )
            if not (isinstance(value, number_type) and 0 < float(value) < math.inf):
                number = "number" if number_type is Real else "whole number"
                raise InputError(f"{argument} has {value!r} for {name}; give a {number} above 0")
    if (first := next(iter(parts))) in lengths:
        raise InputError(
            f"{first} is the first part of the mixture, so it trains up to the spec's "
            "train_max_length; remove it from train_max_lengths"
        )
    return ProblemMixture(dict(parts), weights, lengths)
