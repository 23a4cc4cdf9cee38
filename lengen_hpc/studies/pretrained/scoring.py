"""Scoring a language model on text samples, with the verdicts of greedy decoding."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from lengen_hpc.problems.parts import Tokens
from lengen_hpc.problems.text import TextProblem
from lengen_hpc.studies.pretrained import decoding
from lengen_hpc.studies.pretrained.language_model import LanguageModel, repeated
from lengen_hpc.studies.pretrained.prompts import Sample
from lengen_hpc.studies.pretrained.requirements import check_fit
from lengen_hpc.studies.pretrained.samples import Samples
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.evaluation import AccuracyAndLoss
from lengen_hpc.training.tf32 import without_tf32

# A pass reads at most so many tokens, by the type of device, unless one sample has more.
TOKENS_A_PASS = {"cpu": 4096, "cuda": 16384}
# For each length, the result keeps this many right outputs, and as many wrong ones.
KEPT_EXAMPLES = 2
MOST_KEPT_CHARACTERS = 20_000


@dataclass
class TextAccuracy(AccuracyAndLoss):
    """The counts of one set of text samples, with a few of its outputs."""

    prompt_tokens: int = 0
    cut_off: int = 0
    """How many wrong outputs of a problem with a `check` were ended by their limit of tokens."""
    examples: list[dict[str, Any]] = field(default_factory=list)

    @property
    def tokens(self) -> float | None:
        """The mean number of tokens in a prompt, with its shots and its chat template."""
        return self.prompt_tokens / self.samples if self.samples else None

    def room_for_examples(self, *, is_right: bool) -> int:
        return KEPT_EXAMPLES - sum(example["is_right"] == is_right for example in self.examples)


class TextEvaluator:
    """Scores one model, whose weights must not change, on samples of one problem."""

    def __init__(
        self, model: LanguageModel, samples: Samples, problem: TextProblem, *, may_share: bool
    ) -> None:
        """`may_share` is what `decoding.can_share_cache` says of the model."""
        self._model, self._problem, self._may_share = model, problem, may_share
        self._samples, self._params, self._format = samples, samples.params, samples.format
        self._start: tuple[Tokens, Any] = [], None
        """The tokens that the last batch's rows shared, with their keys and values."""

    def batches(self, samples: Iterable[Sample]) -> Iterator[list[Sample]]:
        """Group samples, in their order, into batches that fit in one pass."""
        most_tokens = TOKENS_A_PASS[device_of(self._model).type]
        most_samples = 1 if self._model.depends_on_length else self._params.micro_batch_size
        batch: list[Sample] = []
        width = 0
        for sample in samples:
            own_width = len(sample.prompt) + len(sample.answer)
            width = max(width, own_width)
            if batch and (len(batch) == most_samples or (len(batch) + 1) * width > most_tokens):
                yield batch
                batch, width = [], own_width
            batch.append(sample)
        if batch:
            yield batch

    @torch.no_grad()
    @without_tf32()
    def add(
        self, samples: Sequence[Sample], score: TextAccuracy, *, keeps_examples: bool
    ) -> list[bool]:
        """Score one batch of samples, add it to `score`, and return which samples are right."""
        check_fit(self._params, samples, self._model.max_positions, "in one sample")
        batch = decoding.batch_of(samples)
        logits, cache = self._read(batch)
        predictions = torch.split(logits.argmax(dim=-1).cpu(), [len(s.answer) for s in samples])
        written = list(map(self._known_tokens, samples, predictions))

        # A sample that cannot become right is decoded to its end only if it may be an example.
        room = score.room_for_examples(is_right=False) if keeps_examples else 0
        to_decode, given_up = [], set()
        for row, (sample, tokens) in enumerate(zip(samples, written, strict=True)):
            if tokens and self._is_finished(sample, tokens):
                continue
            if not tokens or self._may_be_right(sample, tokens):
                to_decode.append(row)
            elif room > 0:
                to_decode.append(row)
                room -= 1
            else:
                given_up.add(row)
        self._decode(samples, written, to_decode, cache)

        verdicts = [
            row not in given_up and self._judge(sample, tokens, score, keeps_examples)
            for row, (sample, tokens) in enumerate(zip(samples, written, strict=True))
        ]
        score.add(logits, batch.to(logits.device), torch.tensor(verdicts))
        score.prompt_tokens += sum(len(sample.prompt) for sample in samples)
        return verdicts

    def _read(self, batch: Batch) -> tuple[Tensor, Any]:
        """Return the logits at the answers, and the keys and values if they can be used again."""
        if not self._may_share:
            return decoding.logits_after(self._model, batch, 0, None), None
        # A single sample shares its shots with the next batch.
        shots = self._samples.tokens_of_shots if len(batch) == 1 else None
        shared, cache = decoding.shared_start(batch, shots), DynamicCache()
        if shared:
            if (start := batch.tokens[0, :shared]).tolist() != self._start[0]:
                self._start = start.tolist(), self._model.cache_of(start)
            cache = repeated(self._start[1], len(batch))
        return decoding.logits_after(self._model, batch, shared, cache), cache

    def _known_tokens(self, sample: Sample, predictions: Tensor) -> Tokens:
        """Return the tokens of greedy decoding that a teacher-forced pass has shown."""
        if self._model.depends_on_length:
            return []
        known: Tokens = []
        for predicted, expected in zip(predictions.tolist(), sample.answer, strict=True):
            known.append(predicted)
            if predicted != expected or predicted in self._format.end_tokens:
                break
        return known

    def _decode(
        self, samples: Sequence[Sample], written: list[Tokens], rows: Sequence[int], cache: Any
    ) -> None:
        """Complete the tokens in `written` at `rows`."""
        if cache is None:
            for row in rows:
                is_finished = partial(self._is_finished, samples[row])
                written[row] = decoding.generate(self._model, samples[row].prompt, is_finished)
            return
        lengths = {row: len(samples[row].prompt) + len(written[row]) - 1 for row in rows}
        groups = [rows] if rows else []
        if rows and (limit := self._model.max_positions):
            steps = max(self._most_tokens(samples[row]) - len(written[row]) for row in rows)
            if max(lengths.values()) + steps > limit:  # The padding would take positions too.
                groups = [[row] for row in rows]
        for group in groups:
            continuation = decoding.Continuation(
                self._model, cache, group, [lengths[row] for row in group]
            )
            continuation.finish(
                [(written[row], partial(self._is_finished, samples[row])) for row in group]
            )

    def _may_be_right(self, sample: Sample, written: Tokens) -> bool:
        is_judged = self._problem.check is not None
        return is_judged or self._format.may_become(written, sample.example.answer)

    def _is_finished(self, sample: Sample, written: Tokens) -> bool:
        return len(written) >= self._most_tokens(sample) or self._format.output(written).has_stopped

    def _most_tokens(self, sample: Sample) -> int:
        most = math.ceil(self._params.max_output_ratio * len(sample.answer))
        limit = self._model.max_positions
        return min(most, limit + 1 - len(sample.prompt)) if limit else most

    def _judge(
        self, sample: Sample, written: Tokens, score: TextAccuracy, keeps_examples: bool
    ) -> bool:
        """Return whether a finished output is right, and note it in `score`."""
        output, has_stopped = self._format.output(written)
        is_right = self._problem.is_right(sample.example, output)
        score.cut_off += self._problem.check is not None and not (is_right or has_stopped)
        if keeps_examples and score.room_for_examples(is_right=is_right):
            score.examples.append(
                {
                    "prompt": _abridged(sample.text),
                    "answer": sample.example.answer.strip(),
                    "output": output,
                    "is_right": is_right,
                    "is_cut_off": not has_stopped,
                }
            )
        return is_right


def _abridged(text: str) -> str:
    if (excess := len(text) - MOST_KEPT_CHARACTERS) <= 0:
        return text
    half = MOST_KEPT_CHARACTERS // 2
    return f"{text[:half]} [{excess:,} characters are not shown] {text[-half:]}"
