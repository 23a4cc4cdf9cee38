"""Training on a model's own answers to longer prompts (Lee et al., arXiv 2502.01612).

A stage's starting model answers them once. Their true answers, and any `check`, serve only
`label_em`.
"""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import torch
from torch import nn

from lengen_hpc.problems.parts import Part, given_and_answers
from lengen_hpc.problems.sequences import ABSENT, Examples, Ints, packed, widened
from lengen_hpc.studies.algorithmic.params import AlgorithmicParams
from lengen_hpc.training.generation import Decoder
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream

NEWEST_SHARE = 1 / 2
"""Of a batch. The rest is spread over all the shorter lengths, true ones too."""
MOST_PROMPTS = 50_000
PROMPTS_AT_ONCE = 500
# An answer may grow with the square of the length, as a scratchpad does. Beyond that it is cut off.
ANSWER_GROWTH = 2


class SelfLabelled:
    """The examples beyond the true lengths, with the answers that a model gave."""

    def __init__(
        self, params: AlgorithmicParams, part: Part, model: nn.Module, purpose: str
    ) -> None:
        """`purpose` seeds the prompts, with the task's seed."""
        self._params, self._part, self._decoder = params, part, Decoder(model)
        seed = stream(params.seed, f"self-labelled prompts of {purpose}").initial_seed()
        self._rng, self._positions_rng = np.random.default_rng(seed), stream(seed, "positions")
        true = part.problem.lengths(params.train_lengths[0], params.longest_true_length)
        longer = part.problem.lengths(true[-1] + 1, params.train_max_length)
        self._lengths = np.array([*true, *longer])
        shares = np.full(len(self._lengths), (1 - NEWEST_SHARE) / (len(self._lengths) - 1))
        self._shares = np.append(shares[:-1], NEWEST_SHARE)
        self._true_sizes = _answer_sizes(self._draw(true[-1], PROMPTS_AT_ONCE).targets), true[-1]
        self._pools: dict[int, Examples] = {}
        self._prompts = self._kept = self._right = 0
        wanted = min(MOST_PROMPTS, params.max_iters * params.batch_size)
        for length, share in zip(longer, self._shares[len(true) :], strict=True):
            self._label(length, int(np.ceil(wanted * share)))

    def metrics(self) -> dict[str, float | None]:
        """Return the share of the answers that are kept, and of those the right ones."""
        right = self._right / self._kept if self._kept else None
        return {"label_em": right, "labels_kept": self._kept / self._prompts}

    def draw(self, size: int, rng: np.random.Generator) -> list[Examples]:
        """Draw the self-labelled part of a batch of this size, which may be none of it."""
        counts = rng.multinomial(size, self._shares)
        return [
            Examples(*(rows[chosen] for rows in pool))
            for length, count in zip(self._lengths.tolist(), counts, strict=True)
            if count and (pool := self._pools.get(length))
            for chosen in [rng.integers(len(pool.tokens), size=count)]
        ]

    def _label(self, length: int, count: int) -> None:
        tokens, targets = examples = self._draw(length, count)
        starts = 1 + (targets != ABSENT).argmax(axis=1)
        prompts = np.where(np.arange(tokens.shape[1]) < starts[:, None], tokens, ABSENT)
        answers = self._answers(prompts[:, : starts.max()], starts, length)
        is_kept = self._is_plausible(answers)
        pairs = zip(given_and_answers(examples), answers, strict=True)
        is_right = np.array(
            [self._is_right(*true, it[it != ABSENT].tolist()) for true, it in pairs]
        )
        self._prompts += count
        self._kept += int(is_kept.sum())
        self._right += int(is_right[is_kept].sum())
        if is_kept.any():
            sequences = packed(np.hstack([prompts, answers])[is_kept])
            is_answer = np.arange(sequences.shape[1]) >= starts[is_kept, None]
            read = np.where(sequences[:, 1:] == ABSENT, ABSENT, sequences[:, :-1])
            self._pools[length] = Examples(read, np.where(is_answer, sequences, ABSENT)[:, 1:])

    def _is_right(self, given: list[int], true: list[int], written: list[int]) -> bool:
        return self._part.accepts(given, written) if self._part.is_judged else written == true

    def _answers(self, prompts: Ints, starts: Ints, length: int) -> Ints:
        """Return the model's output for each prompt, with its EOS if it wrote one in time."""
        params, (sizes, true_length) = self._params, self._true_sizes
        most = int(np.ceil(sizes.max() * (length / true_length) ** ANSWER_GROWTH)) + 1
        answers = np.full((len(prompts), most), ABSENT)
        for start, rows in self._portions(starts):
            room = min(most, params.max_positions - start + 1) if params.has_last_position else most
            below = params.random_positions_below
            positions = random_positions(start + room - 1, below, self._positions_rng)
            given = torch.from_numpy(prompts[rows, :start])
            written = self._decoder.generate(given, room, self._part.eos, positions).numpy()
            answers[rows, : written.shape[1]] = written
        return answers

    def _portions(self, starts: Ints) -> Iterator[tuple[int, Ints]]:
        """Yield the rows of prompts with the same number of tokens, a few at a time."""
        size = self._params.micro_batch_size or PROMPTS_AT_ONCE
        for start in np.unique(starts).tolist():
            rows = np.flatnonzero(starts == start)
            yield from ((start, rows[first : first + size]) for first in range(0, len(rows), size))

    def _is_plausible(self, answers: Ints) -> np.ndarray:
        """Keep symbols that end in EOS, and only the usual size if true answers are all alike."""
        sizes = _answer_sizes(answers)
        has_ended = (answers == self._part.eos).any(axis=1)
        symbols = np.isin(answers, self._part.symbols).sum(axis=1)
        is_kept: np.ndarray = has_ended & (symbols == sizes - 1)
        if is_kept.any() and not np.ptp(self._true_sizes[0]):
            is_kept &= sizes == np.bincount(sizes[is_kept]).argmax()
        return is_kept

    def _draw(self, length: int, count: int) -> Examples:
        return self._part.draw(np.full(count, length), self._rng)


def stacked(parts: Sequence[Examples]) -> Examples:
    """Join batches of examples that may differ in width."""
    if not parts[1:]:
        return parts[0]
    width = max(part.tokens.shape[1] for part in parts)
    columns = zip(*parts, strict=True)
    return Examples(*(np.vstack([widened(rows, width) for rows in each]) for each in columns))


def _answer_sizes(answers: Ints) -> Ints:
    return cast(Ints, (answers != ABSENT).sum(axis=1))
