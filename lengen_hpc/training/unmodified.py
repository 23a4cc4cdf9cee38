"""Recognizing the unmodified transformer: our `Transformer`, with nothing changed by user code.

A user may add hooks to the model, or replace its modules. The code in `fast/` reads the weights and
skips `forward`, so it would ignore such changes. Also, only the unmodified transformer can be
rebuilt from a checkpoint alone.
"""

import inspect
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from lengen_hpc.training.architecture import Architecture, TransformerOptions
from lengen_hpc.training.transformer import Transformer

# These attributes of a module are compared in other ways, or do not change what it computes.
SKIPPED = {"_modules", "_parameters", "_buffers", "training", "random_positions_below"}
PLAIN_TYPES = (bool, int, float, str, tuple, type(None), Architecture, TransformerOptions)

Structure = list[tuple[Any, ...]]
"""A row for each module and each tensor of a model. A row starts with its name and its class."""


def is_unmodified(model: nn.Module, *, any_encoding: bool = False) -> bool:
    """Return whether the model equals a new `Transformer`, except for the values of its weights.

    With `any_encoding`, the position encoding may differ too.
    """
    if type(model) is not Transformer:
        return False
    expected, expected_buffers = _reference(model.architecture)
    actual = _structure(model)
    if any_encoding:
        expected, actual = _without_encoding(expected), _without_encoding(actual)
        expected_buffers = []  # Only encodings have buffers.
    classes = {row_class for _, row_class, *_ in actual if issubclass(row_class, nn.Module)}
    return (
        actual == expected
        and all(map(torch.equal, (buffer.cpu() for buffer in model.buffers()), expected_buffers))
        and not any(map(_is_patched, classes))
    )


@cache
def _reference(architecture: Architecture) -> tuple[Structure, list[Tensor]]:
    with torch.random.fork_rng(devices=[]):
        model = Transformer(architecture)
    return _structure(model), list(model.buffers())


def _structure(model: nn.Module) -> Structure:
    """List a model's modules with their settings and hooks, and the shapes of its weights."""
    modules = [
        (name, type(module), _settings(module))
        for name, module in model.named_modules(remove_duplicate=False)
    ]
    tensors = [
        (name, type(tensor), tensor.shape, tensor.dtype)
        for name, tensor in (*model.named_parameters(), *model.named_buffers())
    ]
    return [*modules, *tensors]


def _without_encoding(structure: Structure) -> Structure:
    return [row for row in structure if row[0].partition(".")[0] != "positions"]


def _settings(module: nn.Module) -> dict[str, object]:
    return {name: _comparable(value) for name, value in vars(module).items() if name not in SKIPPED}


def _comparable(value: object) -> object:
    """Reduce a module's attribute to a value that `==` can compare between two models.

    A dict or set gives its size, which reveals added hooks. Any other object gives its type.
    """
    if isinstance(value, dict | set):
        return len(value)
    return value if isinstance(value, PLAIN_TYPES) else type(value)


def _is_patched(module_class: type) -> bool:
    """Return whether a method of the class has been replaced by a function from another file."""
    methods = filter(inspect.isfunction, vars(module_class).values())
    return any(method.__globals__["__name__"] != module_class.__module__ for method in methods)
