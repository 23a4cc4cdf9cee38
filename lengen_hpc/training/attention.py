"""Causal attention and its variants. Tensors have the shape (samples, heads, tokens, width)."""

import math

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.nn import functional

from lengen_hpc.errors import InputError
from lengen_hpc.training.architecture import Architecture

# Queries x keys x head width. Up to this size, oneDNN's overhead outweighs its faster products.
SMALL_HEAD = 2**16
# A stick-breaking weight below 2 to this power is taken to be 0.
LEAST_EXPONENT = -64


class LogScaling(nn.Module):
    """Multiplies each query by ln n, where n is the number of keys that the query attends to.

    This keeps the softmax from flattening as sequences grow.

    SSMax (arXiv 2501.19399) also learns a factor for each head. Qwen (arXiv 2309.16609) divides by
    the logarithm of the training length, and scales only the queries beyond that length.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.start, self.factor = architecture.options.log_n_from, None
        if architecture.options.attention_scaling == "ssmax":
            self.start, self.factor = None, nn.Parameter(torch.ones(architecture.n_heads, 1, 1))

    def forward(self, query: Tensor, key_counts: Tensor) -> Tensor:
        """Return the scaled queries. `key_counts` has the number of keys that each query sees."""
        scale = key_counts.log()[:, None]
        if self.start:
            scale = (scale / math.log(self.start)).clamp(min=1)
        if self.factor is not None:
            scale = scale * self.factor
        return (query * scale).to(query.dtype)


class Cache:
    """The key-value cache of one attention layer, for decoding one token at a time."""

    def __init__(self, bias: Tensor | None, max_length: int) -> None:
        """`bias` is the layer's attention bias, if any, for a sequence of `max_length` tokens."""
        self.length, self._max_length = 0, max_length
        self.bias = None if bias is None else bias.expand(*bias.shape[:-2], max_length, max_length)
        self._stored: list[Tensor] = []

    def extended(self, *additions: Tensor) -> list[Tensor]:
        """Append new tensors, such as keys and values, and return the cache's whole contents.

        In each tensor, the tokens lie along the second-to-last dimension.
        """
        start, self.length = self.length, self.length + additions[0].shape[-2]
        if start == 0 or self.length > self._stored[0].shape[-2]:
            # The storage grows by doubling, since most outputs end long before their limit.
            capacity = min(2 * self.length, self._max_length)
            earlier = self._stored or [addition[..., :0, :] for addition in additions]
            self._stored = [
                part.new_empty(*part.shape[:-2], capacity, part.shape[-1]) for part in earlier
            ]
            for stored, part in zip(self._stored, earlier, strict=True):
                stored[..., :start, :] = part[..., :start, :]
        for stored, addition in zip(self._stored, additions, strict=True):
            stored[..., start : self.length, :] = addition
        return [stored[..., : self.length, :] for stored in self._stored]

    def keep(self, samples: Tensor) -> None:
        self._stored = [stored.index_select(0, samples) for stored in self._stored]
        if self.bias is not None and is_per_sample(self.bias):
            self.bias = self.bias.index_select(0, samples)


def is_per_sample(bias: Tensor) -> bool:
    """Return whether an attention bias differs between the samples of a batch."""
    return bias.dim() == 4 and len(bias) > 1


def by_head(features: Tensor, heads: int) -> Tensor:
    """Reshape (samples, tokens, features) to (samples, heads, tokens, features per head)."""
    return torch.unflatten(features, -1, (heads, -1)).transpose(1, 2)


def softmax_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout: float
) -> Tensor:
    """Compute causal attention. If there are fewer queries than keys, they are the last tokens."""
    if bias is None and query.shape[-2] < key.shape[-2]:
        bias = torch.zeros((), device=key.device)  # Torch would take them for the first tokens.
    # CUDA's fused attention needs a mask that is contiguous along the keys.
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
    """Return the attention scores before the softmax, with the bias and the causal mask added.

    If there are fewer queries than keys, the queries belong to the last tokens.
    """
    mask = _causal(torch.zeros((), device=key.device) if bias is None else bias, query, key)
    scores = (query / math.sqrt(query.shape[-1])) @ key.mT
    return scores.to(torch.promote_types(scores.dtype, mask.dtype)).add_(mask)


def _causal(bias: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """Return the bias with -inf at the keys that come after each query."""
    if bias.dtype == torch.bool:
        raise InputError(
            "the position encoding's bias is added to the attention scores, so it must hold "
            "numbers, not booleans; use 0 to allow a key and -inf to mask it"
        )
    queries, keys = query.shape[-2], key.shape[-2]
    return bias + torch.full((queries, keys), -math.inf, device=key.device).triu(1 + keys - queries)


# The next two functions are wrapped so that `lengen explain` can intercept their calls, as it
# intercepts those of torch's own attention.


@torch.overrides.wrap_torch_function(lambda scores, value, dropout: (scores, value))
def attention_by_scores(scores: Tensor, value: Tensor, dropout: float) -> Tensor:
    return functional.dropout(scores.softmax(dim=-1), dropout).to(value.dtype) @ value


@torch.overrides.wrap_torch_function(lambda query, key, value, dropout: (query, key, value))
def stick_breaking_attention(query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
    """Stick-breaking attention (Tan et al., arXiv 2410.17980), which replaces the softmax.

    A query has a total weight of 1 to give out. Going back from the nearest earlier key, each key
    takes the share sigmoid(score) of the weight that is left.
    """
    # With the keys in reverse order, a cumulative sum runs from the nearest key back.
    key, value = key.flip(-2), value.flip(-2)
    queries, keys = query.shape[-2], key.shape[-2]
    mask = torch.full((queries, keys), -math.inf, device=key.device).triu(keys - queries).flip(-1)
    scores = (query / math.sqrt(query.shape[-1])) @ key.mT + mask
    # A key leaves the share sigmoid(-score), and takes exp(score) times as much as it leaves.
    log_weights = functional.logsigmoid(-scores).cumsum(-1) + scores
    # On a CPU, `exp2` is four times as fast as `exp`, and denormal numbers are very slow.
    weights = functional.threshold(log_weights / math.log(2), LEAST_EXPONENT, -math.inf).exp2()
    return functional.dropout(weights, dropout).to(value.dtype) @ value
