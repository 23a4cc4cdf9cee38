"""Scoring a model at every length, on sums that are the same for every run."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from statistics import fmean
from typing import NamedTuple

import torch

from lengen_hpc.studies.addition.params import THRESHOLD, AdditionParams
from lengen_hpc.studies.addition.sums import Sums, draw_sums
from lengen_hpc.studies.addition.writing import NO_COLUMN, Writer
from lengen_hpc.training.positions import SAMPLES_PER_DRAW
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer

SAMPLES_AT_ONCE = 32


class Score(NamedTuple):
    exact_match: float
    """Teacher-forced, which for a whole answer equals greedy decoding's."""
    digit_errors: list[float]
    """The share of samples that get each digit wrong, given the true tokens before it."""


@torch.inference_mode()
def score(model: Transformer | None, params: AdditionParams, length: int, samples: int) -> Score:
    """None stands for a model that has diverged, and gets nothing right."""
    if model is None:
        return Score(0.0, [1.0] * length)
    writer = Writer(params, stream(0, f"writing of {length} digits"), in_training=False)
    device = next(model.parameters()).device
    exact, errors = 0, torch.zeros(length + 1, dtype=torch.long)
    at_once = SAMPLES_PER_DRAW if params.has_random_places else SAMPLES_AT_ONCE
    for sums in _test_sums(length, samples, at_once):
        for part in writer.write(sums).split(params.micro_batch_size or at_once, device):
            is_wrong = torch.zeros_like(part.is_answer)
            is_wrong[part.is_answer] = part.logits(model).argmax(dim=-1) != part.answers
            exact += int((~is_wrong.any(dim=1)).sum())
            columns = part.columns[is_wrong & (part.columns != NO_COLUMN)]
            errors += columns.cpu().bincount(minlength=length + 1)
    # Not every sum has a carry on top, so that column has no comparable share.
    return Score(exact / samples, [wrong / samples for wrong in errors[:length].tolist()])


def _test_sums(length: int, samples: int, at_once: int) -> Iterator[Sums]:
    """The same sums, however many of them are taken `at_once`."""
    generator, lengths = stream(0, f"sums of {length} digits"), range(length, length + 1)
    drawn = [
        draw_sums(min(SAMPLES_AT_ONCE, samples - done), lengths, generator, equal=True)
        for done in range(0, samples, SAMPLES_AT_ONCE)
    ]
    return map(Sums, *(torch.split(torch.cat(each), at_once) for each in zip(*drawn, strict=True)))


def reach(exact_match: Mapping[int, float]) -> int:
    """The longest length up to which every length passes; 0 if the shortest fails."""
    return max(takewhile(lambda n: exact_match[n] >= THRESHOLD, sorted(exact_match)), default=0)


def summarize(exact_match: Mapping[int, float], params: AdditionParams) -> dict[str, float | None]:
    seen = [share for length, share in exact_match.items() if length <= params.train_max_digits]
    longer = [share for length, share in exact_match.items() if length > params.train_max_digits]
    return {
        "reach": reach(exact_match),
        "gen_em": fmean(longer) if longer else None,
        "in_dist_em": fmean(seen),
    }
