"""Scoring a model on batches, by accuracy or by perplexity."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Protocol, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.problems.sequences import ABSENT
from lengen_hpc.training.batches import Batch, Judge
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.fast.scoring import FasterLogits
from lengen_hpc.training.generation import Decoder
from lengen_hpc.training.gradients import LogitsOf, scored_logits, unmodified_logits
from lengen_hpc.training.teacher_forcing import TeacherForcedLogits
from lengen_hpc.training.unmodified import is_unmodified

# The exponential of a higher loss overflows a float.
MAX_LOSS = 700
# With a large vocabulary, a batch's logits in double precision would take gigabytes.
LOGITS_AT_ONCE = 2**22


class Scorer(Protocol):
    """Accumulates a model's scores over the test batches of one sequence length.

    Before any batch is added, a scorer reports the worst possible scores, such as an accuracy of 0.
    """

    def add(self, logits: Tensor, batch: Batch) -> None: ...


S = TypeVar("S", bound=Scorer)


class Evaluator:
    """Scores one model on test batches. The model's weights must not change between calls.

    Pass None as the model if its training has diverged; it then gets the worst possible scores.
    """

    def __init__(
        self, model: nn.Module | None, micro_batch_size: int | None = None, *, fast: bool = False
    ) -> None:
        """With `fast`, a model on a CPU takes a faster path, which rounds differently."""
        self._model, self._micro_batch_size = model, micro_batch_size
        self._logits: LogitsOf = scored_logits
        if model is not None and fast and device_of(model).type == "cpu":
            self._logits = FasterLogits(model)
        elif model is not None and is_unmodified(model):
            self._logits = unmodified_logits
        self._accuracy_logits = TeacherForcedLogits(self._logits)

    # Not inference mode: a model may cache a tensor here, and could not train with it later.
    @torch.no_grad()
    def score(self, batches: Iterable[Batch], scorer: S) -> S:
        if (model := self._model) is None:
            return scorer
        logits_of = self._accuracy_logits if isinstance(scorer, Accuracy) else self._logits
        for batch in batches:
            for micro_batch in batch.split(self._micro_batch_size):
                micro_batch = micro_batch.to(device_of(model))
                logits = logits_of(model, micro_batch)
                if micro_batch.judge and isinstance(scorer, Accuracy):
                    is_accepted = self._verdicts(logits, micro_batch, micro_batch.judge)
                    scorer.add(logits, micro_batch, is_accepted)
                else:
                    scorer.add(logits, micro_batch)
        return scorer

    @torch.no_grad()
    def first_errors(self, batch: Batch) -> Tensor:
        """Return the place of the first wrong token in each sample's answer, counting from 1.

        The place is 0 for a sample that the model gets right. A problem with several right answers
        has a judge. If the judge rejects an output, the place is the output's first difference from
        the reference answer.
        """
        model = cast(nn.Module, self._model)
        batch = batch.to(device_of(model))
        logits = self._accuracy_logits(model, batch)
        is_wrong = _wrong_targets(logits, batch)
        is_scored = torch.ones_like(is_wrong) if batch.is_scored is None else batch.is_scored
        first_wrong_column = is_wrong.byte().argmax(dim=1, keepdim=True)
        first_error = is_scored.cumsum(dim=1).gather(1, first_wrong_column)[:, 0]
        if batch.judge:
            is_accepted = self._verdicts(logits, batch, batch.judge)
            return first_error.clamp(min=1).masked_fill(is_accepted, 0).cpu()
        return first_error.where(is_wrong.any(dim=1), 0).cpu()

    def _verdicts(self, logits: Tensor, batch: Batch, judge: Judge) -> Tensor:
        """Return, for each sample, whether `judge` accepts the model's greedily decoded output."""
        prompts, is_scored = batch.prompts().cpu(), cast(Tensor, batch.is_scored)
        outputs = _unpadded(batch.targets.masked_fill(~is_scored, ABSENT))
        # If every target is predicted, the output is the reference answer, and needs no decoding.
        rows_to_decode = _wrong_targets(logits, batch).any(dim=1).nonzero()[:, 0].tolist()
        if rows_to_decode:
            decoded = self._decoder.answer(batch.select(torch.tensor(rows_to_decode)), judge)
            for row, output in zip(rows_to_decode, _unpadded(decoded), strict=True):
                outputs[row] = output
        return torch.tensor(list(map(judge.accepts, _unpadded(prompts), outputs))).to(is_scored)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(cast(nn.Module, self._model))


