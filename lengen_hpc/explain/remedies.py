"""The remedies that need no training. Each setting is a context in which the model is changed."""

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
    """How training moved its samples' positions."""

    first_moved: int
    below: int
    """No position was this high."""


def remedies_for(
    model: nn.Module, trained_tokens: int, tokens: int, *, has_softmax: bool
) -> dict[str, dict[str, Change]]:
    """Return each remedy that applies with its settings, the mildest first."""
    found: dict[str, dict[str, Change]] = {}
    stretch = tokens / trained_tokens
    if has_softmax:
        found["a sharper softmax"] = {
            f"scores times {it}": partial(ScaledScores, partial(_constant, it)) for it in SHARPER
        }
    if has_softmax and stretch > 1 < trained_tokens:
        setting = f"scores times ln(keys) / ln({trained_tokens}), if above 1"
        found["log-n scaling"] = {setting: partial(ScaledScores, partial(_log_n, trained_tokens))}
    if isinstance(rope := getattr(model, "positions", None), Rope):
        if stretch > 1:
            found["position interpolation"] = {
                f"positions over {it:.3g}": partial(_interpolated, rope, it)
                for it in (math.sqrt(stretch), stretch)
            }
        found["a larger RoPE base"] = {
            f"base times {it}": partial(_with_base, rope, it * rope.base) for it in LARGER_BASES
        }
    return found


def offset_remedy(
    encoding: Positions, offsets: Offsets, highest: int
) -> dict[str, dict[str, Change]]:
    """Return "another offset", if the samples' `highest` position leaves room for one."""
    room = offsets.below - 1 - highest
    settings: dict[str, Change] = {
        f"positions plus {it}": partial(_shifted, encoding, offsets.first_moved, it)
        for it in sorted({1, 2, room // 2, room})
        if 1 <= it <= room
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
    vars(encoding)["embed"] = lambda stream, at: embed(stream, at + offset * (at >= first_moved))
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
