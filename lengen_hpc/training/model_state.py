"""Undoing the changes that forward passes make to a model's attributes.

A user's model may keep a cache, or the longest length that it has seen. Without a reset, its score
at one length would depend on the lengths that were scored before.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lengen_hpc.training.unmodified import is_unmodified

Container = dict[Any, Any] | list[Any] | set[Any] | deque[Any]


class ModelState:
    """A snapshot of a model's attributes, buffers and weights. `restore` resets the model to it."""

    def __init__(self, model: nn.Module, *, with_weights: bool = True) -> None:
        self._containers: list[tuple[Container, Any]] = []
        self._tensors: list[tuple[Tensor, Tensor]] = []
        self._generators: list[tuple[torch.Generator, Tensor]] = []
        # An object whose class is defined beside the model counts as its state. A logger does not.
        self._source_modules = {type(module).__module__ for module in model.modules()} | {"types"}
        self._seen = set() if with_weights else set(map(id, model.parameters()))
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

    def resembles(self, other: "ModelState") -> bool:
        """Return whether two snapshots of one model hold the same values, up to rounding error."""
        if len(self._tensors) != len(other._tensors):
            return False
        pairs = zip(self._tensors, other._tensors, strict=True)
        return all(_are_close(own, others) for (_, own), (_, others) in pairs) and (
            self._plain_values() == other._plain_values()
        )

    def _plain_values(self) -> list[list[object]]:
        """List the numbers and texts in each container, with None in place of any other item."""
        return [
            [item if isinstance(item, int | float | str) else None for item in _items(content)]
            for _, content in self._containers
        ]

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
            for item in _items(value):
                self._record(item)
        elif type(value).__module__ in self._source_modules and hasattr(value, "__dict__"):
            self._record(vars(value))


def _items(container: Container | tuple[Any, ...]) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


def _are_close(tensor: Tensor, other: Tensor) -> bool:
    is_alike = (tensor.shape, tensor.dtype) == (other.shape, other.dtype)
    return is_alike and torch.allclose(tensor, other, rtol=1e-4, atol=1e-6, equal_nan=True)


@contextmanager
def without_trace(model: nn.Module) -> Iterator[None]:
    """Undo, after the `with` block, any changes to the model's attributes, buffers and weights."""
    state = None if is_unmodified(model) else ModelState(model)
    yield
    if state:
        state.restore()
