"""The decoder-only transformer. Its attention functions are in `attention.py`.

This plain code defines the model. The faster paths in `fast/` are tested against it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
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
from lengen_hpc.training.encodings import RELATIVE_ENCODINGS
from lengen_hpc.training.positions import ENCODINGS, token_count
from lengen_hpc.training.precision import without_autocast
from lengen_hpc.training.rescoring import Rescoring


class Geometry(NamedTuple):
    """The position encoding's inputs to one attention layer, and that layer's key-value cache."""

    rotate: Callable[[Tensor], Tensor] = lambda vectors: vectors
    bias: Tensor | None = None
    rescore: Rescoring | None = None
    cache: Cache | None = None
    """While decoding: the keys and values of the tokens before the layer's input."""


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
        summaries = geometry.rescore.summaries(normed) if geometry.rescore else normed
        if geometry.cache and geometry.rescore:
            key, value, summaries = geometry.cache.extended(key, value, summaries)
        elif geometry.cache:
            key, value = geometry.cache.extended(key, value)
        if options.attention_scaling != "none":
            keys_seen = torch.arange(1, key.shape[2] + 1, device=key.device)
            query = self.scaling(query, keys_seen[-query.shape[2] :])
        dropout = options.dropout if self.training else 0.0
        if self._is_stick_breaking:
            mixed = stick_breaking_attention(query, key, value, dropout)
        elif geometry.rescore or query.shape != key.shape:  # For one query, fusing is slower.
            scores = causal_scores(query, key, geometry.bias)
            scores = geometry.rescore(scores, query, summaries) if geometry.rescore else scores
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


class TransformerBlock(Block):
    """One layer of our transformer, for a model of your own: causal attention, then an MLP.

    It maps (samples, tokens, n_embd) to the same shape, and has no position encoding. Both
    sublayers have a LayerNorm before them, and a residual connection.
    """

    def __init__(self, n_embd: int, n_heads: int, mlp_ratio: int = 4) -> None:
        if n_heads < 1 or n_embd % n_heads:
            raise InputError(f"n_heads ({n_heads}) must divide n_embd ({n_embd})")
        architecture = Architecture(
            vocab_size=0, n_embd=n_embd, n_heads=n_heads, n_layers=1, mlp_ratio=mlp_ratio
        )
        super().__init__(replace(architecture, use_mlp=mlp_ratio > 0))


class Transformer(nn.Module):
    """A decoder-only transformer with pre-norm blocks, and tied input and output embeddings."""

    random_positions_below: int | None = None
    """If the model was trained on randomized positions, the limit that they were drawn below.
    `lengen_hpc.load` sets it."""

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
        """Return the next-token logits for the tokens `tokens.flatten()[only]`.

        The last MLP and the head skip all other tokens, which saves time.
        """
        return self._logits(self._through_blocks(tokens, places, only))

    def empty_caches(self, places: Tensor) -> list[Cache]:
        """Return an empty key-value cache for each layer, to decode at the positions `places`."""
        layers, positions = range(len(self.blocks)), self._attention_positions(places)
        return [Cache(self._bias_at(positions, layer), token_count(places)) for layer in layers]

    def next_logits(self, tokens: Tensor, places: Tensor, caches: Sequence[Cache]) -> Tensor:
        """Return the logits for the token after `tokens`, and extend each layer's key-value cache.

        The caches must be empty, or hold all of `tokens` except the last.
        """
        return self._logits(self._through_blocks(tokens, places, caches=caches)[:, -1])

    def _through_blocks(
        self,
        tokens: Tensor,
        positions: Tensor | None,
        only: Tensor | None = None,
        caches: Sequence[Cache] = (),
    ) -> Tensor:
        if positions is None:
            positions = torch.arange(tokens.shape[1], device=tokens.device)
        in_attention = self._attention_positions(positions)
        new = slice(caches[0].length if caches else 0, tokens.shape[1])

        def of_new_tokens(values: Tensor) -> Tensor:
            return values[new] if values.dim() == 1 else values[:, new]

        stream = self.positions.embed(self.tokens(tokens[:, new]), of_new_tokens(positions))
        stream = functional.dropout(stream, self.architecture.options.dropout, self.training)

        def rotate(vectors: Tensor) -> Tensor:
            return self.positions.rotate(vectors, of_new_tokens(in_attention))

        for layer, block in enumerate(self.blocks):
            cache = caches[layer] if caches else None
            if cache:
                bias = None if cache.bias is None else cache.bias[..., new, : new.stop]
            else:
                bias = self._bias_at(in_attention, layer)
            geometry = Geometry(rotate, bias, self._rescoring_at(layer), cache)
            stream = block(stream, geometry, only if block is self.blocks[-1] else None)
        return stream

    def _attention_positions(self, positions: Tensor) -> Tensor:
        """Return the positions that the encoding's `rotate` and `bias` get.

        Raise an InputError if the encoding would ignore a sample's own positions, or lacks them.
        """
        is_shared, takes_positions = positions.dim() == 1, self.positions.takes_positions
        if is_shared and takes_positions:
            raise InputError(
                "the model's position encoding needs the positions that its problem gives. Pass "
                "them as `places`, or use the functions of lengen_hpc.notebook, which do that"
            )
        if is_shared or takes_positions:
            return positions
        if self.architecture.position in RELATIVE_ENCODINGS:
            raise InputError(
                f"{self.architecture.position} needs one row of positions for the whole batch. "
                "To give each sample its own, use a subclass that sets takes_positions = True"
            )
        # These are random offsets, which only `embed` can notice.
        return torch.arange(token_count(positions), device=positions.device)

    def _bias_at(self, positions: Tensor, layer: int) -> Tensor | None:
        # In bf16, a learned function of the distance could not tell neighbours apart.
        with without_autocast(positions.device):
            return self.positions.bias(positions, layer)

    def _rescoring_at(self, layer: int) -> Rescoring | None:
        dtype = self.tokens.weight.dtype
        return Rescoring(self.positions, layer, dtype) if self.positions.rescores else None

    def _logits(
        self, stream: Tensor, linear: Callable[[Tensor, Tensor], Tensor] = functional.linear
    ) -> Tensor:
        logits = linear(self.norm(stream), self.tokens.weight)
        # As in T5, where the embeddings also start at a size of 1.
        is_unit_size = self.architecture.block == "geglu"
        return logits / math.sqrt(self.architecture.n_embd) if is_unit_size else logits
