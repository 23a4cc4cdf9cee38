"""Forwards to `generation.py`."""

from collections.abc import Sequence

from torch import nn

from lengen_hpc.problems.sequences import ABSENT
from lengen_hpc.training.generation import Decoder, PositionsOf, prefixes_of

__all__ = ["decode", "prefixes_of"]


def decode(
    model: nn.Module, prompt: Sequence[int], most: int, positions_of: PositionsOf, eos: int = ABSENT
) -> list[int]:
    return Decoder(model).generate_one(prompt, most, positions_of, eos)
