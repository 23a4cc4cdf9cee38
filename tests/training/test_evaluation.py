"""The shared loop and evaluator, on a problem that no study has."""

import math

import pytest
import torch

from lengen_hpc.training.batches import Batch
from lengen_hpc.training.evaluation import Accuracy, Evaluator, Perplexity
from lengen_hpc.training.gradients import plain_gradient
from models import loss_and_gradients, random_model

TOKENS = torch.tensor([[1, 2, 3, 4], [1, 2, 0, 0], [4, 3, 2, 0]])
IS_SCORED = torch.tensor([[0, 0, 1, 1], [0, 1, 0, 0], [0, 1, 1, 0]]).bool()
RAGGED = Batch(TOKENS, TOKENS + 1, is_scored=IS_SCORED, positions=torch.arange(4))


def successors(length, samples):
    """Each token's target is the next number. Sample i counts up from i."""
    tokens = torch.arange(samples)[:, None] + torch.arange(length)
    return [Batch(tokens, tokens + 1)]


def counts_up_to(highest):
    """A model that gives the successor of a token below `highest` a probability of one half."""
    model = torch.nn.Embedding(9, 10)
    model.weight.data = math.log(9) * torch.eye(10)[1:] * (torch.arange(9) < highest)[:, None]
    model.forward = lambda tokens, start, places: model.weight[tokens]
    return model


@pytest.mark.parametrize("micro_batch_size", [None, 3])
def test_accuracy_counts_whole_samples_and_single_tokens_at_each_length(micro_batch_size):
    evaluator = Evaluator(counts_up_to(5), micro_batch_size)
    scores = {n: evaluator.score(successors(n, 4), Accuracy()) for n in (2, 4)}
    found = {n: (score.exact_match, score.token_accuracy) for n, score in scores.items()}
    assert found == {2: (1, 1), 4: (2 / 4, 13 / 16)}


def test_perplexity_is_that_of_the_mean_loss_over_positions():
    score = Evaluator(counts_up_to(2)).score(successors(4, 1), Perplexity())
    assert score.loss_by_position == pytest.approx([math.log(odds) for odds in (2, 2, 10, 10)])
    assert score.ppl == pytest.approx(20**0.5)


def test_micro_batches_group_samples_by_length_and_drop_their_padding():
    short, long = RAGGED.split(2)
    assert (short.tokens.tolist(), long.tokens.tolist()) == ([[1, 2, 0], [4, 3, 2]], [[1, 2, 3, 4]])
    assert (short.scored(short.targets).tolist(), len(short.token_positions)) == ([3, 4, 3], 3)


@pytest.mark.parametrize("micro_batch_size", [None, 1, 2])
def test_the_loss_is_the_mean_over_scored_tokens_however_the_batch_is_split(micro_batch_size):
    def by_definition(model, batch, _):
        log_probabilities = model(TOKENS).log_softmax(-1).gather(2, batch.targets[..., None])
        (loss := -log_probabilities[IS_SCORED].mean()).backward()
        return loss

    model = random_model().double()
    torch.testing.assert_close(
        loss_and_gradients(plain_gradient, model, RAGGED, micro_batch_size),
        loss_and_gradients(by_definition, model, RAGGED),
    )
