"""Torch's optimizers, without the wrappers that keep `torch.compile` out of their methods.

A step is never compiled here, and the wrappers import the compiler, which takes as long as
importing torch and adds a third to a task's memory.
"""

import inspect
from collections.abc import Callable
from functools import cache

import torch
from torch.optim import Optimizer

WRAPPED_METHODS = ("add_param_group", "zero_grad", "state_dict", "load_state_dict")


@cache
def eager(kind: type[Optimizer]) -> Callable[..., Optimizer]:
    """Return a subclass that computes the same."""
    methods = {name: inspect.unwrap(getattr(kind, name)) for name in WRAPPED_METHODS}
    step = torch.no_grad()(inspect.unwrap(kind.step))
    return type(kind.__name__, (kind,), {**methods, "step": step})
