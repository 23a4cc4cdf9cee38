"""Choosing how a task computes gradients and logits: by ordinary autograd, or in a faster way.

There are two faster ways. "Packed" skips a batch's padding, and "folded" multiplies weights
together ahead of time.
"""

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
    unmodified_logits,
)
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.transformer import Transformer
from lengen_hpc.training.unmodified import is_unmodified


def choose_gradient(params: TrainedParams, model: Transformer, objective: Objective) -> AddGradient:
    """Return the function that computes a training step's gradient.

    The parameters may select a faster function from `packed/` or `folded/`. If that function does
    not support the model, ordinary autograd is used instead. The exception is `fast_path: on` with
    a model that `folded/` does not support, which raises an InputError.
    """
    unmodified = is_unmodified(model)
    path = params.faster_path(on_gpu=device_of(model).type != "cpu")
    if path == "packed" and unmodified:
        return packed_gradient
    if path == "folded" and unmodified and can_fold(model):
        return folded_gradient
    if path == "folded" and vars(params)["fast_path"] == "on":
        raise InputError(
            "fast_path is on, but your build_model has changed the model. The fast path supports "
            "only the unmodified transformer, so set fast_path to auto or off"
        )
    logits_of = unmodified_logits if unmodified else scored_logits
    return partial(plain_gradient, objective=objective, logits_of=logits_of)


def choose_scoring(params: TrainedParams, device: torch.device) -> LogitsOf:
    """Return the function that computes our own transformer's logits during evaluation.

    On a CPU, that may be `packed_logits`, which skips a batch's padding.
    """
    is_packed = device.type == "cpu" and params.faster_path(on_gpu=False) == "packed"
    return packed_logits if is_packed else unmodified_logits
