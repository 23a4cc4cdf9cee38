"""The decoder-only transformer, written plainly: this file is the model's definition."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.architecture import INIT_STD, MLP_EXPANSION, Architecture
from lengen_hpc.training.positions import ENCODINGS


class Geometry(NamedTuple):
    """What a position encoding does to one attention."""

    rotate: Callable[[Tensor], Tensor] = lambda vectors: vectors
    bias: Tensor | None = None


NO_POSITIONS = Geometry()


def _norm(architecture: Architecture) -> nn.Module:
    return nn.LayerNorm(architecture.n_embd) if architecture.use_layernorm else nn.Identity()


class Attention(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.n_heads = architecture.n_heads
        self.norm = _norm(architecture)
        self.qkv = nn.Linear(architecture.n_embd, 3 * architecture.n_embd)
        self.output = nn.Linear(architecture.n_embd, architecture.n_embd)

    def forward(self, stream: Tensor, geometry: Geometry) -> Tensor:
        query, key, value = (
            part.unflatten(-1, (self.n_heads, -1)).transpose(1, 2)
            for part in self.qkv(self.norm(stream)).chunk(3, dim=-1)
        )
        query, key, mask = geometry.rotate(query), geometry.rotate(key), None
        if geometry.bias is not None:
            future = torch.full_like(geometry.bias, -math.inf).triu(1)
            mask = (geometry.bias + future).to(query.dtype)
        mixed = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=mask, is_causal=mask is None
        )
        update: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return update


class Mlp(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.norm = _norm(architecture)
        self.hidden = nn.Linear(architecture.n_embd, MLP_EXPANSION * architecture.n_embd)
        self.output = nn.Linear(MLP_EXPANSION * architecture.n_embd, architecture.n_embd)

    def forward(self, stream: Tensor) -> Tensor:
        hidden = functional.gelu(self.hidden(self.norm(stream)), approximate="tanh")
        update: Tensor = self.output(hidden)
        return update


class Block(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.attention = Attention(architecture)
        self.mlp = Mlp(architecture) if architecture.use_mlp else None

    def forward(self, stream: Tensor, geometry: Geometry = NO_POSITIONS) -> Tensor:
        attended: Tensor = stream + self.attention(stream, geometry)
        return attended if self.mlp is None else attended + self.mlp(attended)


class Transformer(nn.Module):
    """Pre-norm blocks between a token embedding and an output head that is tied to it."""

    def __init__(
        self, architecture: Architecture, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.tokens = nn.Embedding(architecture.vocab_size, architecture.n_embd)
        self.blocks = nn.ModuleList(Block(architecture) for _ in range(architecture.n_layers))
        self.norm = _norm(architecture)
        self._initialize(generator)
        # Last, so that the other weights start the same whatever the encoding.
        self.positions = ENCODINGS[architecture.position](architecture, generator)

    def _initialize(self, generator: torch.Generator | None) -> None:
        for name, module in self.named_modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                std = INIT_STD
                if name.endswith("attention.output"):
                    std /= math.sqrt(2 * self.architecture.n_layers)
                nn.init.normal_(module.weight, std=std, generator=generator)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def forward(self, tokens: Tensor, start: int = 0, places: Tensor | None = None) -> Tensor:
        """Next-token logits from index `start` on. The tokens stand at `places`, else 0, 1, 2..."""
        if places is None:
            places = torch.arange(tokens.shape[1], device=tokens.device)
        stream = self.positions.embed(self.tokens(tokens), places)
        rotate = partial(self.positions.rotate, places=places)
        for layer, block in enumerate(self.blocks):
            stream = block(stream, Geometry(rotate, self.positions.bias(places, layer)))
        return functional.linear(self.norm(stream[:, start:]), self.tokens.weight)
