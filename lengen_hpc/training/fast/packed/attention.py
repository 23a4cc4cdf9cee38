"""Causal attention on samples that are concatenated without padding, computed by `fused.c`."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from lengen_hpc.training.fast.compiler import call, can_fuse
from lengen_hpc.training.fast.packed.packing import Packing

# The longest sample that the C code takes. This must equal MOST_KEYS in `fused.c`.
MOST_KEYS = 512
GROUPS_OF_A_BATCH = 4


def can_attend(keys: Tensor, real: Packing) -> bool:
    return _suits(keys, real.longest) and can_fuse(keys)


def attend(query: Tensor, key: Tensor, value: Tensor, queried: Packing, real: Packing) -> Tensor:
    """Compute causal attention within each sample. The tensors are (tokens, heads, width).

    `query` has a row for each token in `queried`. `key` and `value` have a row for each token in
    `real`, which is every token that is not padding.
    """
    vectors = (tensor.contiguous() for tensor in (query, key, value))
    layout = queried.columns, queried.firsts, real.firsts, len(real.firsts) - 1, *key.shape[1:]
    return cast(Tensor, _AttendPacked.apply(layout, *vectors))  # type: ignore[no-untyped-call]


def can_attend_unpacked(keys: Tensor) -> bool:
    # A batch goes through in several groups, which share the time that compiling takes.
    vectors = GROUPS_OF_A_BATCH * keys.shape[:-1].numel()
    return keys.dim() == 4 and _suits(keys, keys.shape[2]) and can_fuse(keys, vectors)


def attend_unpacked(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Compute causal attention on tensors of the shape (samples, heads, tokens, width)."""
    samples, _, length, _ = query.shape
    every_token = Packing(np.ones((samples, length), dtype=bool), 1, query.device)
    query_rows, key, value = (part.transpose(1, 2).flatten(0, 1) for part in (query, key, value))
    rows = attend(query_rows, key, value, every_token, every_token)
    attended = torch.unflatten(rows, 0, (samples, length)).transpose(1, 2)
    # Torch's output is laid out like the queries, and a model's `view` may rely on that.
    return attended.contiguous() if query.is_contiguous() else attended


def _suits(keys: Tensor, length: int) -> bool:
    # `lengen explain` intercepts torch's attention to change it, and would miss the compiled loop.
    return length <= MOST_KEYS and not torch.overrides.has_torch_function((keys,))


class _AttendPacked(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layout: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        attended = torch.zeros_like(query)
        call("attend_packed", attended, query, key, value, *layout)
        context.save_for_backward(query, key, value)
        context.layout, context.keys_are_values = layout, key is value
        return attended

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, Tensor | None]:
        query, key, value = context.saved_tensors
        to_query, to_key = torch.zeros_like(query), torch.zeros_like(key)
        to_value = to_key if context.keys_are_values else torch.zeros_like(value)
        inputs = gradient.contiguous(), query, key, value
        call("attend_packed_backward", to_query, to_key, to_value, *inputs, *context.layout)
        return None, to_query, to_key, None if context.keys_are_values else to_value
