"""Telling the stock transformer from a model that a recipe has changed.

A shortcut that reads the weights and skips `forward` is right for the stock model alone, and only
that model can be rebuilt from its checkpoint.
"""

import inspect
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from lengen_hpc.training.architecture import Architecture, TransformerOptions
from lengen_hpc.training.transformer import Transformer

# Of a module's attributes, these are compared in other ways, or do not change what it computes.
SKIPPED = {"_modules", "_parameters", "_buffers", "training", "random_positions_below"}
PLAIN_TYPES = (bool, int, float, str, tuple, type(None), Architecture, TransformerOptions)


def is_stock(model: nn.Module, *, any_encoding: bool = False) -> bool:
    """Whether this is `Transformer(model.architecture)` in all but the values of its weights."""
    if type(model) is not Transformer:
        return False
    (structure, buffers), found = _stock(model.architecture), _structure(model)
    if any_encoding:
        structure, found = (
            [each for each in rows if each[0].partition(".")[0] != "positions"]
            for rows in (structure, found)
        )
        buffers = []  # Only encodings have any.
    classes = {kind for _, kind, *_ in found if issubclass(kind, nn.Module)}
    return (
        found == structure
        and all(map(torch.equal, (each.cpu() for each in model.buffers()), buffers))
        and not any(map(_is_patched, classes))
    )


@cache
def _stock(architecture: Architecture) -> tuple[list[tuple[Any, ...]], list[Tensor]]:
    with torch.random.fork_rng(devices=[]):
        model = Transformer(architecture)
    return _structure(model), list(model.buffers())


def _structure(model: nn.Module) -> list[tuple[Any, ...]]:
    """List a model's modules with their settings and hooks, and the shapes of its weights."""
    modules = [
        (name, type(module), {k: _setting(v) for k, v in vars(module).items() if k not in SKIPPED})
        for name, module in model.named_modules(remove_duplicate=False)
    ]
    tensors = [
        (name, type(each), each.shape, each.dtype)
        for name, each in (*model.named_parameters(), *model.named_buffers())
    ]
    return [*modules, *tensors]


def _setting(value: object) -> object:
    """Return an attribute in a form that `==` can compare. torch keeps hooks in dicts."""
    if isinstance(value, dict | set):
        return len(value)
    return value if isinstance(value, PLAIN_TYPES) else type(value)


def _is_patched(module_class: type) -> bool:
    """Whether another file has replaced one of the class's methods."""
    methods = filter(inspect.isfunction, vars(module_class).values())
    return any(each.__globals__["__name__"] != module_class.__module__ for each in methods)
