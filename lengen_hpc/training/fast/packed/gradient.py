"""The transformer's forward pass on packed tokens: all samples' tokens as the rows of one matrix.

The pass uses the plain model's own modules and weights, and skips the padding.
"""

import math
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.attention import is_per_sample
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.devices import device_of, send
from lengen_hpc.training.fast.gelu import gelu_
from lengen_hpc.training.fast.maps import Affine, merged_maps
from lengen_hpc.training.fast.packed.attention import attend, can_attend
from lengen_hpc.training.fast.packed.packing import Packing
from lengen_hpc.training.fast.packed.tiles import TiledAttention
from lengen_hpc.training.fast.products import linear
from lengen_hpc.training.gradients import plain_gradient, unmodified_logits
from lengen_hpc.training.positions import ENCODINGS, Positions
from lengen_hpc.training.precision import uses_bf16
from lengen_hpc.training.transformer import Attention, Block, Mlp, Transformer

# Attention pads the samples in groups, and more groups need less padding. But each group costs
# about as much time in Python as attention takes for this many pairs of tokens.
PAIRS_A_GROUP = 2**13
# In a batch without padding and with fewer tokens times width, packing costs more than it saves.
FEWEST_ELEMENTS = 2**16


class PackedPass:
    """One forward pass of the transformer that skips a batch's padding.

    `is_scored` marks the tokens that have a target, at least one in each sample. The pass is
    fastest if the samples are sorted by length.
    """

    def __init__(self, model: Transformer, batch: Batch, is_scored: NDArray[np.bool_]) -> None:
        self._model, self._batch, self._options = model, batch, model.architecture.options
        self._is_stick_breaking = model.architecture.position == "stick_breaking"
        self._dropout = self._options.dropout if model.training else 0.0
        self._merges_maps = _can_merge_maps(model)
        self._device = device = device_of(model)
        self._is_scored = is_scored
        is_real = np.logical_or.accumulate(is_scored[:, ::-1], axis=1)[:, ::-1]
        indices = np.arange(is_scored.shape[1])
        queries = np.count_nonzero(is_scored if len(model.blocks) == 1 else is_real)
        padded_pairs = queries * len(indices) * min(1, is_real.size / np.count_nonzero(is_real) - 1)
        groups = max(1, math.ceil(math.sqrt(padded_pairs / PAIRS_A_GROUP)))
        self._real = Packing(is_real, groups, device)
        positions = batch.token_positions
        self._positions = indices if positions is None else positions.numpy()
        self._attention_positions = model._attention_positions(self._on_device(self._positions))

    def logits(self) -> Tensor:
        """Run the forward pass, and return a row of logits for each token that has a target."""
        model = self._model
        stream = functional.dropout(self._embedded(), self._dropout)
        for layer, block in enumerate(cast(Iterable[Block], model.blocks)):
            stream = self._after_attention(block.attention, stream, layer)
            if block.mlp:
                stream = self._after_mlp(block.mlp, stream)
        return model._logits(stream, linear)

    def _embedded(self) -> Tensor:
        model, real, tokens = self._model, self._real, self._batch.tokens.numpy()
        if type(model.positions) in ENCODINGS.values():
            shape = (*tokens.shape, *self._positions.shape[2:])
            positions = real.taken_from(np.broadcast_to(self._positions, shape))
            embeddings = model.tokens(real.taken_from(tokens)[None])
            return model.positions.embed(embeddings, positions[None]).flatten(0, 1)
        # A user's `embed` may combine the tokens of a sample, so it gets the batch unpacked.
        embeddings = model.tokens(self._on_device(tokens))
        stream = model.positions.embed(embeddings, self._on_device(self._positions))
        return stream.flatten(0, 1).index_select(0, self._on_device(np.flatnonzero(real.mask)))

    def _after_attention(self, attention: Attention, stream: Tensor, layer: int) -> Tensor:
        """Apply an attention sublayer. After the last one, only the scored tokens remain."""
        real, is_last = self._real, layer == len(self._model.blocks) - 1
        bias = self._model._bias_at(self._attention_positions, layer)
        normed = query_input = attention.norm(stream)
        is_compiled = bias is None and self._suits_compiled_attention(attention, normed)
        queried = real
        if is_last:
            # Torch's attention takes the queries of a padded group as one span of columns.
            queried = real.narrowed(self._is_scored, as_spans=not is_compiled)
            stream = real.rows_at(self._is_scored, stream)
            query_input = real.rows_at(queried.mask, normed)
        if self._merges_maps:
            qkv = Affine(attention.qkv.weight, attention.qkv.bias)
            query_map, output = merged_maps(attention, qkv)
            query = _mapped(query_input, query_map)[:, None]
            key = value = normed[:, None]
        else:
            query, key, value = self._projections(attention, query_input, normed, queried)
            output = Affine(attention.output.weight, attention.output.bias)
        if self._options.attention_scaling != "none":
            query = attention.scaling(query.transpose(0, 1), queried.columns + 1).transpose(0, 1)
        if is_compiled:
            attended = attend(query, key, value, queried, real)
        else:
            attended = self._attend_in_groups(query, key, value, normed, queried, bias, layer)
        if self._options.attention_gate != "none":
            gates = attention.gate(query_input).view(*attended.shape[:2], -1).sigmoid()
            attended = attended * gates
        if is_last:
            attended = queried.rows_at(self._is_scored, attended)
        update: Tensor = attention.norm_after(_mapped(attended.flatten(1), output))
        return stream + functional.dropout(update, self._dropout)

    def _projections(
        self, attention: Attention, query_input: Tensor, normed: Tensor, queried: Packing
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries, keys and values, in the shape (tokens, heads, width)."""
        maps = attention.qkv.weight.chunk(3), attention.qkv.bias.chunk(3)
        query, key, value = (
            torch.unflatten(linear(inputs, weight, bias), 1, (attention.n_heads, -1))
            for inputs, weight, bias in zip((query_input, normed, normed), *maps, strict=True)
        )
        if self._options.qk_norm != "none":
            query, key = attention.q_norm(query), attention.k_norm(key)
        return self._rotated(query, queried), self._rotated(key, self._real), value

    def _rotated(self, vectors: Tensor, packing: Packing) -> Tensor:
        """Rotate packed vectors. The encoding gets them as one long sample."""
        if not _rotates(self._model):
            return vectors
        if self._model.positions.takes_positions:
            positions = packing.taken_from(self._positions)[None]
        else:
            positions = self._attention_positions.index_select(0, packing.columns)
        rotated = self._model.positions.rotate(vectors.transpose(0, 1).unsqueeze(0), positions)
        return rotated.squeeze(0).transpose(0, 1)

    def _suits_compiled_attention(self, attention: Attention, normed: Tensor) -> bool:
        keys = torch.unflatten(normed, 1, (attention.n_heads, -1))  # Only the shape counts.
        is_softmax = not (self._is_stick_breaking or self._model.positions.rescores)
        is_plain = is_softmax and not (self._dropout or uses_bf16(self._device))
        return is_plain and can_attend(keys, self._real)

    def _attend_in_groups(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        normed: Tensor,
        queried: Packing,
        bias: Tensor | None,
        layer: int,
    ) -> Tensor:
        """Compute causal attention with torch, on a few padded groups of samples."""
        model, real = self._model, self._real
        queries, keys = queried.padded(query), real.padded(key)
        values = keys if value is key else real.padded(value)
        rescore = model._rescoring_at(layer)
        summaries = real.padded(rescore.summaries(normed)) if rescore else keys  # Else unused.
        if bias is not None:
            bias = bias.expand(-1 if is_per_sample(bias) else 1, key.shape[1], *[real.longest] * 2)
        tiled = TiledAttention(bias, rescore, self._is_stick_breaking, self._dropout)
        groups = zip(tiled.for_groups(keys), queries, keys, values, summaries, strict=True)
        attended = []
        for attention, *vectors, group_summaries in groups:
            query, key, value = (tensor.transpose(1, 2) for tensor in vectors)
            attended.append(attention(query, key, value, group_summaries).transpose(1, 2))
        return queried.packed(attended)

    def _on_device(self, values: NDArray[Any]) -> Tensor:
        return send(torch.from_numpy(values), self._device)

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


def _rotates(model: Transformer) -> bool:
    return type(model.positions).rotate is not Positions.rotate


def _can_merge_maps(model: Transformer) -> bool:
    """Return whether attention's four projections can be merged into two.

    The key projection merges into the query projection, and the value projection into the output
    projection. This needs one head, attention weights that sum to 1, and no rotation, norm or gate
    between the projections.
    """
    architecture, options = model.architecture, model.architecture.options
    return (
        architecture.n_heads == 1
        and architecture.position != "stick_breaking"
        and not (_rotates(model) or model.positions.rescores)
        and options.qk_norm == options.attention_gate == "none"
        and not options.dropout
        and not uses_bf16(device_of(model))  # The merged weights would be rounded twice.
    )


def packed_logits(model: Transformer, batch: Batch) -> Tensor:
    """Return the logits for a batch's scored targets, without computing the padding.

    The model must be our transformer, unmodified except for its position encoding.
    """
    if not batch.tokens.is_cpu:  # Packing reads the batch, and would wait for the GPU.
        return unmodified_logits(model, batch)
    if batch.is_scored is None:
        is_scored = np.zeros(batch.tokens.shape, dtype=bool)
        is_scored[:, -batch.targets.shape[1] :] = True
        return PackedPass(model, batch, is_scored).logits().view(*batch.targets.shape, -1)
    if not (is_scored := batch.is_scored.numpy()).any(axis=1).all():
        return unmodified_logits(model, batch)
    return PackedPass(model, batch, is_scored).logits()


def packed_logits_if_faster(model: Transformer, batch: Batch) -> Tensor:
    """Return `packed_logits`, or the plain path's logits for a small batch without padding."""
    is_small = batch.tokens.numel() * model.architecture.n_embd < FEWEST_ELEMENTS
    logits_of = unmodified_logits if is_small and batch.is_scored is None else packed_logits
    return logits_of(model, batch)


def packed_gradient(model: Transformer, batch: Batch, micro_batch_size: int | None) -> Tensor:
    """Add the batch's gradient to the model without computing the padding, and return the loss."""
    return plain_gradient(model, batch, micro_batch_size, logits_of=packed_logits_if_faster)
