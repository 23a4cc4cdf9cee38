"""The transformer's forward pass on packed tokens, through the plain model's own modules."""

import math
from collections.abc import Iterable
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.attention import softmax_attention, stick_breaking_attention
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.devices import device_of, send
from lengen_hpc.training.fast.gelu import gelu_
from lengen_hpc.training.fast.maps import Affine, merged_maps
from lengen_hpc.training.fast.packed.attention import attend, can_attend
from lengen_hpc.training.fast.packed.packing import Packing
from lengen_hpc.training.fast.products import linear
from lengen_hpc.training.gradients import plain_gradient, stock_logits
from lengen_hpc.training.precision import uses_bf16
from lengen_hpc.training.transformer import Attention, Block, Mlp, Transformer

# More groups have less padding. Each costs about as much in Python as so many pairs of tokens do.
PAIRS_A_GROUP = 2**13


class PackedPass:
    """One forward pass. The batch has a mask, and its samples are in order of length."""

    def __init__(self, model: Transformer, batch: Batch) -> None:
        self._model, self._options = model, model.architecture.options
        self._is_stick_breaking = model.architecture.position == "stick_breaking"
        self._dropout = self._options.dropout * model.training
        self._merges_maps = _can_merge_maps(model)
        device, is_scored = device_of(model), cast(Tensor, batch.is_scored).numpy()
        is_real = np.logical_or.accumulate(is_scored[:, ::-1], axis=1)[:, ::-1]
        counted = np.arange(is_scored.shape[1])
        queries = np.count_nonzero(is_scored if len(model.blocks) == 1 else is_real)
        groups = math.ceil(math.sqrt(queries * len(counted) / PAIRS_A_GROUP))
        self._real, self._scored = (Packing(it, groups, device) for it in (is_real, is_scored))
        self._scored_rows = send(torch.from_numpy(np.flatnonzero(is_scored[is_real])), device)
        self._tokens = self._real.taken_from(batch.tokens.numpy())
        positions = counted if batch.positions is None else batch.positions.numpy()
        self._positions = self._real.taken_from(np.broadcast_to(positions, is_real.shape))
        # A rotation or a bias is the same for all samples, so it ignores their own positions.
        self._shared = send(torch.from_numpy(positions if positions.ndim == 1 else counted), device)

    def logits(self) -> Tensor:
        """Return the logits of the scored tokens."""
        model = self._model
        stream = model.positions.embed(model.tokens(self._tokens[None]), self._positions[None])
        stream = functional.dropout(stream.flatten(0, 1), self._dropout)
        for layer, block in enumerate(cast(Iterable[Block], model.blocks)):
            is_last, bias = block is model.blocks[-1], model._bias_at(self._shared, layer)
            # Stick-breaking attention takes a query for every token.
            queried = self._scored if is_last and not self._is_stick_breaking else self._real
            stream = self._after_attention(block.attention, stream, bias, queried)
            if is_last and queried is self._real:
                stream = stream.index_select(0, self._scored_rows)
            if block.mlp:
                stream = self._after_mlp(block.mlp, stream)
        return model._logits(stream, linear)

    def _after_attention(
        self, attention: Attention, stream: Tensor, bias: Tensor | None, queried: Packing
    ) -> Tensor:
        """Return the stream of the queried tokens."""
        normed = asking = attention.norm(stream)
        if queried is self._scored:
            stream = stream.index_select(0, self._scored_rows)
            asking = attention.norm(stream)
        if self._merges_maps:
            qkv = Affine(attention.qkv.weight, attention.qkv.bias)
            query_map, output = merged_maps(attention, qkv)
            query = _mapped(asking, query_map)[:, None]
            key = value = normed[:, None]
        else:
            query, key, value = self._projections(attention, asking, normed, queried)
            output = Affine(attention.output.weight, attention.output.bias)
        if self._options.attention_scaling != "none":
            query = attention.scaling(query.transpose(0, 1), queried.columns + 1).transpose(0, 1)
        mixed = self._attend(bias, query, key, value, queried)
        if self._options.attention_gate != "none":
            mixed = mixed * attention.gate(asking).view(*mixed.shape[:2], -1).sigmoid()
        update: Tensor = attention.norm_after(_mapped(mixed.flatten(1), output))
        return stream + functional.dropout(update, self._dropout)

    def _projections(
        self, attention: Attention, asking: Tensor, normed: Tensor, queried: Packing
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries, keys and values, in the shape (tokens, heads, width)."""
        maps = attention.qkv.weight.chunk(3), attention.qkv.bias.chunk(3)
        query, key, value = (
            torch.unflatten(linear(*each), 1, (attention.n_heads, -1))
            for each in zip((asking, normed, normed), *maps, strict=True)
        )
        if self._options.qk_norm != "none":
            query, key = attention.q_norm(query), attention.k_norm(key)
        return self._rotated(query, queried), self._rotated(key, self._real), value

    def _rotated(self, vectors: Tensor, packing: Packing) -> Tensor:
        positions = self._shared.index_select(0, packing.columns)
        return self._model.positions.rotate(vectors.transpose(0, 1), positions).transpose(0, 1)

    def _attend(
        self, bias: Tensor | None, query: Tensor, key: Tensor, value: Tensor, queried: Packing
    ) -> Tensor:
        is_plain = bias is None and not (self._is_stick_breaking or self._dropout)
        if is_plain and not uses_bf16(key.device) and can_attend(key, self._real):
            return attend(query, key, value, queried, self._real)
        keys = self._real.padded(key)
        groups = [queried.padded(query), keys, keys if value is key else self._real.padded(value)]
        if queried is self._scored:
            groups.append(queried.padded(queried.columns))
        return queried.packed([self._attend_group(bias, *it) for it in zip(*groups, strict=True)])

    def _attend_group(
        self,
        bias: Tensor | None,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        columns: Tensor | None = None,
    ) -> Tensor:
        """`columns` says which tokens the queries are, if not all."""
        length = key.shape[1]
        vectors = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
        if bias is not None:
            bias = bias[None, :, :length, :length]  # With fewer dimensions, a CPU does not fuse.
        if self._is_stick_breaking:
            mixed = stick_breaking_attention(*vectors, self._dropout)
        elif columns is None:
            mixed = softmax_attention(*vectors, bias, self._dropout)
        else:
            mask = torch.full((1, 1, length, length), -math.inf, device=key.device).triu(1)
            mask = (mask if bias is None else mask + bias)[0].to(query.dtype)
            rows = mask.index_select(1, columns.flatten()).view(-1, *columns.shape, length)
            mixed = functional.scaled_dot_product_attention(
                *vectors, rows.transpose(0, 1), self._dropout
            )
        return mixed.transpose(1, 2)

    def _after_mlp(self, mlp: Mlp, stream: Tensor) -> Tensor:
        if not stream.is_cpu or uses_bf16(stream.device):
            return stream + cast(Tensor, mlp(stream))
        normed = mlp.norm(stream)
        hidden = gelu_(linear(normed, mlp.hidden.weight), mlp.hidden.bias)
        if not (mlp.gate or self._dropout):
            return linear(hidden, mlp.output.weight, stream + mlp.output.bias)
        hidden = hidden * _mapped(normed, mlp.gate) if mlp.gate else hidden
        update = mlp.norm_after(_mapped(hidden, mlp.output))
        return stream + functional.dropout(update, self._dropout)


def _mapped(inputs: Tensor, affine: Affine | nn.Linear) -> Tensor:
    return linear(inputs, affine.weight, affine.bias)


def _can_merge_maps(model: Transformer) -> bool:
    """Whether it has one head, with nothing between its maps, and weights that sum to 1."""
    architecture, options = model.architecture, model.architecture.options
    return (
        architecture.n_heads == 1
        and architecture.position not in ("rope", "stick_breaking")
        and options.qk_norm == options.attention_gate == "none"
        and not options.dropout
        and not uses_bf16(device_of(model))  # The merged weights would be rounded twice.
    )


def packed_logits(model: Transformer, batch: Batch) -> Tensor:
    """`scored_logits` for a stock model, and a batch on the CPU whose every sample is scored."""
    if model.positions.rescores:  # That takes the scores of whole samples.
        return stock_logits(model, batch)
    return PackedPass(model, batch).logits()


def packed_gradient(model: Transformer, batch: Batch, micro_batch_size: int | None) -> Tensor:
    """An `AddGradient` for what `packed_logits` takes."""
    return plain_gradient(model, batch, micro_batch_size, logits_of=packed_logits)
