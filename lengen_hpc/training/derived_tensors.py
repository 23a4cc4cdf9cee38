"""Finding the tensors of a model that are computed from its settings, rather than learned.

For example, a rotary encoding computes its frequencies from the setting `base`. Suppose that a
later run sets another `base`. Loading the saved frequencies would silently undo the new setting, so
the frequencies must be recomputed.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import first_few, listed
from lengen_hpc.training.global_rngs import seeded_global_rngs
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.token_model import run_once, users_module

State = Mapping[str, Tensor]
Build = Callable[[Any], nn.Module]


def with_new_settings(
    saved: State, old: TrainedParams, new: TrainedParams, build: Build
) -> tuple[dict[str, Tensor], list[str]]:
    """Adapt a state dict, saved with the settings `old`, to a model with the settings `new`.

    Each buffer that depends on a changed setting is recomputed. Return the adapted state dict and
    the names of the recomputed buffers.

    Raise an InputError if a tensor depends on a changed setting, and was also changed by training.
    """
    new = new.with_weights_seed(old.weights_and_data_seeds[0])
    changed = [name for name, value in vars(new).items() if vars(old).get(name) != value]
    if not changed:
        return dict(saved), []
    before, after = (build(params).state_dict(keep_vars=True) for params in (old, new))
    derived = [
        name
        for name in before
        if name in after and name in saved
        if not (are_close(before[name], after[name]) or are_close(saved[name], after[name]))
    ]
    rebuilt = [
        name
        for name in derived
        if not before[name].requires_grad and are_close(saved[name], before[name])
    ]
    trained = [
        name for name in derived if name not in rebuilt and before[name].shape == after[name].shape
    ]
    if trained:
        # A setting may change how a weight is randomly initialized. Loading such a weight is fine.
        reseeded = build(old.with_weights_seed(1 + old.weights_and_data_seeds[0])).state_dict()
        trained = [
            name
            for name in trained
            if not before[name].requires_grad or are_close(before[name], reseeded[name])
        ]
    if trained:
        raise InputError(
            f"the trained weights cannot be used with a new value of {listed(changed)}. The model "
            f"computes the tensor {first_few(trained)} from {listed(changed)}, and then trains it, "
            "so loading the weights would undo the new value. Keep the earlier value, or apply it "
            "in the model's forward pass"
        )
    return dict(saved) | {name: after[name].detach() for name in rebuilt}, rebuilt


def unsaved_draws(model: nn.Module, reseeded: nn.Module) -> list[str]:
    """Return the names of a model's random tensors that are missing from its state dict.

    A tensor counts as random if it differs in `reseeded`, the same model built from another seed.
    """

    def tensors_of(built: nn.Module) -> dict[str, Tensor]:
        return {
            f"{path}.{name}".lstrip("."): value
            for path, module in users_module(built).named_modules()
            for name, value in (vars(module) | dict(module.named_buffers(recurse=False))).items()
            if isinstance(value, Tensor)
        }

    tensors, others, saved = tensors_of(model), tensors_of(reseeded), model.state_dict()
    return [
        name for name in tensors if name not in saved and not are_close(tensors[name], others[name])
    ]


def constant_buffers(params: TrainedParams, build: Build) -> dict[str, Tensor]:
    """Return the model's saved buffers that depend neither on the seed nor on training, by name."""
    model = build(params)
    state = model.state_dict(keep_vars=True)
    buffers = {name: tensor.clone() for name, tensor in state.items() if not tensor.requires_grad}
    if not buffers:
        return {}
    with torch.no_grad(), seeded_global_rngs(0, "constant buffers"):
        run_once(model.train(), torch.tensor([[0, 1, 1], [1, 0, 1]]))
    reseeded = build(params.with_weights_seed(1 + params.weights_and_data_seeds[0]))
    other_states = model.state_dict(), reseeded.state_dict()
    return {
        name: tensor
        for name, tensor in buffers.items()
        if all(are_close(tensor, other[name]) for other in other_states)
    }


def are_close(first: Tensor, second: Tensor) -> bool:
    """Return whether two tensors are equal, up to the rounding differences between CPUs."""
    if first.shape != second.shape:
        return False
    one, other = (tensor.detach().cpu() for tensor in (first, second))
    if one.dtype != other.dtype:
        one, other = one.double(), other.double()
    return torch.allclose(one, other, rtol=1e-6, atol=1e-12, equal_nan=True)
