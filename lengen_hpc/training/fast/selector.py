"""Choosing the plain, the folded or the packed path for a task's training and its scoring."""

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

    A faster path is taken if the parameters select it and it supports the model. Otherwise the
    plain path is taken, except that `fast_path: on` with a model that cannot be folded is an error.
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
    """Return the function that computes an unmodified transformer's logits during evaluation.

    The packed path is used only on a CPU.
    """
    is_packed = device.type == "cpu" and params.faster_path(on_gpu=False) == "packed"
    return packed_logits if is_packed else unmodified_logits
