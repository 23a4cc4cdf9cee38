"""Models and encodings with buffers, ties, arguments for tests and memories."""

from typing import Annotated

import torch
from torch import nn

from lengen_hpc.sweep.params import Role
from lengen_hpc.training.positions import Positions


def rotated(vectors, angles):
    (x, y), cos, sin = vectors.chunk(2, dim=-1), angles.cos(), angles.sin()
    return torch.cat([x * cos - y * sin, x * sin + y * cos], dim=-1)


class Rotary(Positions):
    def __init__(
        self,
        base: float = 100,
        stretch: Annotated[float, Role.EVALUATION] = 1,
        learns: bool = False,
    ):
        super().__init__()
        rates = base ** -(torch.arange(4) / 4) / stretch
        if learns:
            self.rates = nn.Parameter(rates)
        else:
            self.register_buffer("rates", rates)
        self.register_buffer("phases", torch.rand(4))

    def rotate(self, vectors, positions):
        return rotated(vectors, positions[:, None] * self.rates + self.phases)


class Longest:
    value = 8


class Dynamic(Positions):
    """It squeezes the positions by the longest input so far."""

    def __init__(self):
        super().__init__()
        self.longest = Longest()
        self.register_buffer("calls", torch.zeros(()))

    def rotate(self, vectors, positions):
        self.longest.value = max(self.longest.value, len(positions))
        self.calls += 1
        rates = 0.5 ** torch.arange(4) * 8 / self.longest.value
        return rotated(vectors, positions[:, None] * rates)


class GloballyDynamic(Dynamic):
    def __init__(self):
        super().__init__()
        self.longest = type("Shared", (), {"value": 8})


class Normed(nn.Module):
    """A bigram model, which may tie its two tables and may scale its logits in tests."""

    def __init__(
        self, vocab_size: int, ties: bool = False, sign: Annotated[int, Role.EVALUATION] = 1
    ):
        super().__init__()
        self.embedding, self.head = nn.Embedding(vocab_size, 8), nn.Linear(8, vocab_size)
        self.norm, self.sign = nn.BatchNorm1d(8), sign
        self.register_buffer("scale", torch.tensor(2.0))
        if ties:
            self.head.weight = self.embedding.weight

    def forward(self, tokens):
        states = self.norm(self.embedding(tokens).mT).mT
        return self.sign * self.scale * self.head(states)


def needs_a_sign(vocab_size: int, sign: Annotated[int, Role.EVALUATION]):
    return Normed(vocab_size, sign=sign)
