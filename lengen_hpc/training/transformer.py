"""The decoder-only transformer, written plainly: with `attention.py`, the model's definition."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.errors import InputError
from lengen_hpc.training.architecture import INIT_STD, Architecture, QkNorm
from lengen_hpc.training.attention import (
    Cache,
    LogScaling,
    attention_by_scores,
    by_head,
    causal_scores,
    softmax_attention,
    stick_breaking_attention,
)
from lengen_hpc.training.positions import ENCODINGS
from lengen_hpc.training.precision import without_autocast


class Geometry(NamedTuple):
    """A position encoding's part in one attention layer."""

    rotate: Callable[[Tensor], Tensor] = lambda vectors: vectors
    bias: Tensor | None = None
    rescore: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
    cache: Cache | None = None
    """Has the tokens before those that the layer gets."""


NO_POSITIONS = Geometry()


def _norm_of_kind(kind: QkNorm, width: int) -> nn.Module:
    if kind == "none":
        return nn.Identity()
    return nn.RMSNorm(width, eps=1e-6) if kind == "rmsnorm" else nn.LayerNorm(width)


def _norm(architecture: Architecture) -> nn.Module:
    usual: QkNorm = "rmsnorm" if architecture.block == "geglu" else "layernorm"
    kind = architecture.options.norm_type or usual
    return _norm_of_kind(kind if architecture.use_layernorm else "none", architecture.n_embd)


def _norm_after(architecture: Architecture) -> nn.Module:
    return _norm(architecture) if architecture.block == "geglu" else nn.Identity()


