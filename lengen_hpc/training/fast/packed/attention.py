"""Causal attention on packed tokens with no padding, by the loops of `fused.c`."""

from typing import Any, cast

import torch
from torch import Tensor

from lengen_hpc.training.fast.compiler import call, can_fuse
from lengen_hpc.training.fast.packed.packing import Packing

# MOST_KEYS in `fused.c`.
MOST_KEYS = 512


def can_attend(keys: Tensor, real: Packing) -> bool:
    return real.longest <= MOST_KEYS and can_fuse(keys)


def attend(query: Tensor, key: Tensor, value: Tensor, queried: Packing, real: Packing) -> Tensor:
    """The tensors have the shape (tokens, heads, width). Every real token is a key."""
    vectors = (each.contiguous() for each in (query, key, value))
    layout = queried.columns, queried.firsts, real.firsts, len(real.firsts) - 1, *key.shape[1:]
    return cast(Tensor, _AttendPacked.apply(layout, *vectors))  # type: ignore[no-untyped-call]


class _AttendPacked(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layout: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        mixed = torch.zeros_like(query)
        call("attend_packed", mixed, query, key, value, *layout)
        context.save_for_backward(query, key, value)
        context.layout, context.keys_are_values = layout, key is value
        return mixed

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, Tensor | None]:
        query, key, value = context.saved_tensors
        to_query, to_key = torch.zeros_like(query), torch.zeros_like(key)
        to_value = to_key if context.keys_are_values else torch.zeros_like(value)
        given = gradient.contiguous(), query, key, value
        call("attend_packed_backward", to_query, to_key, to_value, *given, *context.layout)
        return None, to_query, to_key, None if context.keys_are_values else to_value
