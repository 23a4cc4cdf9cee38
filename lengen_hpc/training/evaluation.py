"""Scoring a model on a problem at each length, by accuracy or by perplexity."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import Protocol, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.batches import Batch, Problem
from lengen_hpc.training.decoding import DecodingLogits
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.gradients import scored_logits

# The exponential of a higher loss overflows a float.
MAX_LOSS = 700


class Scorer(Protocol):
    """Accumulates the scores of one length. With no batch added, it gives the worst scores."""

    def add(self, logits: Tensor, batch: Batch) -> None: ...


S = TypeVar("S", bound=Scorer)


def evaluate(
    model: nn.Module | None,
    problem: Problem,
    lengths: Iterable[int],
    samples: int,
    scorer: Callable[[], S],
    micro_batch_size: int | None = None,
) -> dict[int, S]:
    """Score the model on `samples` test samples of each length. None is a model that diverged."""
    scores = {length: scorer() for length in lengths}
    if model is None:
        return scores
    logits_of = DecodingLogits()
    for length, score in scores.items():
        batches = problem.test_batches(length, samples)
        is_decoded = isinstance(score, Accuracy)
        score_batches(
            model, batches, score, micro_batch_size, logits_of if is_decoded else scored_logits
        )
    return scores


# Not inference mode, whose tensors a model could not cache and then train with.
@torch.no_grad()
def score_batches(
    model: nn.Module,
    batches: Iterable[Batch],
    score: Scorer,
    micro_batch_size: int | None,
    logits_of: Callable[[nn.Module, Batch], Tensor] = scored_logits,
) -> None:
    device = device_of(model)
    for batch in batches:
        for part in batch.split(micro_batch_size):
            part = part.to(device)
            score.add(logits_of(model, part), part)


def by_length(scores: Mapping[int, Scorer], *names: str) -> dict[str, dict[str, object]]:
    """Return these attributes of the scores as a result stores them, under `NAME_by_length`."""
    return {
        f"{name}_by_length": {str(length): getattr(scores[length], name) for length in scores}
        for name in names
    }


class Accuracy:
    """Counts the samples and the tokens that a model gets right."""

    def __init__(self) -> None:
        self._samples = self._wrong_samples = self._tokens = self._wrong_tokens = 0
        self._errors_by_group: Counter[int] = Counter()

    def add(self, logits: Tensor, batch: Batch) -> None:
        is_wrong = logits.argmax(dim=-1) != batch.scored(batch.targets)
        self._tokens += is_wrong.numel()
        if batch.is_scored is not None:
            is_wrong = torch.zeros_like(batch.is_scored).masked_scatter(batch.is_scored, is_wrong)
        self._samples += len(batch)
        self._wrong_samples += int(is_wrong.any(dim=1).sum())
        self._wrong_tokens += int(is_wrong.sum())
        if batch.groups is not None:
            self._errors_by_group.update(batch.groups[is_wrong].tolist())

    @property
    def exact_match(self) -> float:
        """The share of samples with no wrong token. Greedy decoding would give the same."""
        return (self._samples - self._wrong_samples) / max(self._samples, 1)

    @property
    def token_accuracy(self) -> float:
        return (self._tokens - self._wrong_tokens) / max(self._tokens, 1)

    def error_rate(self, group: int) -> float:
        """Return the wrong targets of this group for each sample."""
        return self._errors_by_group[group] / self._samples if self._samples else 1.0


class Perplexity:
    """Sums a language model's loss at each position, for batches in which every target counts."""

    def __init__(self) -> None:
        self._samples = 0
        self._totals = torch.zeros((), dtype=torch.double)

    def add(self, logits: Tensor, batch: Batch) -> None:
        self._samples += len(batch)
        self._totals = self._totals + token_losses(logits, batch.targets).sum(dim=0).cpu().double()

    @property
    def loss_by_position(self) -> list[float]:
        return (self._totals / self._samples).tolist() if self._samples else []

    @property
    def ppl(self) -> float | None:
        return perplexity(fmean(self.loss_by_position)) if self._samples else None


def token_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy of each target, in the shape of `targets`."""
    return functional.cross_entropy(logits.transpose(1, 2), targets, reduction="none")


def perplexity(mean_loss: float) -> float | None:
    """Return the exponential of the loss, or None if that is not finite."""
    return math.exp(mean_loss) if mean_loss < MAX_LOSS else None
