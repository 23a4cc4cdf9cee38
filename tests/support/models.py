"""Small models for comparing two ways to a gradient. This needs only torch."""

import torch

from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.encodings import RELATIVE_ENCODINGS
from lengen_hpc.training.positions import ENCODINGS
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer

SMALL = {"vocab_size": 10, "n_embd": 8, "n_heads": 1, "n_layers": 2}
TAKING_POSITIONS = [
    *(("coupled", levels) for levels in (1, 2)),
    *((name, 1) for name in (*RELATIVE_ENCODINGS, "learned", "sinusoidal")),
]


def random_model(noise=0.3, **changes):
    """With noise on every weight, as a new model's zero biases and unit gains would hide slips."""
    architecture = Architecture(**SMALL | changes)
    model = Transformer(architecture, generator := stream(0, "weights"))
    with torch.no_grad():
        for weights in model.parameters():
            weights += noise * torch.randn(weights.shape, generator=generator)
    return model


def model_taking_positions(encoding, levels, **changes):
    """`coupled`, or a subclass of another built-in encoding that takes a problem's positions."""
    sizes = {"n_heads": 2, "learned_positions": 20, "position_levels": levels, "fire_threshold": 4}
    model = random_model(position=encoding, **sizes, **changes)
    if encoding != "coupled":
        model.positions.__class__ = type(
            "Taking", (ENCODINGS[encoding],), {"takes_positions": True}
        )
    return model


def own_positions(samples, tokens, levels):
    return torch.randint(20, (samples, tokens, levels), generator=stream(0, "own")).squeeze(-1)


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
