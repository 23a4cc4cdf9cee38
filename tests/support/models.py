"""Small models for comparing two ways to a gradient. This needs only torch."""

import torch

from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer

SMALL = {"vocab_size": 10, "n_embd": 8, "n_heads": 1, "n_layers": 2}


def random_model(noise=0.3, **changes):
    """With noise on every weight, as a new model's zero biases and unit gains would hide slips."""
    architecture = Architecture(**SMALL | changes)
    model = Transformer(architecture, generator := stream(0, "weights"))
    with torch.no_grad():
        for weights in model.parameters():
            weights += noise * torch.randn(weights.shape, generator=generator)
    return model


def loss_and_gradients(add_gradient, model, batch, micro_batch_size=None):
    model.zero_grad()
    loss = add_gradient(model, batch, micro_batch_size)
    return {"loss": loss} | {name: weights.grad for name, weights in model.named_parameters()}


def scattered_batch(seed, samples=11, longest=14):
    """As a user's problem may give: any tokens are scored, and at least one of each sample."""
    rng = stream(seed, "test")
    tokens, targets = torch.randint(10, (2, samples, longest), generator=rng)
    last = torch.randint(longest, (samples, 1), generator=rng)
    is_scored = (torch.rand(samples, longest, generator=rng) < 0.4) & (torch.arange(longest) < last)
    return Batch(tokens, targets, is_scored=is_scored.scatter(1, last, True))
