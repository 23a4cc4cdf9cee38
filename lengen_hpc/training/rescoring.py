"""Calling a position encoding's `rescore` from an attention layer."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from lengen_hpc.errors import InputError
from lengen_hpc.training.positions import Positions, TwoStepRescoring
from lengen_hpc.training.precision import without_autocast


class Rescoring:
    """A position encoding's `rescore` at one layer, in the precision of the model's weights.

    A sum along the keys needs more digits than bf16 has.
    """

    def __init__(self, encoding: Positions, layer: int, dtype: torch.dtype) -> None:
        self._layer, self._dtype = layer, dtype
        self._summarize: Callable[[Tensor, int], Tensor] = lambda inputs, _: inputs
        self._rescore: Callable[[Tensor, Tensor, Tensor, int], Tensor] = encoding.rescore
        if getattr(encoding.rescore, "__func__", None) is TwoStepRescoring.rescore:
            two_step = cast(TwoStepRescoring, encoding)
            self._summarize = two_step.summarize_tokens
            self._rescore = two_step.rescore_from_summaries

    def summaries(self, inputs: Tensor) -> Tensor:
        """Return what the encoding needs of each token's input. By default, that is all of it."""
        with without_autocast(inputs.device):
            return self._summarize(inputs.to(self._dtype), self._layer)

    def __call__(self, scores: Tensor, queries: Tensor, summaries: Tensor) -> Tensor:
        with without_autocast(scores.device):
            scores, queries = scores.to(self._dtype), queries.to(self._dtype)
            rescored = self._rescore(scores, queries, summaries, self._layer)
        if getattr(rescored, "shape", None) != scores.shape:
            actual = list(rescored.shape) if isinstance(rescored, Tensor) else repr(rescored)
            raise InputError(
                f"the position encoding's rescore gave {actual} for scores of the shape "
                f"{list(scores.shape)}; it must return a tensor of that same shape"
            )
        return rescored
