"""Handing a sample's positions and further inputs to a model.

A problem may give each sample inputs beside its tokens, such as a number of loops. An input has the
shape (samples), or (samples, tokens, ...). It is computed from the prompt, so it may have more or
fewer entries than the sample has tokens.
"""

import inspect
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from torch import Tensor
from torch.nn import functional

Inputs = Mapping[str, Tensor]
NO_INPUTS: Inputs = MappingProxyType({})


def fitted(values: Tensor, width: int) -> Tensor:
    """Cut an input to `width` tokens, or pad it with 0. One number for each sample is unchanged."""
    if values.dim() == 1:
        return values
    if values.shape[1] >= width:
        return values[:, :width]
    return functional.pad(values, (0, 0) * (values.dim() - 2) + (0, width - values.shape[1]))


def first_positions(positions: Tensor, width: int) -> Tensor:
    """Return the positions of the first `width` tokens, whether or not the samples share them."""
    return positions[:width] if positions.dim() == 1 else fitted(positions, width)


def positions_of_samples(positions: Tensor, rows: slice | Tensor) -> Tensor:
    """Return the positions of some of a batch's samples."""
    return positions if positions.dim() == 1 else positions[rows]


def named_inputs(forward: Callable[..., Any]) -> dict[str, bool]:
    """Return the arguments of a model's `forward` after the tokens, and whether each is needed."""
    try:
        _, *arguments = inspect.signature(forward).parameters.values()
    except ValueError:  # TorchScript has no signature.
        return {}
    return {
        argument.name: argument.default is argument.empty
        for argument in arguments
        if argument.kind in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY)
    }
