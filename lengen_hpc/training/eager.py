"""Torch's optimizers, changed so that using them does not import torch's compiler.

Torch wraps an optimizer's methods to exclude them from `torch.compile`. These wrappers import the
compiler, which takes as long as importing torch, and adds a third to a task's memory. We never
compile a training step, so we remove the wrappers.
"""

import inspect
from collections.abc import Callable
from functools import cache

import torch
from torch.optim import Optimizer

WRAPPED_METHODS = ("add_param_group", "zero_grad", "state_dict", "load_state_dict")


@cache
def eager(optimizer_class: type[Optimizer]) -> Callable[..., Optimizer]:
    """Return a subclass of the optimizer that works the same, but never imports the compiler."""
    methods = {name: inspect.unwrap(getattr(optimizer_class, name)) for name in WRAPPED_METHODS}
    step = torch.no_grad()(inspect.unwrap(optimizer_class.step))
    return type(optimizer_class.__name__, (optimizer_class,), {**methods, "step": step})
