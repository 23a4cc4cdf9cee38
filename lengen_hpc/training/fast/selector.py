"""The one choice of how a step finds its gradient, and a scoring its logits."""

from functools import partial

import torch

from lengen_hpc.errors import InputError
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.fast.folded.gradient import can_fold, folded_gradient
from lengen_hpc.training.fast.packed.gradient import packed_gradient, packed_logits
from lengen_hpc.training.gradients import (
    AddGradient,
    LogitsOf,
    Objective,
    plain_gradient,
    scored_logits,
    stock_logits,
)
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.stock import is_stock
from lengen_hpc.training.transformer import Transformer


def choose_gradient(params: TrainedParams, model: Transformer, objective: Objective) -> AddGradient:
    """Return the faster path that the parameters ask for, if that holds for this model."""
    stock, path = is_stock(model), params.faster_path(on_gpu=device_of(model).type != "cpu")
    if path == "packed" and stock:
        return packed_gradient
    if path == "folded" and stock and can_fold(model):
        return folded_gradient
    if path == "folded" and vars(params)["fast_path"] == "on":
        raise InputError(
            "fast_path is on, but build_model has changed the model, and the fast path "
            "computes only the stock transformer; set fast_path to auto or off"
        )
    logits_of = stock_logits if stock else scored_logits
    return partial(plain_gradient, objective=objective, logits_of=logits_of)


def choose_scoring(params: TrainedParams, device: torch.device) -> LogitsOf:
    """Return the way to a stock model's logits. On a GPU, scoring is always plain."""
    is_packed = device.type == "cpu" and params.faster_path(on_gpu=False) == "packed"
    return packed_logits if is_packed else stock_logits
