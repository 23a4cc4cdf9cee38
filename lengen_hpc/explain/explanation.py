"""What `lengen explain` has measured of one model. It is plain data, which a page then shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Mistake(NamedTuple):
    """A sample that the model gets wrong, as words."""

    given: list[str]
    expected: list[str]
    written: list[str]
    """What it writes greedily: as many tokens as are expected, or up to EOS if it is judged."""


class Attended(NamedTuple):
    """One head's attention at one length."""

    weights: NDArray[np.float32]
    """Of one sample, in the shape (queries, keys)."""
    entropy: float
    """In nats, as the mean over samples and their scored tokens."""
    uniform_entropy: float
    """What that would be if it weighed alike all the keys that it can see."""


class Head(NamedTuple):
    layer: int
    head: int
    trained: Attended
    examined: Attended


class Remedy(NamedTuple):
    """A change that needs no training, at the setting that did best on the picking samples."""

    name: str
    setting: str
    picking_scores: dict[str, float]
    """The exact match of each setting that was tried."""
    score: float
    """The exact match on the fresh samples."""
    mended: int
    broken: int
    """Of those, how many went from wrong to right, and from right to wrong."""
    trained_score: float
    """The exact match at the training length."""


@dataclass(frozen=True, kw_only=True)
class Explanation:
    scores: dict[int, float]
    """The exact match by length: the task's own, and at longer ones if none of those fails."""
    trained_lengths: Sequence[range]
    trained_length: int
    length: int
    """The length that is examined."""
    samples: int
    """How many fresh samples there are. About as many others pick the remedies."""
    picking_score: float
    score: float
    trained_score: float
    """The unchanged model's exact match, on the samples that `Remedy` has these for."""
    answer_tokens: int
    trained_answer_tokens: int
    """The longest answers among the samples of the two lengths."""
    is_judged: bool
    """Whether other answers than the given one can be right, so that an error only departs."""
    first_errors: Sequence[int]
    """For each wrong fresh sample, the first wrong token of its answer, counted from 1."""
    mistakes: Sequence[Mistake]
    heads: Sequence[Head]
    remedies: Sequence[Remedy]
