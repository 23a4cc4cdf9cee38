"""Models and encodings as a user might write them, with and without mistakes."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from lengen_hpc.training.positions import Forgetting, Learned, Positions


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


class Salience(Positions):
    def __init__(self, architecture):
        super().__init__()
        self.salience = nn.Linear(architecture.n_embd, architecture.n_heads, bias=False)

    def rescore(self, scores, queries, inputs, layer):
        return scores + self.salience(inputs).mT[:, :, None]


class GatedAgain(Forgetting):
    """It extends a built-in `rescore`, and reads the whole inputs."""

    def __init__(self, architecture):
        super().__init__(architecture, None)
        self.direction = nn.Parameter(torch.randn(architecture.n_embd))

    def rescore(self, scores, queries, inputs, layer):
        forgotten = super().rescore(scores, queries, inputs, layer)
        return forgotten + (inputs @ self.direction)[:, None, None]


class LearnedTurns(Positions):
    def __init__(self, architecture):
        super().__init__()
        shape = architecture.n_heads, 1, architecture.n_embd // architecture.n_heads
        self.rates = nn.Parameter(torch.rand(shape))

    def rotate(self, vectors, positions):
        return vectors * (positions[:, None] * self.rates).cos()


class SmoothedTokens(Positions):
    """It adds to each embedding a share of all the earlier ones."""

    def __init__(self, architecture):
        super().__init__()
        self.share = nn.Parameter(torch.rand(()))

    def embed(self, stream, positions):
        return stream + self.share * stream.cumsum(dim=1)


class TurnsByIndex(Positions):
    """It ignores `positions`, and numbers the tokens of its input itself."""

    def rotate(self, vectors, positions):
        return vectors * torch.arange(vectors.shape[2]).cos()[:, None]


class TurnsByWidthWhenLong(Positions):
    def rotate(self, vectors, positions):
        return vectors * (positions[:, None] / max(1, vectors.shape[2] - 9)).cos()


class TurnsByWidestSoFar(Positions):
    """As dynamic RoPE scaling does, it slows its rotation for good once it has had a wide input."""

    widest = 20

    def rotate(self, vectors, positions):
        self.widest = max(self.widest, vectors.shape[2])
        return vectors * (20 * positions[:, None] / self.widest).cos()


class NeedsSquareScores(Positions):
    def rescore(self, scores, queries, inputs, layer):
        return scores + torch.eye(scores.shape[-1]).expand_as(scores)


class WithBatchNorm(Gru):
    def __init__(self, vocab_size: int):
        super().__init__(vocab_size)
        self.norm = nn.BatchNorm1d(8, track_running_stats=False)

    def forward(self, tokens):
        states = self.states(tokens)
        return self.head(self.norm(states.mT).mT if self.training else states)


class CountsItsSteps(Gru):
    """Its count changes nothing yet, so only its state shows a second pass."""

    steps = 0

    def forward(self, tokens):
        self.steps += self.training
        return super().forward(tokens) * (1 + (self.steps > 1000))


class WithAuxiliaryLoss(Gru):
    def forward(self, tokens):
        states = self.states(tokens)
        self.auxiliary_loss = states.square().mean()
        return self.head(states)


def with_auxiliary_loss(logits, targets, model):
    return nn.functional.cross_entropy(logits, targets) + model.auxiliary_loss


class Encoder(nn.Module):
    """Torch's own transformer layer, with its dropout."""

    def __init__(self, vocab_size: int, dropout: float = 0.1):
        super().__init__()
        self.tokens, self.head = nn.Embedding(vocab_size, 64), nn.Linear(64, vocab_size)
        self.layer = nn.TransformerEncoderLayer(64, 4, 64, dropout, batch_first=True)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        return self.head(self.layer(self.tokens(tokens), mask, is_causal=True))


class DropsAttention(Gru):
    def forward(self, tokens):
        states, dropout = self.states(tokens), 0.1 * self.training
        attend = nn.functional.scaled_dot_product_attention
        return self.head(attend(states, states, states, None, dropout, is_causal=True))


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
