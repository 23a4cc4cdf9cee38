"""Array operations that the built-in problems share. A row is one example."""

import numpy as np
from numpy.random import Generator

from lengen_hpc.problems.inputs import POSITIONS
from lengen_hpc.problems.sequences import ABSENT, Bools, Ints, within


def uniform(symbols: int, lengths: Ints, rng: Generator) -> Ints:
    """Draw a row of uniform random integers below `symbols` for each length, padded with ABSENT."""
    is_filled = within(lengths)
    return np.where(is_filled, rng.integers(symbols, size=is_filled.shape), ABSENT)


def distinct(symbols: int, lengths: Ints, rng: Generator) -> Ints:
    """Draw a row of distinct integers below `symbols` for each length, padded with ABSENT."""
    # A Lehmer code: each entry is an index into the symbols that earlier entries have not taken.
    rows = rng.integers(symbols - np.arange(lengths.max()), size=(len(lengths), lengths.max()))
    for column in reversed(range(rows.shape[1])):
        later = rows[:, column + 1 :]
        later += later >= rows[:, column, None]
    return np.where(within(lengths), rows, ABSENT)


def shuffled_bits(lengths: Ints, rng: Generator) -> Ints:
    """Draw a row of bits for each length. The number of ones in a row is uniformly distributed.

    If the bits were independent, nearly every long row would have about 50 % ones.
    """
    is_filled, ones = within(lengths), rng.integers(lengths + 1)
    order = np.where(is_filled, rng.random(is_filled.shape), np.inf).argsort(axis=1)
    return np.where(is_filled, order < ones[:, None], ABSENT)


def counts(rows: Ints, symbols: int) -> Ints:
    """Count how often each symbol occurs in each row. The result has the shape (rows, symbols)."""
    cells = (rows + symbols * np.arange(len(rows))[:, None])[rows != ABSENT]
    return np.bincount(cells, minlength=len(rows) * symbols).reshape(-1, symbols)


def total(rows: Ints) -> Ints:
    """Return the sum of each row's tokens, as a column."""
    return np.asarray(rows.sum(axis=1, where=rows != ABSENT, keepdims=True))


def latest(values: Ints, is_set: Bools) -> Ints:
    """Forward-fill each row: replace each value by the most recent one where `is_set` is true.

    Before the first true entry of `is_set`, the row's first value is used.
    """
    columns = np.maximum.accumulate(np.where(is_set, np.arange(values.shape[1]), 0), axis=1)
    return np.take_along_axis(values, columns, axis=1)


def in_step_with_prompt(length: int) -> dict[str, list[int]]:
    """Return coupled positions, in which token t of the answer has the position of prompt token t.

    SEP comes one position before both. BOS has the position 0, which means "none".
    """
    positions = range(2, length + 2)
    return {POSITIONS: [0, *positions, 1, *positions]}
