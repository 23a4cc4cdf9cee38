"""Scoring a model at every training and test length."""

from statistics import fmean
from typing import NamedTuple

import torch

from lengen_hpc.studies.sorting.data import Sampler
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.training.positions import SAMPLES_PER_DRAW
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer

SAMPLES_AT_ONCE = 500


class Score(NamedTuple):
    exact_match: float
    """Teacher-forced, which for a whole answer equals greedy decoding's."""
    token_accuracy: float


def evaluate(model: Transformer | None, params: SortingParams) -> dict[int, Score]:
    """Scores by length. None stands for a model that has diverged, and scores 0."""
    if model is None:
        return dict.fromkeys(params.scored_lengths, Score(0.0, 0.0))
    return {k: _score(model, params, k) for k in params.scored_lengths}


def summarize(scores: dict[int, Score], params: SortingParams) -> dict[str, float]:
    metrics = {}
    for label, lengths in (("gen", params.test_lengths), ("in_dist", params.train_lengths)):
        metrics[f"{label}_em"] = fmean(scores[k].exact_match for k in lengths)
        metrics[f"{label}_token_acc"] = fmean(scores[k].token_accuracy for k in lengths)
    return metrics


@torch.inference_mode()
def _score(model: Transformer, params: SortingParams, length: int) -> Score:
    # A fresh stream a length, on the CPU: a length's samples depend on the seed alone, and not on
    # the step, the device, or which other lengths are scored.
    generator = stream(params.seed, f"evaluation at {length}")
    sampler = Sampler.of(params, generator)
    device = next(model.parameters()).device
    exact = correct = 0
    at_once = SAMPLES_PER_DRAW if params.has_random_places else SAMPLES_AT_ONCE
    for done in range(0, params.eval_samples, at_once):
        count = min(at_once, params.eval_samples - done)
        batch = sampler.draw(count, length).to(device)
        for part in batch.split(params.micro_batch_size):
            is_correct = part.logits(model).argmax(dim=-1) == part.answers
            exact += int(is_correct.all(dim=1).sum())
            correct += int(is_correct.sum())
    return Score(exact / params.eval_samples, correct / (params.eval_samples * length))
