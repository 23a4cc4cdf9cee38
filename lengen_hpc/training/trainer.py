"""AdamW with a linear warm-up and a cosine or linear decay, one step at a time."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import torch
from torch import Tensor, nn

BETAS = (0.9, 0.95)

Model = TypeVar("Model", bound=nn.Module)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    lr: float
    min_lr: float
    warmup_iters: int
    max_iters: int
    decay_shape: Literal["cosine", "linear"] = "cosine"

    def rate(self, step: int) -> float:
        """Return the learning rate of the step that follows `step` finished ones."""
        if step < self.warmup_iters:
            return self.lr * (step + 1) / (self.warmup_iters + 1)
        decayed = (step - self.warmup_iters) / (self.max_iters - self.warmup_iters)
        if self.decay_shape == "linear":
            return self.min_lr + (self.lr - self.min_lr) * (1 - decayed)
        return self.min_lr + (self.lr - self.min_lr) * (1 + math.cos(math.pi * decayed)) / 2


class Trainer(Generic[Model]):
    """A model with its optimizer and its count of steps."""

    def __init__(
        self,
        model: Model,
        schedule: Schedule,
        weight_decay: float = 0,
        clip_norm: float | None = None,
        *,
        betas: tuple[float, float] = BETAS,
        also_decaying: Iterable[Tensor] = (),
    ) -> None:
        """Only the weights of linear layers and embeddings decay, and those in `also_decaying`."""
        self.model = model
        self.schedule = schedule
        self.clip_norm = clip_norm
        decaying = {m.weight for m in model.modules() if isinstance(m, nn.Linear | nn.Embedding)}
        decaying.update(also_decaying)
        # By `parameters`, which gives a weight once even if two modules share it.
        maps = [each for each in model.parameters() if each in decaying]
        rest = [each for each in model.parameters() if each not in decaying]
        groups = [
            {"params": maps, "weight_decay": weight_decay},
            {"params": rest, "weight_decay": 0},
        ]
        can_fuse = not any(each.is_complex() for each in model.parameters())
        self.optimizer = torch.optim.AdamW(groups, betas=betas, eps=1e-8, fused=can_fuse)
        self.step = 0
        """How many steps are finished."""

    def advance(self, backpropagate: Callable[[], Tensor]) -> Tensor:
        """Take one step. `backpropagate` adds to the model's gradients, and returns the loss."""
        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule.rate(self.step)
        # A CUDA graph writes to the same tensors at every step.
        self.optimizer.zero_grad(set_to_none=False)
        loss = backpropagate()
        if self.clip_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.clip_norm)
        self.optimizer.step()
        self.step += 1
        return loss

    def state_dict(self) -> dict[str, Any]:
        model, optimizer = self.model.state_dict(), self.optimizer.state_dict()
        return {"step": self.step, "model": model, "optimizer": optimizer}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        # A weight that has had a gradient keeps a zero one, and so moves in a step that skips it.
        for weights in self.optimizer.state:
            if weights.grad is None:
                weights.grad = torch.zeros_like(weights)


def has_diverged(model: nn.Module) -> bool:
    """Return whether any weight is NaN or infinite, as it is after any such loss."""
    return not all(weights.isfinite().all() for weights in model.parameters())
