"""`Trainer` takes optimizer steps for a model, at the learning rates that a `Schedule` gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lengen_hpc.errors import InputError
from lengen_hpc.store.upgrade import saves as upgrade
from lengen_hpc.training.optimizers import Groups, adamw, cosine

DECAYING = (nn.Linear, nn.Embedding)
"""The module classes whose `weight` gets weight decay by default."""

Model = TypeVar("Model", bound=nn.Module)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A learning rate schedule: a linear warm-up to `lr`, and then a decay that follows `shape`.

    `shape` takes the progress after the warm-up, from 0 to 1. It returns 1 for a rate of `lr`,
    0 for a rate of `min_lr`, or a value in between.
    """

    lr: float
    min_lr: float
    warmup_iters: int
    max_iters: int
    shape: Callable[[float], float] = cosine

    def rate(self, step: int) -> float:
        """Return the learning rate for a step. Steps are counted from 0."""
        if step < self.warmup_iters:
            return self.lr * (step + 1) / (self.warmup_iters + 1)
        progress = (step - self.warmup_iters) / (self.max_iters - self.warmup_iters)
        share = self.shape(progress)
        if not (hasattr(share, "__float__") and 0 <= share < torch.inf):
            raise InputError(
                f"the schedule gave {share!r} at a progress of {progress:g}; it must give the "
                "factor for the learning rate, as a finite number of at least 0"
            )
        return self.min_lr + (self.lr - self.min_lr) * float(share)


class Trainer(Generic[Model]):
    def __init__(
        self,
        model: Model,
        schedule: Schedule,
        weight_decay: float = 0,
        clip_norm: float | None = None,
        *,
        optimizer: Callable[[Groups, float], Optimizer] = adamw,
        decaying: tuple[type[nn.Module], ...] = DECAYING,
    ) -> None:
        """Set up the optimizer.

        Weight decay applies only to the `weight` of modules whose class is listed in `decaying`.
        """
        self.model, self.schedule, self.clip_norm = model, schedule, clip_norm
        decayed = {module.weight for module in model.modules() if isinstance(module, decaying)}
        # `parameters` lists a weight only once, even if two modules share it.
        with_decay = [weights for weights in model.parameters() if weights in decayed]
        without_decay = [weights for weights in model.parameters() if weights not in decayed]
        groups = [
            {"params": with_decay, "weight_decay": weight_decay},
            {"params": without_decay, "weight_decay": 0},
        ]
        self.optimizer = optimizer(groups, schedule.lr)
        if not isinstance(self.optimizer, Optimizer):
            raise InputError(
                f"the optimizer's function returned {type(self.optimizer).__name__}, and not a "
                "torch optimizer"
            )
        # An optimizer may give its groups different rates, and leave some weights out.
        self._rate_factors = [group["lr"] / schedule.lr for group in self.optimizer.param_groups]
        trained = {weights for group in self.optimizer.param_groups for weights in group["params"]}
        self._weights = [weights for weights in model.parameters() if weights in trained]
        self.step = 0
        """How many steps are finished."""

    def advance(self, backpropagate: Callable[[], Tensor]) -> Tensor:
        """Take one optimizer step, and return its loss.

        `backpropagate` must run the forward and the backward pass, and return the loss.
        """
        rate = self.schedule.rate(self.step)
        for group, factor in zip(self.optimizer.param_groups, self._rate_factors, strict=True):
            group["lr"] = rate * factor
        # Zeroed in place, since a CUDA graph writes to the same tensors at every step.
        self.optimizer.zero_grad(set_to_none=False)
        loss = backpropagate()
        if self.clip_norm:
            nn.utils.clip_grad_norm_(self._weights, self.clip_norm)
        self.optimizer.step()
        self.step += 1
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "has_gradient": [weights.grad is not None for weights in self._weights],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        # Once a weight has had a gradient, it keeps a zero gradient, so the optimizer updates it
        # even in steps that do not use it.
        listed = upgrade.has_gradient(state, self._weights, self.optimizer.state)
        for weights, has_gradient in zip(self._weights, listed, strict=True):
            if has_gradient and weights.grad is None:
                weights.grad = torch.zeros_like(weights)


def has_diverged(model: nn.Module) -> bool:
    """Return whether any weight is NaN or infinite.

    A NaN or infinite loss leads to such weights.
    """
    return not all(weights.isfinite().all() for weights in model.parameters())
