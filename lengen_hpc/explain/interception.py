"""Context managers that record or change a model's attention, with no change to its code.

They intercept each call of torch's `scaled_dot_product_attention`, so a user's model works too.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from lengen_hpc.training.attention import attention_by_scores, stick_breaking_attention

ARGUMENTS = {
    scaled_dot_product_attention: ("query", "key", "value", "attn_mask", "dropout_p", "is_causal"),
    stick_breaking_attention: ("query", "key", "value", "dropout"),
    attention_by_scores: ("scores", "value", "dropout"),
}


class _Interceptor(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function not in ARGUMENTS:
            return function(*args, **kwargs or {})
        return self.attend(
            function, dict(zip(ARGUMENTS[function], args, strict=False), **kwargs or {})
        )

    def attend(self, function: Callable[..., Tensor], arguments: dict[str, Any]) -> Tensor:
        raise NotImplementedError


class AttentionRecorder(_Interceptor):
    """Records the weights of each attention call, in the shape (samples, heads, queries, keys)."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: list[Tensor] = []
        self.has_softmax = False

    def attend(self, function: Callable[..., Tensor], arguments: dict[str, Any]) -> Tensor:
        # With the identity matrix as its values, attention returns its weights.
        value = arguments["value"]
        identity = torch.eye(value.shape[-2]).to(value).expand(*value.shape[:-1], -1)
        weights = function(**arguments | {"value": identity})
        self.weights.append(weights if weights.dim() == 4 else weights[:, None])
        self.has_softmax |= function is not stick_breaking_attention
        return function(**arguments)


class ScaledScores(_Interceptor):
    """Multiplies each query's attention scores, including any additive bias, by a factor.

    The factor is a function of the number of keys that the query can see.
    """

    def __init__(self, factor_of: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._factor_of = factor_of

    def attend(self, function: Callable[..., Tensor], arguments: dict[str, Any]) -> Tensor:
        scaled = "query" if "query" in arguments else "scores"
        mask = arguments.get("attn_mask")
        queries, keys = arguments[scaled].shape[-2], arguments["value"].shape[-2]
        # With a cache, the queries are the last tokens.
        visible_keys = torch.arange(1, 1 + queries) + max(0, keys - queries)
        factor = self._factor_of(visible_keys)[:, None].to(arguments[scaled])
        arguments[scaled] = arguments[scaled] * factor
        if mask is not None and mask.is_floating_point():
            arguments["attn_mask"] = mask * factor
        return function(**arguments)
