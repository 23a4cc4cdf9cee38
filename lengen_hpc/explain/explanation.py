"""The measurements that `lengen explain` makes on one model, as plain data.

The samples of the examined length are split in two. The *picking* samples choose each remedy's
best setting. The *fresh* samples then test that setting, so that the choice cannot bias the test.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Mistake(NamedTuple):
    """A sample that the model gets wrong: the input, the right answer and the model's output."""

    given: list[str]
    expected: list[str]
    written: list[str]
    """The model's greedy output. It is as long as `expected`, or ends at EOS if it is judged."""


class Attended(NamedTuple):
    """The attention weights of one head at one input length, and their entropy."""

    weights: NDArray[np.float32]
    """The attention weights on one sample, in the shape (queries, keys)."""
    entropy: float
    """The entropy of the weights in nats, averaged over samples and their scored tokens."""
    uniform_entropy: float
    """The entropy that the head would have with equal weights on all the keys that it can see."""


class Head(NamedTuple):
    layer: int
    head: int
    trained: Attended
    examined: Attended


class Remedy(NamedTuple):
    """The results of a change to the model that needs no training, such as a sharper softmax."""

    name: str
    setting: str
    """The setting that scored best on the picking samples."""
    picking_scores: dict[str, float]
    """The exact match of each setting that was tried."""
    score: float
    """The exact match on the fresh samples."""
    mended: int
    """How many fresh samples the remedy turned from wrong to right."""
    broken: int
    """How many fresh samples the remedy turned from right to wrong."""
    trained_score: float
    """The exact match at the training length."""


@dataclass(frozen=True, kw_only=True)
class Explanation:
    scores: dict[int, float]
    """The task's exact match by length. If no length fails, longer lengths are added."""
    trained_lengths: Sequence[range]
    trained_length: int
    length: int
    """The length that is examined."""
    samples: int
    """The number of fresh samples. There are about as many picking samples."""
    picking_score: float
    """The unchanged model's exact match on the picking samples."""
    score: float
    """The unchanged model's exact match on the fresh samples."""
    trained_score: float
    """The unchanged model's exact match at the training length."""
    answer_tokens: int
    """The number of tokens in the longest answer at the examined length."""
    trained_answer_tokens: int
    """The number of tokens in the longest answer at the training length."""
    is_judged: bool
    """Whether a sample can have several right answers, and not only the reference answer."""
    first_errors: Sequence[int]
    """For each wrong fresh sample, the first wrong token of its answer, counted from 1."""
    mistakes: Sequence[Mistake]
    heads: Sequence[Head]
    remedies: Sequence[Remedy]
