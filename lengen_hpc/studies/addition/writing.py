"""Writing sums as tokens. 576 + 61 = 637 becomes one of these:

    standard             $576+061=637$
    reversed             $675+160=736$
    with index hints     $a6b7c5+a1b6c0=a7b3c6$
    abacus               $675+16=736$
    coupling             $576+061=7360$

Every sample is first laid out in the same slots, of which it then keeps those that it fills.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lengen_hpc.studies.addition.params import (
    BLANK,
    EDGE,
    EQUALS,
    FIRST_HINT,
    PLUS,
    AdditionParams,
)
from lengen_hpc.studies.addition.sums import Sums
from lengen_hpc.training.positions import random_places
from lengen_hpc.training.stock import logits_at
from lengen_hpc.training.transformer import Transformer

NO_COLUMN = -1
# What a slot holds, along the first dimension of a tensor of slots.
TOKEN, COLUMN, IS_ANSWER, IS_FILLED = range(4)


class Batch(NamedTuple):
    """Each tensor has shape (samples, tokens). Short samples end in blanks."""

    tokens: Tensor
    columns: Tensor
    """The significance of each digit, and NO_COLUMN for any other token."""
    is_answer: Tensor
    """What the model has to write: all after `=`, but for blanks."""
    places: Tensor
    """Of the tokens that are read, which is all but the last. One row, if all samples share it."""

    @property
    def answers(self) -> Tensor:
        return self.tokens[self.is_answer]

    def logits(self, model: Transformer) -> Tensor:
        """Teacher-forced, a row for each of `answers`."""
        return logits_at(model, self.tokens[:, :-1], self.is_answer[:, 1:], self.places)

    def split(self, size: int, device: torch.device) -> Iterator["Batch"]:
        """Micro-batches of samples of like length, each cut to its longest."""
        ends = (self.is_answer * torch.arange(self.tokens.shape[1])).amax(dim=1)
        for rows in torch.split(ends.argsort(stable=True), size):
            end = int(ends[rows[-1]])
            places = self.places[rows, :end] if self.places.dim() == 2 else self.places[:end]
            parts = (each[rows, : end + 1] for each in (self.tokens, self.columns, self.is_answer))
            yield Batch(*(each.to(device) for each in (*parts, places)))


@dataclass(frozen=True)
class Writer:
    params: AdditionParams
    generator: torch.Generator
    in_training: bool
    """Only then are there random spaces, and random offsets for Abacus and coupling."""

    def write(self, sums: Sums) -> Batch:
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
        places = self._places(tokens[:, :-1], columns[:, :-1], width)
        return Batch(tokens, columns, is_answer.bool(), places)

    def _numbers(self, sums: Sums, width: Tensor) -> Iterator[Tensor]:
        params = self.params
        lengths = sums.lengths if params.position == "abacus" else sums.lengths.maximum(width)
        if params.position == "coupling":
            lengths[:, 2:] = width + 1
        own_format = {"abacus": (True, True, True), "coupling": (False, False, True)}
        are_reversed = own_format.get(params.position, (params.format == "reversed",) * 3)
        columns = torch.arange(sums.digits.shape[-1]).expand_as(sums.digits[:, 0])
        hints = self._hints(columns, width) if params.has_hints else None
        for number, is_reversed in enumerate(are_reversed):
            is_filled = columns < lengths[:, number, None]
            slots = _slots(sums.digits[:, number], columns, is_filled)
            if hints is not None:
                slots = torch.stack([_slots(hints, NO_COLUMN, is_filled), slots], dim=-1)
            yield (slots if is_reversed else slots.flip(2)).flatten(2)

    def _hints(self, columns: Tensor, width: Tensor) -> Tensor:
        """A random stretch of the alphabet, which ascends in the order of writing."""
        first = FIRST_HINT + self._below(self.params.hint_symbols - width)
        return first + (columns if self.params.format == "reversed" else width - columns)

    def _with_spaces(self, slots: Tensor) -> Tensor:
        chance = torch.rand(slots.shape[1:], generator=self.generator)
        is_spaced = (chance < self.params.random_spaces) & slots[IS_FILLED].bool()
        is_spaced[:, -1] = False
        return torch.stack([slots, _slots(BLANK, NO_COLUMN, is_spaced)], dim=-1).flatten(2)

    def _places(self, tokens: Tensor, columns: Tensor, width: Tensor) -> Tensor:
        params, is_digit = self.params, columns != NO_COLUMN
        if params.position == "abacus":
            # One offset a batch, as large as leaves room for the longest sum's carry.
            offsets = torch.tensor(params.max_positions - params.train_max_digits - 1)
            return (1 + columns + self._offset(offsets)) * is_digit
        if params.position == "coupling":
            start = 1 + self._offset(params.max_positions - width - 2)
            return (start + 1 + columns) * (is_digit | (tokens == PLUS) | (tokens == EQUALS))
        if params.has_random_places:
            return random_places(tokens.shape[1], params.max_positions, self.generator)
        return torch.arange(tokens.shape[1])

    def _offset(self, limits: Tensor) -> Tensor:
        return self._below(limits) if self.in_training else torch.zeros_like(limits)

    def _below(self, limits: Tensor) -> Tensor:
        return (torch.rand(limits.shape, generator=self.generator) * limits).long()


def _slots(tokens: Tensor | int, columns: Tensor | int, is_filled: Tensor) -> Tensor:
    slots = torch.zeros(4, *is_filled.shape, dtype=torch.long)
    slots[TOKEN], slots[COLUMN], slots[IS_FILLED] = tokens, columns, is_filled
    return slots


def _sign(token: int, count: int) -> Tensor:
    return _slots(token, NO_COLUMN, torch.ones(count, 1))


def _filled(slots: Tensor) -> Tensor:
    """The filled slots, moved up to the start of each row."""
    is_filled = slots[IS_FILLED].bool()
    lengths = is_filled.sum(dim=1, keepdim=True)
    is_taken = torch.arange(int(lengths.max())) < lengths
    moved = _slots(BLANK, NO_COLUMN, is_taken)
    moved[:, is_taken] = slots[:, is_filled]
    return moved[:IS_FILLED]
