"""Which tokens of an answer a model gets wrong, and what it writes instead."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from lengen_hpc.explain.explanation import Mistake
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.evaluation import Evaluator
from lengen_hpc.training.generation import Decoder, prefixes_of

# Shown in a sample's input in place of each token that the model has to write.
SCORED = "_"


def scored_mask(batch: Batch) -> Tensor:
    """Return a mask in the shape of `batch.tokens` that is True where a prediction is scored."""
    if batch.is_scored is not None:
        return batch.is_scored
    width = batch.tokens.shape[1]
    return (torch.arange(width) >= width - batch.targets.shape[1]).expand_as(batch.tokens)


def first_errors(model: nn.Module, batches: Sequence[Batch]) -> Tensor:
    return torch.cat(list(map(Evaluator(model, fast=True).first_errors, batches)))


def single_samples(batches: Sequence[Batch]) -> Iterator[Batch]:
    """Yield every sample of the batches in order, as an unpadded batch of size 1."""
    for batch in batches:
        for row, end in enumerate(batch.lengths().tolist()):
            yield batch.select(slice(row, row + 1), end)


def mistake(model: nn.Module, sample: Batch, names: Sequence[str]) -> Mistake:
    """Decode one sample greedily, and return its input, its right answer and the model's output."""
    columns = scored_mask(sample)[0].nonzero()[:, 0].tolist()
    expected, given = sample.scored(sample.targets).flatten().tolist(), sample.tokens[0].tolist()
    if judge := sample.judge:
        output = Decoder(model).answer(sample, judge)
        parts = given[: columns[0] + 1], expected, output[0].tolist()
        return Mistake(*([names[token] for token in part] for part in parts))
    # In most problems the model's output is its next input. In the others, every input is given.
    is_fed_back = all(
        given[column + 1] == target for column, target in zip(columns[:-1], expected, strict=False)
    )
    tokens, written = list(given), []
    for column in columns:
        written += Decoder(model).generate_one(
            tokens[: column + 1], 1, prefixes_of(sample.positions), inputs=sample.inputs
        )
        if is_fed_back and column + 1 < len(given):
            tokens[column + 1] = written[-1]
    shown = [names[token] for token in given]
    if is_fed_back:
        for column in columns[:-1]:
            shown[column + 1] = SCORED
    while shown[-1] == SCORED and len(shown) > columns[0] + 1:
        shown.pop()
    return Mistake(shown, [names[token] for token in expected], [names[token] for token in written])
