"""Running any model with faster versions of torch's linear layers and causal attention, on a CPU.

The model's code is not changed. Its calls to torch are intercepted, and those that have a faster
equivalent are sent there. The backward pass of such a call is the faster one too.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from lengen_hpc.training.fast.packed.attention import attend_unpacked, can_attend_unpacked
from lengen_hpc.training.fast.products import is_dense_float32, linear


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """Compute `scaled_dot_product_attention`, with the compiled loop where that applies."""
    # A model that rules out flash attention may need second derivatives, which our loop lacks.
    allows_fusing = torch.backends.cuda.flash_sdp_enabled()  # type: ignore[no-untyped-call]
    is_usual = is_causal and attn_mask is None and not dropout_p and allows_fusing
    if (
        is_usual
        and all(map(is_dense_float32, (query, key, value)))
        and query.shape == key.shape == value.shape
        and not torch.is_autocast_enabled("cpu")
        and can_attend_unpacked(key)
    ):
        if (scale := options.get("scale")) is not None:
            query = query * (scale * math.sqrt(query.shape[-1]))
        return attend_unpacked(query, key, value)
    return functional.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, **options
    )


class FasterOperations(TorchFunctionMode):
    """A context in which torch's linear layers and causal attention use their faster versions."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is functional.linear and not kwargs:
            return linear(*args)
        if function is torch.addmm and not kwargs and args[0].dim() == 1:  # GPT-2's linear layer.
            bias, inputs, weight = args
            return linear(inputs, weight.T, bias)
        if function is functional.scaled_dot_product_attention:
            return _attention(*args, **kwargs or {})
        # `nn.MultiheadAttention` makes both calls inside, where only a recent torch lets us look.
        redispatch = getattr(torch.overrides, "redispatch_function", None)
        if function is functional.multi_head_attention_forward and redispatch:
            with self:
                return redispatch(function, types, args, kwargs)
        return function(*args, **kwargs or {})
