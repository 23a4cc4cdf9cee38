"""Scoring a model on batches, by accuracy or by perplexity."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from statistics import fmean
from typing import Protocol, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.problems.sequences import ABSENT
from lengen_hpc.training.batches import Batch, Judge
from lengen_hpc.training.decoding import DecodingLogits
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.generation import Decoder
from lengen_hpc.training.gradients import LogitsOf, scored_logits, stock_logits

# The exponential of a higher loss overflows a float.
MAX_LOSS = 700


class Scorer(Protocol):
    """Accumulates the scores of one length. With no batch added, it gives the worst scores."""

    def add(self, logits: Tensor, batch: Batch) -> None: ...


S = TypeVar("S", bound=Scorer)


class Evaluator:
    """Scores one model, whose weights stay as they are. None is a model that has diverged."""

    def __init__(
        self,
        model: nn.Module | None,
        micro_batch_size: int | None = None,
        stock_logits: LogitsOf = stock_logits,
    ) -> None:
        """`stock_logits` is the way to the logits if the model is the stock transformer."""
        self._model, self._micro_batch_size = model, micro_batch_size
        self._decoding_logits = DecodingLogits(stock_logits)

    # Not inference mode, whose tensors a model could not cache and then train with.
    @torch.no_grad()
    def score(self, batches: Iterable[Batch], scorer: S) -> S:
        if (model := self._model) is None:
            return scorer
        logits_of = self._decoding_logits if isinstance(scorer, Accuracy) else scored_logits
        for batch in batches:
            for part in batch.split(self._micro_batch_size):
                part = part.to(device_of(model))
                logits = logits_of(model, part)
                if part.judge and isinstance(scorer, Accuracy):
                    scorer.add(logits, part, self._verdicts(logits, part, part.judge))
                else:
                    scorer.add(logits, part)
        return scorer

    @torch.no_grad()
    def first_errors(self, batch: Batch) -> Tensor:
        """Return each sample's first wrong token, counted from 1 within its answer, or else 0.

        With a judge, that is where an output that it refuses departs from the given answer.
        """
        batch = batch.to(device_of(model := cast(nn.Module, self._model)))
        is_wrong = _wrong_targets(logits := self._decoding_logits(model, batch), batch)
        counted = torch.ones_like(is_wrong) if batch.is_scored is None else batch.is_scored
        first = counted.cumsum(dim=1).gather(1, is_wrong.byte().argmax(dim=1, keepdim=True))[:, 0]
        if batch.judge:
            return (first.clamp(min=1) * ~self._verdicts(logits, batch, batch.judge)).cpu()
        return (first * is_wrong.any(dim=1)).cpu()

    def _verdicts(self, logits: Tensor, batch: Batch, judge: Judge) -> Tensor:
        """Return which greedy outputs the judge accepts."""
        prompts, is_scored = batch.prompts().cpu(), cast(Tensor, batch.is_scored)
        outputs = _rows(batch.targets.masked_fill(~is_scored, ABSENT))
        # The others are known to be the given answers, and need no decoding.
        if departing := _wrong_targets(logits, batch).any(dim=1).nonzero()[:, 0].tolist():
            written = self._decoder.generate(
                prompts[departing], judge.most, judge.eos, judge.positions
            )
            for row, output in zip(departing, _rows(written), strict=True):
                outputs[row] = output
        return torch.tensor(list(map(judge.accepts, _rows(prompts), outputs))).to(is_scored)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(cast(nn.Module, self._model))


def _wrong_targets(logits: Tensor, batch: Batch) -> Tensor:
    """Return where the likeliest token is not the scored target, in the shape of the targets."""
    is_wrong = logits.argmax(dim=-1) != batch.scored(batch.targets)
    if batch.is_scored is None:
        return is_wrong
    return torch.zeros_like(batch.is_scored).masked_scatter(batch.is_scored, is_wrong)


def _rows(tokens: Tensor) -> list[list[int]]:
    return [[token for token in row if token != ABSENT] for row in tokens.tolist()]


class Accuracy:
    """Counts the samples and the tokens that a model gets right."""

    def __init__(self) -> None:
        self._samples = self._wrong_samples = self._tokens = self._wrong_tokens = 0
        self._errors_by_group: Counter[int] = Counter()

    def add(self, logits: Tensor, batch: Batch, is_accepted: Tensor | None = None) -> None:
        """`is_accepted` has a judge's verdict on each sample. Tokens count against the targets."""
        is_wrong = _wrong_targets(logits, batch)
        self._tokens += logits.shape[:-1].numel()
        self._samples += len(batch)
        self._wrong_samples += int(
            (is_wrong.any(dim=1) if is_accepted is None else ~is_accepted).sum()
        )
        self._wrong_tokens += int(is_wrong.sum())
        if batch.groups is not None:
            self._errors_by_group.update(batch.groups[is_wrong].tolist())

    @property
    def exact_match(self) -> float:
        """The share of samples whose greedy output is right."""
        return (self._samples - self._wrong_samples) / max(self._samples, 1)

    @property
    def token_accuracy(self) -> float:
        return (self._tokens - self._wrong_tokens) / max(self._tokens, 1)

    def error_rate(self, group: int) -> float:
        """Return the wrong targets of this group for each sample."""
        return self._errors_by_group[group] / self._samples if self._samples else 1.0


class AccuracyAndLoss(Accuracy):
    """Also sums the cross-entropy, which ranks models that get all samples right, or none."""

    def __init__(self) -> None:
        super().__init__()
        self._total_loss = 0.0

    def add(self, logits: Tensor, batch: Batch, is_accepted: Tensor | None = None) -> None:
        super().add(logits, batch, is_accepted)
        flat = logits.flatten(0, -2).double(), batch.scored(batch.targets).flatten()
        self._total_loss += float(functional.cross_entropy(*flat, reduction="sum"))

    @property
    def loss(self) -> float | None:
        """The mean over tokens, or None if that is not finite."""
        is_known = self._tokens and math.isfinite(self._total_loss)
        return self._total_loss / self._tokens if is_known else None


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
