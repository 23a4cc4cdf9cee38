"""Undoing what forward passes leave in a model, such as a cache or the longest length seen."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lengen_hpc.training.stock import is_stock

Container = dict[Any, Any] | list[Any] | set[Any] | deque[Any]


class ModelState:
    """A model's attributes, buffers and weights as they are now. They are put back in place."""

    def __init__(self, model: nn.Module) -> None:
        self._containers: list[tuple[Container, Any]] = []
        self._tensors: list[tuple[Tensor, Tensor]] = []
        self._generators: list[tuple[torch.Generator, Tensor]] = []
        # A helper object from the model's own files is a part of it. A logger is not.
        self._own_modules = {type(module).__module__ for module in model.modules()} | {"types"}
        self._seen: set[int] = set()
        self._note(model)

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

    def _note(self, value: object) -> None:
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
                self._note(item)
        elif type(value).__module__ in self._own_modules and hasattr(value, "__dict__"):
            self._note(vars(value))


@contextmanager
def without_trace(model: nn.Module) -> Iterator[None]:
    """Leave the model after this block as it was before."""
    state = None if is_stock(model) else ModelState(model)
    yield
    if state:
        state.restore()
