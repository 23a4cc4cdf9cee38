"""Telling the saved tensors that follow from a model's settings from those that it has learned.

A rotary encoding's rates are an example. Loaded as they were saved, they would overrule a new base.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import first_few, listed
from lengen_hpc.training.global_rngs import seeded_global_rngs
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.token_model import users_module

State = Mapping[str, Tensor]
Build = Callable[[Any], nn.Module]


def with_new_settings(
    saved: State, old: TrainedParams, new: TrainedParams, build: Build
) -> tuple[dict[str, Tensor], list[str]]:
    """Return the saved tensors for a model with new settings, and the names of those built anew.

    Raise an InputError if a tensor follows from a changed setting, and has been trained too.
    """
    new = new.with_weights_seed(old.weights_and_data_seeds[0])
    if not (changed := [name for name, value in vars(new).items() if vars(old).get(name) != value]):
        return dict(saved), []
    before, after = (build(params).state_dict(keep_vars=True) for params in (old, new))
    following = [
        name
        for name in before
        if name in after and name in saved
        if not (are_close(before[name], after[name]) or are_close(saved[name], after[name]))
    ]
    rebuilt = [
        name
        for name in following
        if not before[name].requires_grad and are_close(saved[name], before[name])
    ]
    trained = [n for n in following if n not in rebuilt and before[n].shape == after[n].shape]
    if trained:
        # Weights that start at random are what training replaces, whatever their distribution.
        reseeded = build(old.with_weights_seed(1 + old.weights_and_data_seeds[0])).state_dict()
        trained = [
            name
            for name in trained
            if not before[name].requires_grad or are_close(before[name], reseeded[name])
        ]
    if trained:
        raise InputError(
            f"{first_few(trained)} follows from {listed(changed)}, and is also trained or updated, "
            "so its saved value would overrule the new setting; keep the earlier setting, or "
            "apply it in the forward pass"
        )
    return dict(saved) | {name: after[name].detach() for name in rebuilt}, rebuilt


def unsaved_draws(model: nn.Module, reseeded: nn.Module) -> list[str]:
    """Return the tensors that no checkpoint holds, and that another seed draws differently."""

    def tensors(built: nn.Module) -> dict[str, Tensor]:
        return {
            f"{path}.{name}".lstrip("."): value
            for path, module in users_module(built).named_modules()
            for name, value in (vars(module) | dict(module.named_buffers(recurse=False))).items()
            if isinstance(value, Tensor)
        }

    own, other, saved = tensors(model), tensors(reseeded), model.state_dict()
    return [name for name in own if name not in saved and not are_close(own[name], other[name])]


def constant_buffers(params: TrainedParams, build: Build) -> dict[str, Tensor]:
    """Return the untrained tensors that neither the seed nor a training step changes."""
    model = build(params)
    state = model.state_dict(keep_vars=True)
    if not (fixed := {name: it.clone() for name, it in state.items() if not it.requires_grad}):
        return {}
    with torch.no_grad(), seeded_global_rngs(0, "constant buffers"):
        model.train()(torch.tensor([[0, 1, 1], [1, 0, 1]]))
    reseeded = build(params.with_weights_seed(1 + params.weights_and_data_seeds[0]))
    others = model.state_dict(), reseeded.state_dict()
    return {
        name: tensor
        for name, tensor in fixed.items()
        if all(are_close(tensor, other[name]) for other in others)
    }


def are_close(first: Tensor, second: Tensor) -> bool:
    """Return whether two tensors differ by no more than another CPU's rounding explains."""
    if first.shape != second.shape:
        return False
    one, other = (tensor.detach().cpu() for tensor in (first, second))
    if one.dtype != other.dtype:
        one, other = one.double(), other.double()
    return torch.allclose(one, other, rtol=1e-6, atol=1e-12, equal_nan=True)
