"""DeltaNet (Yang et al., arXiv 2406.06484), with the negative eigenvalues of arXiv 2411.12537."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.attention import by_head
from lengen_hpc.training.precision import without_autocast

CHUNK = 32
CONVOLUTION_WIDTH = 4
MLP_RATIO = 4


def delta_rule(query: Tensor, key: Tensor, value: Tensor, beta: Tensor) -> Tensor:
    """Run DeltaNet's recurrence over a sequence, and return the output of each token.

    A token with query q, key k and value v updates the state matrix S to S + u k^T, where
    u = beta (v - S k). Its output is S q. The tokens are processed in chunks: solving one
    triangular system gives all the u of a chunk, instead of a loop over its tokens.
    """
    size = math.ceil(key.shape[2] / math.ceil(key.shape[2] / CHUNK))
    splits = (torch.split(tensor, size, dim=2) for tensor in (query, key, value, beta))
    chunks = list(zip(*splits, strict=True))
    state, outputs = None, []  # None stands for a state of zeros, and saves three products.
    for chunk in chunks:
        q, k, v, b = (part.contiguous() for part in chunk)
        error = v if state is None else v - k @ state
        u = torch.linalg.solve_triangular(
            (b * k) @ k.mT, b * error, upper=False, unitriangular=True
        )
        within_chunk = (q @ k.mT).tril() @ u
        outputs.append(within_chunk if state is None else within_chunk + q @ state)
        if len(outputs) < len(chunks):
            state = k.mT @ u if state is None else state + k.mT @ u
    return torch.cat(outputs, dim=2)


def _unit_length(vectors: Tensor) -> Tensor:
    """Compute `functional.normalize` along the last dimension, several times as fast."""
    return vectors * (vectors * vectors).sum(dim=-1, keepdim=True).clamp(min=1e-24).rsqrt()


class DeltaBlock(nn.Module):
    def __init__(self, width: int, heads: int, negative_eigenvalues: bool) -> None:
        super().__init__()
        # A state's eigenvalue along k is 1 - beta.
        self.heads, self.highest_beta = heads, 2 if negative_eigenvalues else 1
        self.norm, self.head_norm = nn.RMSNorm(width), nn.RMSNorm(width // heads, eps=1e-5)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.convolution = nn.Conv1d(
            3 * width, 3 * width, CONVOLUTION_WIDTH, groups=3 * width, bias=False
        )
        self.beta = nn.Linear(width, heads, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        hidden = MLP_RATIO * width
        self.mlp = nn.Sequential(
            nn.RMSNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        )

    def forward(self, stream: Tensor) -> Tensor:
        normed = self.norm(stream)
        features = functional.silu(self._convolved(self.qkv(normed))).to(stream.dtype)
        query, key, value = (by_head(part, self.heads) for part in features.chunk(3, dim=-1))
        gate = by_head(self.beta(normed), self.heads).to(stream.dtype)
        # In bf16, an eigenvalue near -1 would drift over a long sequence.
        with without_autocast(stream.device):
            query, key = _unit_length(query), _unit_length(key)
            mixed = self.head_norm(
                delta_rule(query, key, value, self.highest_beta * gate.sigmoid())
            )
        stream = stream + self.output(mixed.transpose(1, 2).flatten(2))
        updated: Tensor = stream + self.mlp(stream)
        return updated

    def _convolved(self, features: Tensor) -> Tensor:
        """Apply the causal convolution. As an image of one row, the features need no reordering."""
        image = functional.pad(features, (0, 0, CONVOLUTION_WIDTH - 1, 0))[:, None]
        weight = self.convolution.weight[:, :, None]
        convolved = functional.conv2d(image.movedim(3, 1), weight, groups=len(weight))
        return convolved.movedim(1, 3).squeeze(1)


class DeltaNet(nn.Sequential):
    """A DeltaNet language model: a token embedding, pre-norm DeltaNet blocks and a linear head."""

    def __init__(
        self, vocab_size: int, width: int, layers: int, heads: int, negative_eigenvalues: bool
    ) -> None:
        super().__init__(
            nn.Embedding(vocab_size, width),
            *(DeltaBlock(width, heads, negative_eigenvalues) for _ in range(layers)),
            nn.RMSNorm(width),
            nn.Linear(width, vocab_size),
        )
