"""Causal attention and its variants. Tensors have the shape (samples, heads, tokens, width)."""

import math

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.nn import functional

from lengen_hpc.errors import InputError
from lengen_hpc.training.architecture import Architecture

# In tokens x tokens x width. Up to this, calling oneDNN costs more than its faster products save.
SMALL_HEAD = 2**16


class LogScaling(nn.Module):
    """Multiplies a query that sees n keys by ln n, so that softmax stays as sharp when n grows.

    SSMax (arXiv 2501.19399) also learns a factor for each head. Qwen (arXiv 2309.16609) divides by
    the logarithm of the training length, and scales only beyond that.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.start, self.factor = architecture.options.log_n_from, None
        if architecture.options.attention_scaling == "ssmax":
            self.start, self.factor = None, nn.Parameter(torch.ones(architecture.n_heads, 1, 1))

    def forward(self, query: Tensor, keys: Tensor) -> Tensor:
        """`keys` is how many each query sees."""
        scale = keys.log()[:, None]
        if self.start:
            scale = (scale / math.log(self.start)).clamp(min=1)
        if self.factor is not None:
            scale = scale * self.factor
        return (query * scale).to(query.dtype)


class Cache:
    """What one layer has had of the earlier tokens, while a model writes."""

    def __init__(self, bias: Tensor | None, room: int) -> None:
        """`bias` is the layer's, for the `room` tokens that there can be in all."""
        self.length = 0
        self.bias = None if bias is None else bias.expand(*bias.shape[:-2], room, room)
        self._stored: list[Tensor] = []

    def extended(self, *further: Tensor) -> list[Tensor]:
        """Add further tokens to each tensor, along its last dimension but one, and return all."""
        start, self.length = self.length, self.length + further[0].shape[-2]
        if not start or self.length > self._stored[0].shape[-2]:
            # Doubling, since most outputs end long before their limit.
            earlier = self._stored or [each[..., :0, :] for each in further]
            self._stored = [
                functional.pad(each, (0, 0, 0, 2 * self.length - each.shape[-2]))
                for each in earlier
            ]
        for stored, each in zip(self._stored, further, strict=True):
            stored[..., start : self.length, :] = each
        return [stored[..., : self.length, :] for stored in self._stored]

    def keep(self, samples: Tensor) -> None:
        self._stored = [stored.index_select(0, samples) for stored in self._stored]


def by_head(features: Tensor, heads: int) -> Tensor:
    """Split the features of each token, in the shape (samples, tokens, features), among heads."""
    return torch.unflatten(features, -1, (heads, -1)).transpose(1, 2)


def softmax_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout: float
) -> Tensor:
    # CUDA's fused attention needs the keys of a mask to lie next to each other.
    mask = None if bias is None else _causal(bias, query, key).to(query.dtype).contiguous()
    mixed = functional.scaled_dot_product_attention(
        query, key, value, attn_mask=mask, dropout_p=dropout, is_causal=mask is None
    )
    is_small = query.shape[-2] * key.shape[-2] * key.shape[-1] <= SMALL_HEAD
    # In bf16, torch's backward pass would call oneDNN five times for each sample and head.
    if mixed.is_cpu and mixed.dtype == torch.bfloat16 and is_small and mixed.grad_fn:
        _run_without_onednn(mixed.grad_fn)
    return mixed


def _run_without_onednn(backward: Node) -> None:
    onednn = torch.backends.mkldnn
    was_enabled = onednn.enabled
    backward.register_prehook(lambda _: setattr(onednn, "enabled", False))
    backward.register_hook(lambda *_: setattr(onednn, "enabled", was_enabled))


def causal_scores(query: Tensor, key: Tensor, bias: Tensor | None) -> Tensor:
    """Return the scores before the softmax. There may be queries for only the last keys."""
    mask = _causal(torch.zeros((), device=key.device) if bias is None else bias, query, key)
    return (query / math.sqrt(query.shape[-1])) @ key.mT + mask


def _causal(bias: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """Return the bias with -inf at the keys that come after each query."""
    if bias.dtype == torch.bool:
        raise InputError("a bias is added to the scores, so give 0 and -inf, and not booleans")
    queries, keys = query.shape[-2], key.shape[-2]
    return bias + torch.full((queries, keys), -math.inf, device=key.device).triu(1 + keys - queries)


# These two are wrapped so that `lengen explain` can watch them, as it does torch's attention.


@torch.overrides.wrap_torch_function(lambda scores, value, dropout: (scores, value))
def attention_by_scores(scores: Tensor, value: Tensor, dropout: float) -> Tensor:
    return functional.dropout(scores.softmax(dim=-1), dropout).to(value.dtype) @ value


@torch.overrides.wrap_torch_function(lambda query, key, value, dropout: (query, key, value))
def stick_breaking_attention(query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
    """Tan et al., arXiv 2410.17980.

    From the nearest earlier key back, each takes the sigmoid of its score from what is left of 1.
    """
    scores = query @ key.mT / math.sqrt(query.shape[-1])
    earlier = key.shape[-2] - query.shape[-2] - 1  # The diagonal below a query's own key.
    # The logarithm of the share that each earlier key leaves, and 0 for the other keys.
    leaves = functional.logsigmoid(-scores).tril(earlier)
    left_by_nearer_keys = leaves.flip(-1).cumsum(-1).flip(-1) - leaves
    weights = (functional.logsigmoid(scores) + left_by_nearer_keys).exp().tril(earlier)
    return functional.dropout(weights, dropout) @ value
