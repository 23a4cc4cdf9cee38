"""Training on a model's own answers to longer prompts (Lee et al., arXiv 2502.01612).

At the start of a stage, the model answers prompts that are longer than any for which it was given
true answers. The stage then trains on these "self-labelled" examples. The true answers to the
longer prompts are never trained on. They serve only to measure how many of the model's answers are
right, which is the metric `label_em`.
"""

from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from torch import nn

from lengen_hpc.problems.parts import Part, Tokens, inputs_and_answers
from lengen_hpc.problems.sequences import ABSENT, Examples, Ints, packed
from lengen_hpc.studies.algorithmic.batching import InputUse
from lengen_hpc.studies.algorithmic.params import AlgorithmicParams
from lengen_hpc.training.generation import Decoder
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream

NEWEST_SHARE = 1 / 2
"""The share of a batch that has the longest length. The rest is spread evenly over the others."""
MOST_PROMPTS = 50_000
PROMPTS_AT_ONCE = 500
# An answer may grow with the square of the length, as a scratchpad does. Beyond that it is cut off.
ANSWER_GROWTH = 2


class SelfLabelled:
    """A pool of long training examples whose answers were written by the model itself."""

    def __init__(
        self,
        params: AlgorithmicParams,
        part: Part,
        model: nn.Module,
        input_use: InputUse,
        purpose: str,
    ) -> None:
        """Draw long prompts, and have `model` answer them.

        `purpose` goes into the random seed, so that each purpose gets different prompts.
        """
        self._params, self._part, self._decoder = params, part, Decoder(model)
        self._input_use = input_use
        seed = stream(params.seed, f"self-labelled prompts of {purpose}").initial_seed()
        self._rng, self._positions_rng = np.random.default_rng(seed), stream(seed, "positions")
        true_lengths = part.problem.lengths(params.train_lengths[0], params.longest_true_length)
        self._longest_true_length = true_lengths[-1]
        longer_lengths = part.problem.lengths(true_lengths[-1] + 1, params.train_max_length)
        self._lengths = np.array([*true_lengths, *longer_lengths])
        shares = np.full(len(self._lengths), (1 - NEWEST_SHARE) / (len(self._lengths) - 1))
        self._shares = np.append(shares[:-1], NEWEST_SHARE)
        true_examples = self._draw(self._longest_true_length, PROMPTS_AT_ONCE)
        self._true_answer_sizes = _answer_sizes(true_examples.targets)
        self._pools: dict[int, Examples] = {}
        self._prompt_count = self._kept_count = self._right_count = 0
        total = min(MOST_PROMPTS, params.max_iters * params.batch_size)
        for length, share in zip(longer_lengths, self._shares[len(true_lengths) :], strict=True):
            self._label(length, int(np.ceil(total * share)))

    def metrics(self) -> dict[str, float | None]:
        """Return two metrics of the model's own answers.

        `labels_kept` is the share that was kept for training. `label_em` is the share of the kept
        answers that are right.
        """
        label_em = self._right_count / self._kept_count if self._kept_count else None
        return {"label_em": label_em, "labels_kept": self._kept_count / self._prompt_count}

    def draw(self, size: int, rng: np.random.Generator) -> list[Examples]:
        """Draw the examples with the model's own answers for a training batch of `size` examples.

        The list has one entry for each length drawn, and may be empty. The caller fills the rest of
        the batch with examples that have true answers.
        """
        counts = rng.multinomial(size, self._shares)
        drawn = []
        for length, count in zip(self._lengths.tolist(), counts, strict=True):
            if count and length in self._pools:
                pool = self._pools[length]
                rows = rng.integers(len(pool.tokens), size=count)
                drawn.append(Examples(pool.tokens[rows], pool.targets[rows]))
        return drawn

    def _label(self, length: int, count: int) -> None:
        """Have the model answer `count` prompts of one length, and store the plausible answers."""
        examples = self._draw(length, count)
        starts = 1 + (examples.targets != ABSENT).argmax(axis=1)
        is_prompt = np.arange(examples.tokens.shape[1]) < starts[:, None]
        prompts = np.where(is_prompt, examples.tokens, ABSENT)
        answers = self._answers(prompts, self._part.prompts_of(examples), starts, length)
        is_kept = self._is_plausible(answers)
        pairs = zip(inputs_and_answers(examples), answers, strict=True)
        is_right = np.array(
            [
                self._is_right(model_input, true_answer, answer[answer != ABSENT].tolist())
                for (model_input, true_answer), answer in pairs
            ]
        )
        self._prompt_count += count
        self._kept_count += int(is_kept.sum())
        self._right_count += int(is_right[is_kept].sum())
        if is_kept.any():
            sequences = packed(np.hstack([prompts, answers])[is_kept])
            is_answer = np.arange(sequences.shape[1]) >= starts[is_kept, None]
            tokens = np.where(sequences[:, 1:] == ABSENT, ABSENT, sequences[:, :-1])
            self._pools[length] = Examples(tokens, np.where(is_answer, sequences, ABSENT)[:, 1:])

    def _is_right(self, model_input: list[int], true_answer: list[int], answer: list[int]) -> bool:
        if self._part.is_judged:
            return self._part.accepts(model_input, answer)
        return answer == true_answer

    def _answers(self, prompts: Ints, as_symbols: list[Tokens], starts: Ints, length: int) -> Ints:
        """Return the model's output for each prompt. `as_symbols` has them without BOS and SEP.

        An output ends in EOS, unless it reached the limit on its length.
        """
        params = self._params
        growth = (length / self._longest_true_length) ** ANSWER_GROWTH
        width = int(np.ceil(self._true_answer_sizes.max() * growth)) + 1
        answers = np.full((len(prompts), width), ABSENT)
        for start, rows in self._equally_long_batches(starts):
            max_tokens = width
            if params.has_last_position:
                max_tokens = min(width, params.max_positions - start + 1)
            inputs = self._input_use.inputs([(self._part, [as_symbols[row] for row in rows])])
            positions = self._input_use.positions(inputs)
            if below := params.random_positions_below:
                positions = random_positions(start + max_tokens - 1, below, self._positions_rng)
            tokens, eos = torch.from_numpy(prompts[rows, :start]), self._part.eos
            written = self._decoder.generate(tokens, max_tokens, eos, positions, inputs).numpy()
            answers[rows, : written.shape[1]] = written
        return answers

    def _equally_long_batches(self, prompt_lengths: Ints) -> Iterator[tuple[int, Ints]]:
        """Group equally long prompts into batches, and yield (prompt length, row indices) pairs."""
        size = self._params.micro_batch_size or PROMPTS_AT_ONCE
        for prompt_length in np.unique(prompt_lengths).tolist():
            rows = np.flatnonzero(prompt_lengths == prompt_length)
            for first in range(0, len(rows), size):
                yield prompt_length, rows[first : first + size]

    def _is_plausible(self, answers: Ints) -> np.ndarray:
        """Return a mask of the model's answers that look valid enough to train on.

        An answer must consist of the problem's symbols and end in EOS. If all true answers are
        equally long, an answer must also have the most common length among the model's answers.
        """
        sizes = _answer_sizes(answers)
        has_ended = (answers == self._part.eos).any(axis=1)
        symbols = np.isin(answers, self._part.symbols).sum(axis=1)
        is_kept: np.ndarray = has_ended & (symbols == sizes - 1)
        if is_kept.any() and np.ptp(self._true_answer_sizes) == 0:
            is_kept &= sizes == np.bincount(sizes[is_kept]).argmax()
        return is_kept

    def _draw(self, length: int, count: int) -> Examples:
        return self._part.draw(np.full(count, length), self._rng)


def _answer_sizes(answers: Ints) -> Ints:
    return cast(Ints, (answers != ABSENT).sum(axis=1))
