"""The addition problem. 576 + 61 = 637 is written in one of these formats:

    standard             $576+061=637$
    reversed             $675+160=736$
    with index hints     $a6b7c5+a1b6c0=a7b3c6$
    abacus               $675+16=736$
    coupling             $576+061=7360$

A whole batch is written at once. Each sample first gets a row of *slots*, with one slot for every
token that a sample might have. The slots that stay empty are then removed. A digit's *column* is
its place in the number: 0 for units, 1 for tens.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional

from lengen_hpc.problems.inputs import POSITIONS
from lengen_hpc.studies.addition.tokens import BLANK, BY_DIGIT, EDGE, EQUALS, FIRST_HINT, PLUS
from lengen_hpc.training.batches import (
    NO_GROUP,
    SAMPLES_PER_POSITION_DRAW,
    Batch,
    BatchSource,
    Rngs,
)
from lengen_hpc.training.model_inputs import NO_INPUTS, Inputs
from lengen_hpc.training.offsets import shifted_positions
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream

if TYPE_CHECKING:  # `make gpu-check` runs without pydantic.
    from lengen_hpc.studies.addition.params import AdditionParams

TEST_BATCH_SIZE = 32
NO_COLUMN = NO_GROUP
# What a slot holds, along the first dimension of a tensor of slots.
TOKEN, COLUMN, IS_ANSWER, IS_FILLED = range(4)


class Sums(NamedTuple):
    digits: Tensor
    """Shape (samples, 3, columns): two operands, then their sum. The last column is for a carry."""
    lengths: Tensor
    """Shape (samples, 3): how many digits each number has, without leading zeros."""


class Addition(BatchSource):
    """Draws batches of addition problems. The problems in a batch may differ in length.

    `Batch.groups` holds each target digit's place (0 for units, 1 for tens), so that errors can be
    counted by place.
    """

    # Writing has its own generator, so that a data seed gives the same sums in every format.
    rng_names = ("sums", "writing")

    def __init__(self, params: AdditionParams) -> None:
        self.params = params
        hints = range(params.hint_symbols if params.has_hints else 0)
        self.token_names = [*"0123456789+=$.", *(f"h{hint}" for hint in hints)]

    @property
    def example_inputs(self) -> Inputs:
        return (
            next(self.test_batches(1, 1)).inputs if self.params.position in BY_DIGIT else NO_INPUTS
        )

    def batch(self, lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
        sums = draw_sums(size, lengths, rngs["sums"], equal=self.params.equal_lengths)
        return Writer(self.params, rngs["writing"], in_training=True).write(sums)

    def test_batches(self, length: int, samples: int) -> Iterator[Batch]:
        rng, lengths = stream(0, f"sums of {length} digits"), range(length, length + 1)
        # Always drawn in the same portions, so that every run is scored on the same sums.
        portions = [
            draw_sums(min(TEST_BATCH_SIZE, samples - done), lengths, rng, equal=True)
            for done in range(0, samples, TEST_BATCH_SIZE)
        ]
        size = SAMPLES_PER_POSITION_DRAW if self.params.has_random_positions else TEST_BATCH_SIZE
        fields = (torch.split(torch.cat(field), size) for field in zip(*portions, strict=True))
        writer = Writer(self.params, stream(0, f"writing of {length} digits"), in_training=False)
        return map(writer.write, map(Sums, *fields))


def draw_sums(count: int, lengths: Sequence[int], rng: Generator, *, equal: bool) -> Sums:
    """Draw `count` addition problems. Each operand's length is drawn uniformly from `lengths`.

    With `equal`, the two operands of a problem are equally long.
    """
    shape = (count, 1 if equal else 2, 1)
    length = torch.randint(lengths[0], lengths[-1] + 1, shape, generator=rng)
    columns = torch.arange(lengths[-1])
    # The top digit is not zero, unless it is the only one.
    lowest = (columns == length - 1) & (length > 1)
    uniform = torch.rand(count, 2, len(columns), generator=rng)
    operands = lowest + (uniform * (10 - lowest.long())).long()
    return add(operands * (columns < length))


def add(operands: Tensor) -> Sums:
    """Add pairs of operands, given as digits in the shape (samples, 2, columns)."""
    operands = functional.pad(operands, (0, 1))
    total = operands.sum(dim=1)
    for column in range(total.shape[1] - 1):
        total[:, column + 1] += total[:, column] >= 10
    digits = torch.cat([operands, total[:, None] % 10], dim=1)
    significant = (digits > 0) * torch.arange(digits.shape[-1])
    return Sums(digits, 1 + significant.amax(dim=-1))


@dataclass(frozen=True)
class Writer:
    """Writes sums as tokens and positions, in the format that the parameters ask for."""

    params: AdditionParams
    rng: Generator
    in_training: bool
    """Only training has random spaces, and random offsets for Abacus and coupling."""

    def write(self, sums: Sums) -> Batch:
        """Return the sums as a batch, padded with blanks. Only the answer's tokens are scored."""
        count = len(sums.digits)
        width = sums.lengths[:, :2].amax(dim=1, keepdim=True)
        first, second, total = self._numbers(sums, width)
        edge, plus, equals = (_sign(token, count) for token in (EDGE, PLUS, EQUALS))
        question = torch.cat([edge, first, plus, second, equals], dim=-1)
        slots = torch.cat([question, total, edge], dim=-1)
        slots[IS_ANSWER, :, question.shape[-1] :] = True
        if self.in_training and self.params.random_spaces:
            slots = self._with_spaces(slots)
        tokens, columns, is_answer = _filled(slots)
        batch = Batch(
            tokens=tokens[:, :-1],
            targets=tokens[:, 1:],
            is_scored=is_answer[:, 1:].bool(),
            groups=columns[:, 1:],
        )
        if self.params.position in BY_DIGIT:
            return self._with_digit_positions(batch, columns[:, :-1], width)
        below = self.params.random_positions_below
        return replace(batch, positions=random_positions(batch.tokens.shape[1], below, self.rng))

    def _numbers(self, sums: Sums, width: Tensor) -> Iterator[Tensor]:
        """Yield the tokens of the first operand, of the second operand, and of their sum.

        Each is a tensor with one slot for every token that the number might have. A short number
        leaves some slots empty.
        """
        params = self.params
        lengths = sums.lengths if params.position == "abacus" else sums.lengths.maximum(width)
        if params.position == "coupling":
            lengths[:, 2:] = width + 1
        fixed_formats = {"abacus": (True, True, True), "coupling": (False, False, True)}
        are_reversed = fixed_formats.get(params.position, (params.format == "reversed",) * 3)
        columns = torch.arange(sums.digits.shape[-1]).expand_as(sums.digits[:, 0])
        hints = self._hints(columns, width) if params.has_hints else None
        for number, is_reversed in enumerate(are_reversed):
            is_filled = columns < lengths[:, number, None]
            slots = _slots(sums.digits[:, number], columns, is_filled)
            if hints is not None:
                slots = torch.stack([_slots(hints, NO_COLUMN, is_filled), slots], dim=-1)
            yield (slots if is_reversed else slots.flip(2)).flatten(2)

    def _hints(self, columns: Tensor, width: Tensor) -> Tensor:
        """Draw the index hints: the symbols before the digits, such as a, b and c in `a6b7c5`.

        The hints are consecutive symbols from a random start, and rise from left to right.
        """
        first = FIRST_HINT + self._random_below(self.params.hint_symbols - width)
        return first + (columns if self.params.format == "reversed" else width - columns)

    def _with_spaces(self, slots: Tensor) -> Tensor:
        uniform = torch.rand(slots.shape[1:], generator=self.rng)
        is_spaced = (uniform < self.params.random_spaces) & slots[IS_FILLED].bool()
        is_spaced[:, -1] = False
        return torch.stack([slots, _slots(BLANK, NO_COLUMN, is_spaced)], dim=-1).flatten(2)

    def _with_digit_positions(self, batch: Batch, columns: Tensor, width: Tensor) -> Batch:
        """Give each digit a position by its column, as a problem's `inputs` would."""
        params, is_digit = self.params, columns != NO_COLUMN
        if params.position == "abacus":
            # One offset a batch, small enough to leave room for the longest sum's carry.
            positions, highest = (1 + columns) * is_digit, torch.tensor(params.train_max_digits + 1)
        else:
            is_sign = (batch.tokens == PLUS) | (batch.tokens == EQUALS)
            positions, highest = (2 + columns) * (is_digit | is_sign), width + 2
        batch = replace(batch, positions=positions, inputs={POSITIONS: positions})
        if not self.in_training:
            return batch
        below, end_share = params.max_positions, params.end_offsets
        shifted = shifted_positions(positions, highest, below, end_share, self.rng)
        return replace(batch, positions=shifted)

    def _random_below(self, limits: Tensor) -> Tensor:
        return (torch.rand(limits.shape, generator=self.rng) * limits).long()


def _slots(tokens: Tensor | int, columns: Tensor | int, is_filled: Tensor) -> Tensor:
    slots = torch.zeros(4, *is_filled.shape, dtype=torch.long)
    slots[TOKEN], slots[COLUMN], slots[IS_FILLED] = tokens, columns, is_filled
    return slots


def _sign(token: int, count: int) -> Tensor:
    return _slots(token, NO_COLUMN, torch.ones(count, 1))


def _filled(slots: Tensor) -> Tensor:
    """Remove the empty token slots from each row, and pad the rows at the end with blanks."""
    is_filled = slots[IS_FILLED].bool()
    lengths = is_filled.sum(dim=1, keepdim=True)
    is_taken = torch.arange(int(lengths.max())) < lengths
    moved = _slots(BLANK, NO_COLUMN, is_taken)
    moved[:, is_taken] = slots[:, is_filled]
    return moved[:IS_FILLED]
