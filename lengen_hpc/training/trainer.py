"""A model with its optimizer and its schedule, which takes one step at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lengen_hpc.errors import InputError
from lengen_hpc.training.optimizers import Groups, adamw, cosine

DECAYING = (nn.Linear, nn.Embedding)
"""The kinds of module whose weights decay, unless a recipe names others."""

Model = TypeVar("Model", bound=nn.Module)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A linear warm-up to `lr`, and then `shape`, at whose share of 0 the rate is `min_lr`."""

    lr: float
    min_lr: float
    warmup_iters: int
    max_iters: int
    shape: Callable[[float], float] = cosine

    def rate(self, step: int) -> float:
        """Return the learning rate of the step that follows `step` finished ones."""
        if step < self.warmup_iters:
            return self.lr * (step + 1) / (self.warmup_iters + 1)
        progress = (step - self.warmup_iters) / (self.max_iters - self.warmup_iters)
        share = self.shape(progress)
        if not (hasattr(share, "__float__") and 0 <= share < torch.inf):
            raise InputError(
                f"the schedule gave {share!r} at a progress of {progress:g}; it must give the "
                "share of lr, as a number from 0"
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
        """Only the `weight` of each module of the kinds in `decaying` decays."""
        self.model, self.schedule, self.clip_norm = model, schedule, clip_norm
        maps = {each.weight for each in model.modules() if isinstance(each, decaying)}
        # By `parameters`, which gives a weight once even if two modules share it.
        groups = [
            {
                "params": [it for it in model.parameters() if it in maps],
                "weight_decay": weight_decay,
            },
            {"params": [it for it in model.parameters() if it not in maps], "weight_decay": 0},
        ]
        self.optimizer = optimizer(groups, schedule.lr)
        if not isinstance(self.optimizer, Optimizer):
            kind = type(self.optimizer).__name__
            raise InputError(f"the optimizer's function returned {kind}, and not a torch optimizer")
        # An optimizer may give its groups different rates, and leave some weights out.
        self._rate_factors = [group["lr"] / schedule.lr for group in self.optimizer.param_groups]
        trained = {weights for group in self.optimizer.param_groups for weights in group["params"]}
        self._weights = [each for each in model.parameters() if each in trained]
        self.step = 0
        """How many steps are finished."""

    def advance(self, backpropagate: Callable[[], Tensor]) -> Tensor:
        """Take one step. `backpropagate` adds to the model's gradients, and returns the loss."""
        rate = self.schedule.rate(self.step)
        for group, factor in zip(self.optimizer.param_groups, self._rate_factors, strict=True):
            group["lr"] = rate * factor
        # A CUDA graph writes to the same tensors at every step.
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
            "has_gradient": [each.grad is not None for each in self._weights],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        # A weight that has had a gradient keeps a zero one, and so moves in a step that skips it.
        # A save that does not list those is of AdamW, which has a state for each.
        listed: Iterable[bool] = state.get("has_gradient") or (
            each in self.optimizer.state for each in self._weights
        )
        for weights, has_gradient in zip(self._weights, listed, strict=True):
            if has_gradient and weights.grad is None:
                weights.grad = torch.zeros_like(weights)


def has_diverged(model: nn.Module) -> bool:
    """Return whether any weight is NaN or infinite, as it is after any such loss."""
    return not all(weights.isfinite().all() for weights in model.parameters())
