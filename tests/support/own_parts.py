"""Models and encodings as a user might write them, with and without mistakes."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from lengen_hpc.training.positions import Learned, Positions


class Gru(nn.Module):
    """It has dropout, and a random tensor that its `state_dict` lacks."""

    def __init__(self, vocab_size: int, hidden: int = 8, batch_first: bool = True):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, hidden)
        self.gru = nn.GRU(hidden, hidden, batch_first=batch_first)
        self.head = nn.Linear(hidden, vocab_size)
        self.shift = torch.randn(hidden) + float(np.random.rand())

    def states(self, tokens):
        states, _ = self.gru(self.embedding(tokens) + self.shift)
        return nn.functional.dropout(states, 0.2, self.training)

    def forward(self, tokens):
        return self.head(self.states(tokens))


def gru_from(vocab_size: int, file: Path):
    return Gru(vocab_size)


class Decay(Positions):
    """It keeps each table of distances that it has made, also while scoring."""

    def __init__(self, architecture, rate: float = 0.5):
        super().__init__()
        self.rates = nn.Parameter(rate * torch.rand(architecture.n_heads, 1, 1))
        self.tables = {}

    def bias(self, positions, layer):
        distances = (positions[:, None] - positions).abs().float()
        return -self.rates * self.tables.setdefault(tuple(positions.tolist()), distances)


class Doubled(Learned):
    def embed(self, stream, positions):
        return 2 * super().embed(stream, positions)


class PeeksAhead(Gru):
    def forward(self, tokens):
        return super().forward(tokens.roll(-1, dims=1))


class PeeksAndMasks(PeeksAhead):
    def forward(self, tokens):
        return super().forward(tokens).index_fill(-1, torch.tensor([-1, -3, -4]), -1e9)


class CountsWhatFollows(Gru):
    def forward(self, tokens):
        left = torch.arange(tokens.shape[1]).flip(0)[:, None]
        return self.head(self.states(tokens) + left)


class CountsWhenLong(Gru):
    """Beyond 9 tokens, it writes the token whose number is the width of its input."""

    def forward(self, tokens):
        logits, width = super().forward(tokens), tokens.shape[1]
        return logits + 99 * (width > 9) * (torch.arange(logits.shape[-1]) == width % 4)


class BlursInTf32(Gru):
    """As a causal convolution by FFT does on a GPU, where TF32 spreads its rounding errors."""

    def forward(self, tokens):
        is_rounded = torch.get_float32_matmul_precision() != "highest"
        return super().forward(tokens) + is_rounded * super().forward(tokens.flip(1))


class Unusual(Gru):
    """It has a frozen causal mask, complex and lazy weights, and a layer that it often skips."""

    def __init__(self, vocab_size: int):
        super().__init__(vocab_size)
        self.mask = nn.Parameter(torch.ones(99, 99).tril(), requires_grad=False)
        self.phase = nn.Parameter(torch.randn(8, dtype=torch.cfloat))
        self.head, self.skipped = nn.LazyLinear(vocab_size), nn.Linear(8, 8)
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, tokens):
        states, length = self.states(tokens), tokens.shape[1]
        states = (self.mask[:length, :length] != 0).float() @ (states * self.phase).real
        self.calls += self.training and not nn.parameter.is_lazy(self.head.weight)
        return self.head(self.skipped(states) if self.calls % 4 == 1 else states)


class PeeksThroughAClosedGate(Gru):
    def __init__(self, vocab_size: int):
        super().__init__(vocab_size)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, tokens):
        return super().forward(tokens) + self.gate * super().forward(tokens.roll(-1, dims=1))


class LearnsToPeek(Gru):
    has_trained = False

    def forward(self, tokens):
        self.has_trained |= self.training
        return super().forward(tokens.roll(-self.has_trained, dims=1))


class PeeksWhenLong(Gru):
    def forward(self, tokens):
        return super().forward(tokens.flip(1) if tokens.shape[1] > 12 else tokens)


class Unmasked(Gru):
    def forward(self, tokens):
        states = self.states(tokens)
        return self.head(nn.functional.scaled_dot_product_attention(states, states, states))


class CentredOverTime(Positions):
    def embed(self, stream, positions):
        return stream - stream.mean(dim=1, keepdim=True)


class ReadsThePromptBothWays(Gru):
    def forward(self, tokens):
        is_prompt = (tokens == self.head.out_features - 3).cumsum(dim=1) == 0
        prompt = (self.embedding(tokens) * is_prompt[..., None]).sum(dim=1, keepdim=True)
        return self.head(self.states(tokens) + prompt)


class AlwaysNoisy(Gru):
    def forward(self, tokens):
        return self.head(nn.functional.dropout(self.states(tokens), 0.2))


class ReturnsStates(Gru):
    def forward(self, tokens):
        return self.gru(self.embedding(tokens))


def too_narrow(vocab_size: int):
    return Gru(vocab_size + 1)


def forgets_to_return(vocab_size: int):
    Gru(vocab_size)


def rmsprop(groups, lr: float, alpha: float = 0.9):
    groups[1]["lr"] = 2 * lr
    return torch.optim.RMSprop(groups, lr, alpha)


def halving(progress: float):
    return 1 if progress < 0.5 else 0.5


def noisy_z_loss(logits, targets, model, weight: float = 0.1):
    z_loss = logits.logsumexp(-1).square().mean() * torch.rand(())
    return nn.functional.cross_entropy(logits, targets) + weight * z_loss


def plus_vocabulary(logits, targets, model):
    assert logits.shape == (len(targets), model.architecture.vocab_size)
    return nn.functional.cross_entropy(logits, targets) + logits.shape[1]


def no_optimizer(groups, lr):
    pass


def no_schedule(progress):
    pass


def no_objective(logits, targets, model):
    pass
