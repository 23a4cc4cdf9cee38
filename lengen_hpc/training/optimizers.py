"""The built-in optimizers and learning rate schedules.

An optimizer is called with `groups` and `lr`. A schedule is called with `progress`, which goes from
0 at the end of the warm-up to 1 at the end of training, and returns a factor for the learning rate.
A spec can set any further argument, as in `optimizer.eps` or `schedule.decay`.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any

# A spec is read without torch, and `make gpu-check` runs without pydantic.
if TYPE_CHECKING:
    from pydantic import Field
    from torch.optim import Optimizer

Groups = list[dict[str, Any]]
"""An optimizer's parameter groups: the weights that decay, and the others."""


def adamw(
    groups: Groups,
    lr: float,
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (
        0.9,
        0.95,
    ),
    eps: Annotated[float, Field(gt=0)] = 1e-8,
) -> Optimizer:
    from torch.optim import AdamW

    from lengen_hpc.training.eager import eager

    can_fuse = not any(weights.is_complex() for group in groups for weights in group["params"])
    return eager(AdamW)(groups, lr, betas, eps, fused=can_fuse)


def sgd(groups: Groups, lr: float, momentum: Annotated[float, Field(ge=0, lt=1)] = 0) -> Optimizer:
    from torch.optim import SGD

    from lengen_hpc.training.eager import eager

    return eager(SGD)(groups, lr, momentum)


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def linear(progress: float) -> float:
    return 1 - progress


def constant(progress: float) -> float:
    return 1


def wsd(progress: float, decay: Annotated[float, Field(gt=0, le=1)] = 0.2) -> float:
    """Warm-up, stable, decay: stay at 1, then fall linearly to 0 over the last fraction `decay`."""
    return min(1, (1 - progress) / decay)