def _wrong_targets(logits: Tensor, batch: Batch) -> Tensor:
    """Return a mask, shaped like the targets, of the scored targets that are mispredicted."""
    is_wrong = logits.argmax(dim=-1) != batch.scored(batch.targets)
    if batch.is_scored is None:
        return is_wrong
    return torch.zeros_like(batch.is_scored).masked_scatter(batch.is_scored, is_wrong)


def _unpadded(tokens: Tensor) -> list[list[int]]:
    return [[token for token in row if token != ABSENT] for row in tokens.tolist()]


@dataclass
class Accuracy:
    """Counts the samples and the tokens that a model gets right."""

    samples: int = 0
    wrong_samples: int = 0
    targets: int = 0
    wrong_targets: int = 0

    def __post_init__(self) -> None:
        self._errors_by_group: Counter[int] = Counter()

    def add(self, logits: Tensor, batch: Batch, is_accepted: Tensor | None = None) -> None:
        """Count the right and wrong samples and tokens of one batch.

        For a problem with several right answers, `is_accepted` says which samples are right. Token
        accuracy always compares the predictions with the batch's targets.
        """
        is_wrong = _wrong_targets(logits, batch)
        self.targets += logits.shape[:-1].numel()
        self.samples += len(batch)
        is_wrong_sample = is_wrong.any(dim=1) if is_accepted is None else ~is_accepted
        self.wrong_samples += int(is_wrong_sample.sum())
        self.wrong_targets += int(is_wrong.sum())
        if batch.groups is not None:
            self._errors_by_group.update(batch.groups[is_wrong].tolist())

    @property
    def exact_match(self) -> float:
        """The share of samples whose greedy output is right."""
        return (self.samples - self.wrong_samples) / max(self.samples, 1)

    @property
    def token_accuracy(self) -> float:
        return (self.targets - self.wrong_targets) / max(self.targets, 1)

    def error_rate(self, group: int) -> float:
        """Return the mean number of wrong tokens per sample, in one group of targets.

        `Batch.groups` says which group each target belongs to.
        """
        return self._errors_by_group[group] / self.samples if self.samples else 1.0


@dataclass
class AccuracyAndLoss(Accuracy):
    """Counts right samples and tokens, and sums the cross-entropy loss.

    The loss can still rank models whose accuracies are all 0, or all 1.
    """

    total_loss: float = 0.0

    def add(self, logits: Tensor, batch: Batch, is_accepted: Tensor | None = None) -> None:
        super().add(logits, batch, is_accepted)
        logits, targets = logits.flatten(0, -2), batch.scored(batch.targets).flatten()
        rows = max(1, LOGITS_AT_ONCE // logits.shape[1])
        for some, wanted in zip(torch.split(logits, rows), torch.split(targets, rows), strict=True):
            self.total_loss += float(
                functional.cross_entropy(some.double(), wanted, reduction="sum")
            )

    @property
    def loss(self) -> float | None:
        """The mean cross-entropy per token.

        It is None if no token was scored, or if the loss is NaN or infinite.
        """
        is_known = self.targets and math.isfinite(self.total_loss)
        return self.total_loss / self.targets if is_known else None


class Perplexity:
    """Sums a language model's loss at each position. Batches must have no `is_scored` mask."""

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
