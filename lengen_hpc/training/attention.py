"""Causal attention and its variants. Tensors have the shape (samples, heads, tokens, width)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.errors import InputError
from lengen_hpc.training.architecture import Architecture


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


class KeyValueCache:
    """The keys and values that one layer has had so far, while a model writes."""

    def __init__(self) -> None:
        self.length = 0
        self._both = torch.empty(0)
        """Shape (2, samples, heads, room for tokens, width)."""

    def extended(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Add those of further tokens, and return all."""
        start, self.length = self.length, self.length + key.shape[2]
        if not start or self.length > self._both.shape[3]:
            larger = key.new_empty(2, *key.shape[:2], 2 * self.length, key.shape[3])
            if start:
                larger[:, :, :, :start] = self._both[:, :, :, :start]
            self._both = larger
        keys, values = self._both[:, :, :, : self.length]
        keys[:, :, start:], values[:, :, start:] = key, value
        return keys, values

    def keep(self, samples: Tensor) -> None:
        self._both = self._both.index_select(1, samples)


def by_head(features: Tensor, heads: int) -> Tensor:
    """Split the features of each token, in the shape (samples, tokens, features), among heads."""
    return torch.unflatten(features, -1, (heads, -1)).transpose(1, 2)


def softmax_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout: float
) -> Tensor:
    """There is a query for every key, or else a single one for the last."""
    mask, is_whole = None, query.shape[-2] == key.shape[-2]
    if bias is not None:
        if bias.dtype == torch.bool:
            raise InputError("a bias is added to the scores, so give 0 and -inf, and not booleans")
        length = key.shape[-2]
        future = torch.full((length, length), -math.inf, device=bias.device).triu(1)
        # CUDA's fused attention needs the keys to lie next to each other.
        mask = (bias + future)[..., -query.shape[-2] :, :].to(query.dtype).contiguous()
    return functional.scaled_dot_product_attention(
        query, key, value, attn_mask=mask, dropout_p=dropout, is_causal=is_whole and mask is None
    )


# So that `lengen explain` can watch it, as it does torch's attention.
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
