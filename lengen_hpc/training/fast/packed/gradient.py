"""The transformer's forward pass on packed tokens: all samples' tokens as the rows of one matrix.

The pass uses the plain model's own modules and weights, and skips the padding.
"""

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
from lengen_hpc.training.gradients import plain_gradient, unmodified_logits
from lengen_hpc.training.precision import uses_bf16
from lengen_hpc.training.transformer import Attention, Block, Mlp, Transformer

# Attention pads the samples in groups, and more groups need less padding. But each group costs
# about as much time in Python as attention takes for this many pairs of tokens.
PAIRS_A_GROUP = 2**13


class PackedPass:
    """One forward pass of the transformer that skips a batch's padding.

    The batch must have an `is_scored` mask, and its samples must be sorted by length.
    """

    def __init__(self, model: Transformer, batch: Batch) -> None:
        self._model, self._options = model, model.architecture.options
        self._is_stick_breaking = model.architecture.position == "stick_breaking"
        self._dropout = self._options.dropout if model.training else 0.0
        self._merges_maps = _can_merge_maps(model)
        device, is_scored = device_of(model), cast(Tensor, batch.is_scored).numpy()
        is_real = np.logical_or.accumulate(is_scored[:, ::-1], axis=1)[:, ::-1]
        indices = np.arange(is_scored.shape[1])
        queries = np.count_nonzero(is_scored if len(model.blocks) == 1 else is_real)
        groups = math.ceil(math.sqrt(queries * len(indices) / PAIRS_A_GROUP))
        self._real = Packing(is_real, groups, device)
        self._scored = Packing(is_scored, groups, device)
        self._scored_rows = send(torch.from_numpy(np.flatnonzero(is_scored[is_real])), device)
        self._tokens = self._real.taken_from(batch.tokens.numpy())
        positions = indices if batch.positions is None else batch.positions.numpy()
        self._positions = self._real.taken_from(np.broadcast_to(positions, is_real.shape))
        # Rotary encodings and attention biases are shared by all samples, so they ignore positions
        # that differ from sample to sample.
        shared_positions = positions if positions.ndim == 1 else indices
        self._shared_positions = send(torch.from_numpy(shared_positions), device)

    def logits(self) -> Tensor:
        """Run the forward pass, and return a row of logits for each token that has a target."""
        model = self._model
        stream = model.positions.embed(model.tokens(self._tokens[None]), self._positions[None])
        stream = functional.dropout(stream.flatten(0, 1), self._dropout)
        for layer, block in enumerate(cast(Iterable[Block], model.blocks)):
            is_last, bias = block is model.blocks[-1], model._bias_at(self._shared_positions, layer)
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
        """Apply an attention sublayer. Return the residual stream at the tokens in `queried`."""
        normed = query_input = attention.norm(stream)
        if queried is self._scored:
            stream = stream.index_select(0, self._scored_rows)
            query_input = attention.norm(stream)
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
        attended = self._attend(bias, query, key, value, queried)
        if self._options.attention_gate != "none":
            attended = (
                attended * attention.gate(query_input).view(*attended.shape[:2], -1).sigmoid()
            )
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
        positions = self._shared_positions.index_select(0, packing.columns)
        return self._model.positions.rotate(vectors.transpose(0, 1), positions).transpose(0, 1)

    def _attend(
        self, bias: Tensor | None, query: Tensor, key: Tensor, value: Tensor, queried: Packing
    ) -> Tensor:
        is_plain = bias is None and not (self._is_stick_breaking or self._dropout)
        if is_plain and not uses_bf16(key.device) and can_attend(key, self._real):
            return attend(query, key, value, queried, self._real)
        keys = self._real.padded(key)
        padded = [queried.padded(query), keys, keys if value is key else self._real.padded(value)]
        if queried is self._scored:
            padded.append(queried.padded(queried.columns))
        groups = zip(*padded, strict=True)
        return queried.packed([self._attend_group(bias, *group) for group in groups])

    def _attend_group(
        self,
        bias: Tensor | None,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        columns: Tensor | None = None,
    ) -> Tensor:
        """Compute causal attention for one group of padded samples.

        `columns` gives each query's index in its sample. If it is None, every token is a query.
        """
        length = key.shape[1]
        vectors = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
        if bias is not None:
            # Torch's fused attention on a CPU needs a bias with four dimensions.
            bias = bias[None, :, :length, :length]
        if self._is_stick_breaking:
            attended = stick_breaking_attention(*vectors, self._dropout)
        elif columns is None:
            attended = softmax_attention(*vectors, bias, self._dropout)
        else:
            mask = torch.full((1, 1, length, length), -math.inf, device=key.device).triu(1)
            mask = (mask if bias is None else mask + bias)[0].to(query.dtype)
            rows = mask.index_select(1, columns.flatten()).view(-1, *columns.shape, length)
            attended = functional.scaled_dot_product_attention(
                *vectors, rows.transpose(0, 1), self._dropout
            )
        return attended.transpose(1, 2)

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
    """Return whether attention's four projections can be merged into two.

    The key projection merges into the query projection, and the value projection into the output
    projection. This needs one head, attention weights that sum to 1, and no rotation, norm or gate
    between the projections.
    """
    architecture, options = model.architecture, model.architecture.options
    return (
        architecture.n_heads == 1
        and architecture.position not in ("rope", "stick_breaking")
        and options.qk_norm == options.attention_gate == "none"
        and not options.dropout
        and not uses_bf16(device_of(model))  # The merged weights would be rounded twice.
    )


def packed_logits(model: Transformer, batch: Batch) -> Tensor:
    """Return a row of logits for each token that has a target, without computing the padding.

    The model must be our unmodified transformer. The batch must be on the CPU, and every sample
    must have at least one target.
    """
    if model.positions.rescores:  # Such an encoding needs each sample's whole score matrix.
        return unmodified_logits(model, batch)
    return PackedPass(model, batch).logits()


def packed_gradient(model: Transformer, batch: Batch, micro_batch_size: int | None) -> Tensor:
    """Add the batch's gradient to the model without computing the padding, and return the loss."""
    return plain_gradient(model, batch, micro_batch_size, logits_of=packed_logits)