class Attention(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.n_heads = architecture.n_heads
        self.norm = _norm(architecture)
        self.qkv = nn.Linear(architecture.n_embd, 3 * architecture.n_embd)
        self.output = nn.Linear(architecture.n_embd, architecture.n_embd)
        self.norm_after = _norm_after(architecture)
        self._options = options = architecture.options
        self._is_stick_breaking = architecture.position == "stick_breaking"
        if options.qk_norm != "none":
            self.q_norm = _norm_of_kind(options.qk_norm, architecture.n_embd // self.n_heads)
            self.k_norm = _norm_of_kind(options.qk_norm, architecture.n_embd // self.n_heads)
        if options.attention_scaling != "none":
            self.scaling = LogScaling(architecture)
        if options.attention_gate != "none":
            gates = self.n_heads if options.attention_gate == "head" else architecture.n_embd
            self.gate = nn.Linear(architecture.n_embd, gates)

    def forward(self, stream: Tensor, geometry: Geometry) -> Tensor:
        options, normed = self._options, self.norm(stream)
        query, key, value = (by_head(part, self.n_heads) for part in self.qkv(normed).chunk(3, -1))
        if options.qk_norm != "none":
            query, key = self.q_norm(query), self.k_norm(key)
        query, key = geometry.rotate(query), geometry.rotate(key)
        inputs = normed
        if geometry.cache and geometry.rescore:
            key, value, inputs = geometry.cache.extended(key, value, inputs)
        elif geometry.cache:
            key, value = geometry.cache.extended(key, value)
        if options.attention_scaling != "none":
            keys_seen = torch.arange(1, key.shape[2] + 1, device=key.device)
            query = self.scaling(query, keys_seen[-query.shape[2] :])
        dropout = options.dropout * self.training
        if self._is_stick_breaking:
            mixed = stick_breaking_attention(query, key, value, dropout)
        elif geometry.rescore or query.shape != key.shape:  # For one query, fusing is slower.
            scores = causal_scores(query, key, geometry.bias)
            scores = geometry.rescore(scores, query, inputs) if geometry.rescore else scores
            mixed = attention_by_scores(scores, value, dropout)
        else:
            mixed = softmax_attention(query, key, value, geometry.bias, dropout)
        if options.attention_gate != "none":
            mixed = mixed * by_head(self.gate(normed), self.n_heads).sigmoid()
        update = self.norm_after(self.output(mixed.transpose(1, 2).flatten(2)))
        return functional.dropout(update, dropout)


class Mlp(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        shape = (architecture.n_embd, architecture.mlp_width)
        self.norm = _norm(architecture)
        self.hidden = nn.Linear(*shape)
        self.gate = nn.Linear(*shape) if architecture.block == "geglu" else None
        self.output = nn.Linear(architecture.mlp_width, architecture.n_embd)
        self.norm_after = _norm_after(architecture)
        self._options = architecture.options

    def forward(self, stream: Tensor) -> Tensor:
        normed = self.norm(stream)
        hidden = functional.gelu(self.hidden(normed), approximate="tanh")
        if self.gate is not None:
            hidden = hidden * self.gate(normed)
        update = self.norm_after(self.output(hidden))
        return functional.dropout(update, self._options.dropout, self.training)


class Block(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.attention = Attention(architecture)
        self.mlp = Mlp(architecture) if architecture.use_mlp else None

    def forward(
        self, stream: Tensor, geometry: Geometry = NO_POSITIONS, only: Tensor | None = None
    ) -> Tensor:
        attended: Tensor = stream + self.attention(stream, geometry)
        if only is not None:
            attended = attended.flatten(0, 1).index_select(0, only)
        return attended if self.mlp is None else attended + self.mlp(attended)


class Transformer(nn.Module):
    """Pre-norm blocks between a token embedding and an output head that is tied to it."""

    random_positions_below: int | None = None
    """`load` sets this for a model that was trained on randomized positions."""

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
        scaled_down = ".output" if self.architecture.block == "gpt2" else "attention.output"
        for name, module in self.named_modules():
            if isinstance(module, nn.Embedding):
                std = self.architecture.embedding_std
                nn.init.normal_(module.weight, std=std, generator=generator)
            elif isinstance(module, nn.Linear):
                std = INIT_STD
                if self.architecture.block == "geglu":
                    std = module.in_features**-0.5
                elif name.endswith(scaled_down):
                    std /= math.sqrt(2 * self.architecture.n_layers)
                nn.init.normal_(module.weight, std=std, generator=generator)
                nn.init.zeros_(module.bias)

    def forward(self, tokens: Tensor, start: int = 0, places: Tensor | None = None) -> Tensor:
        """Return next-token logits from index `start` on. `places` are the tokens' positions."""
        return self._logits(self._through_blocks(tokens, places)[:, start:])

    def logits_at(self, tokens: Tensor, only: Tensor, places: Tensor | None = None) -> Tensor:
        """Return the logits at these indices of `tokens.flatten()`. The last MLP skips the rest."""
        return self._logits(self._through_blocks(tokens, places, only))

    def empty_caches(self, places: Tensor) -> list[Cache]:
        """Return each layer's cache, for sequences that grow to have all these positions."""
        return [Cache(self._bias_at(places, it), len(places)) for it in range(len(self.blocks))]

    def next_logits(self, tokens: Tensor, places: Tensor, caches: Sequence[Cache]) -> Tensor:
        """Return the last token's logits. Each layer's cache is empty, or has all other tokens."""
        return self._logits(self._through_blocks(tokens, places, caches=caches)[:, -1])

    def _through_blocks(
        self,
        tokens: Tensor,
        positions: Tensor | None,
        only: Tensor | None = None,
        caches: Sequence[Cache] = (),
    ) -> Tensor:
        counted = torch.arange(tokens.shape[1], device=tokens.device)
        if positions is None:
            positions = counted
        new = slice(caches[0].length if caches else 0, len(counted))
        stream = self.positions.embed(self.tokens(tokens[:, new]), positions[..., new])
        stream = functional.dropout(stream, self.architecture.options.dropout, self.training)
        # A rotation or a bias is the same for all samples, so it ignores their own positions.
        shared = positions if positions.dim() == 1 else counted

        def rotate(vectors: Tensor) -> Tensor:
            return self.positions.rotate(vectors, shared[new])

        for layer, block in enumerate(self.blocks):
            if cache := caches[layer] if caches else None:
                bias = None if cache.bias is None else cache.bias[..., new, : new.stop]
            else:
                bias = self._bias_at(shared, layer)
            rescore = partial(self._rescored, layer) if self.positions.rescores else None
            geometry = Geometry(rotate, bias, rescore, cache)
            stream = block(stream, geometry, only if block is self.blocks[-1] else None)
        return stream

    def _bias_at(self, positions: Tensor, layer: int) -> Tensor | None:
        # In bf16, a learned function of the distance could not tell neighbours apart.
        with without_autocast(positions.device):
            return self.positions.bias(positions, layer)

    def _rescored(self, layer: int, scores: Tensor, queries: Tensor, inputs: Tensor) -> Tensor:
        # A sum along the keys needs more digits than bf16 has.
        with without_autocast(scores.device):
            exact = self.tokens.weight.dtype
            rescored = self.positions.rescore(
                scores.to(exact), queries.to(exact), inputs.to(exact), layer
            )
        if getattr(rescored, "shape", None) != scores.shape:
            found = list(rescored.shape) if isinstance(rescored, Tensor) else repr(rescored)
            raise InputError(f"rescore gave {found} for scores of the shape {list(scores.shape)}")
        return rescored

    def _logits(
        self, stream: Tensor, linear: Callable[[Tensor, Tensor], Tensor] = functional.linear
    ) -> Tensor:
        logits = linear(self.norm(stream), self.tokens.weight)
        # As in T5, where the embeddings also start at a size of 1.
        is_unit_size = self.architecture.block == "geglu"
        return logits / math.sqrt(self.architecture.n_embd) if is_unit_size else logits
