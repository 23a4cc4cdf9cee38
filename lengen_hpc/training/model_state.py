"""Undoing the changes that forward passes make to a model's attributes.

A user's model may keep a cache, or the longest length that it has seen. Without a reset, its score
at one length would depend on the lengths that were scored before.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lengen_hpc.training.unmodified import is_unmodified

Container = dict[Any, Any] | list[Any] | set[Any] | deque[Any]


class ModelState:
    """A snapshot of a model's attributes, buffers and weights. `restore` resets the model to it."""

    def __init__(self, model: nn.Module) -> None:
        self._containers: list[tuple[Container, Any]] = []
        self._tensors: list[tuple[Tensor, Tensor]] = []
        self._generators: list[tuple[torch.Generator, Tensor]] = []
        # An object whose class is defined beside the model counts as its state. A logger does not.
        self._source_modules = {type(module).__module__ for module in model.modules()} | {"types"}
        self._seen: set[int] = set()
        self._record(model)

    def restore(self) -> None:
        for container, content in self._containers:
            if container or content:
                container.clear()
                if isinstance(container, list | deque):
                    container.extend(content)
                elif isinstance(container, dict):
                    for key in content:  # Not `update`, with which a Counter adds.
                        container[key] = content[key]
                else:
                    container.update(content)
        for tensor, values in self._tensors:
            if tensor.shape != values.shape:
                tensor.data = values.clone()
            elif not torch.equal(tensor, values):
                tensor.detach().copy_(values)
        for generator, state in self._generators:
            generator.set_state(state)

    def _record(self, value: object) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, Tensor):
            if value.layout == torch.strided:
                self._tensors.append((value, value.detach().clone()))
        elif isinstance(value, torch.Generator):
            self._generators.append((value, value.get_state()))
        elif isinstance(value, dict | list | set | deque | tuple):
            if not isinstance(value, tuple):
                self._containers.append((value, value.copy()))
            for item in value.values() if isinstance(value, dict) else value:
                self._record(item)
        elif type(value).__module__ in self._source_modules and hasattr(value, "__dict__"):
            self._record(vars(value))


@contextmanager
def without_trace(model: nn.Module) -> Iterator[None]:
    """Undo, after the `with` block, any changes to the model's attributes, buffers and weights."""
    state = None if is_unmodified(model) else ModelState(model)
    yield
    if state:
        state.restore()
