"""Remedies: changes to a trained model that may help at long lengths, and need no training.

Each setting of a remedy is a context manager, inside which the model is changed.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lengen_hpc.explain.interception import ScaledScores
from lengen_hpc.training.positions import Positions, Rope

SHARPER = (1.25, 1.5, 2, 3)
LARGER_BASES = (2, 4, 16)

Change = Callable[[], AbstractContextManager[Any]]


class Offsets(NamedTuple):
    """The limits of the random offsets that training added to each sample's positions."""

    first_moved: int
    """The first position that got an offset."""
    below: int
    """Every position stayed below this number."""


def remedies_for(
    model: nn.Module, trained_tokens: int, tokens: int, *, has_softmax: bool
) -> dict[str, dict[str, Change]]:
    """Return the remedies that apply to the model, as `{remedy: {setting: change}}`.

    A remedy's settings are ordered from mild to strong. Each change is a function that returns a
    context manager.
    """
    remedies: dict[str, dict[str, Change]] = {}
    stretch = tokens / trained_tokens
    if has_softmax:
        remedies["a sharper softmax"] = {
            f"scores times {factor}": partial(ScaledScores, partial(_constant, factor))
            for factor in SHARPER
        }
    if has_softmax and stretch > 1 and trained_tokens > 1:
        setting = f"scores times ln(keys) / ln({trained_tokens}), if above 1"
        remedies["log-n scaling"] = {
            setting: partial(ScaledScores, partial(_log_n, trained_tokens))
        }
    if isinstance(rope := getattr(model, "positions", None), Rope):
        if stretch > 1:
            remedies["position interpolation"] = {
                f"positions over {factor:.3g}": partial(_interpolated, rope, factor)
                for factor in (math.sqrt(stretch), stretch)
            }
        remedies["a larger RoPE base"] = {
            f"base times {factor}": partial(_with_base, rope, factor * rope.base)
            for factor in LARGER_BASES
        }
    return remedies


def offset_remedy(
    encoding: Positions, offsets: Offsets, highest: int
) -> dict[str, dict[str, Change]]:
    """Return the remedy that shifts the positions by a constant, or `{}` if there is no room.

    `highest` is the highest position in the samples. After the shift, that position must still be
    one that the model was trained on.
    """
    room = offsets.below - 1 - highest
    settings: dict[str, Change] = {
        f"positions plus {offset}": partial(_shifted, encoding, offsets.first_moved, offset)
        for offset in sorted({1, 2, room // 2, room})
        if 1 <= offset <= room
    }
    return {"another offset": settings} if settings else {}


def _constant(factor: float, keys: Tensor) -> Tensor:
    return torch.full(keys.shape, factor)


def _log_n(trained_tokens: int, keys: Tensor) -> Tensor:
    return (keys.log() / math.log(trained_tokens)).clamp(min=1)


@contextmanager
def _interpolated(rope: Rope, factor: float) -> Iterator[None]:
    rotate = rope.rotate
    vars(rope)["rotate"] = lambda vectors, positions: rotate(vectors, positions / factor)
    try:
        yield
    finally:
        del rope.rotate


@contextmanager
def _shifted(encoding: Positions, first_moved: int, offset: int) -> Iterator[None]:
    embed = encoding.embed

    def embed_shifted(hidden: Tensor, positions: Tensor) -> Tensor:
        return embed(hidden, positions + offset * (positions >= first_moved))

    vars(encoding)["embed"] = embed_shifted
    try:
        yield
    finally:
        del encoding.embed


@contextmanager
def _with_base(rope: Rope, base: float) -> Iterator[None]:
    before, rope.base = rope.base, base
    try:
        yield
    finally:
        rope.base = before
