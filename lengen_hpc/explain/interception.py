"""Watching and changing a model's attention from outside, whoever wrote the model.

Both work on any call of torch's `scaled_dot_product_attention`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from lengen_hpc.training.attention import stick_breaking_attention

ARGUMENTS = {
    scaled_dot_product_attention: ("query", "key", "value", "attn_mask", "dropout_p", "is_causal"),
    stick_breaking_attention: ("query", "key", "value", "dropout"),
}


class _Interceptor(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Any,
        types: object,
        given: Sequence[Any] = (),
        named: Mapping[str, Any] | None = None,
    ) -> Any:
        if function not in ARGUMENTS:
            return function(*given, **named or {})
        return self.attend(
            function, dict(zip(ARGUMENTS[function], given, strict=False), **named or {})
        )

    def attend(self, function: Callable[..., Tensor], arguments: dict[str, Any]) -> Tensor:
        raise NotImplementedError


class AttentionRecorder(_Interceptor):
    """Collects the weights of each attention, in the shape (samples, heads, queries, keys)."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: list[Tensor] = []
        self.has_softmax = False

    def attend(self, function: Callable[..., Tensor], arguments: dict[str, Any]) -> Tensor:
        # With the identity matrix as its values, attention returns its weights.
        key = arguments["key"]
        identity = torch.eye(key.shape[-2]).to(key).expand(*key.shape[:-1], -1)
        weights = function(**arguments | {"value": identity})
        self.weights.append(weights if weights.dim() == 4 else weights[:, None])
        self.has_softmax |= function is scaled_dot_product_attention
        return function(**arguments)


class ScaledScores(_Interceptor):
    """Multiplies each query's scores, any bias included, by a function of how many keys it sees."""

    def __init__(self, factor_of: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._factor_of = factor_of

    def attend(self, function: Callable[..., Tensor], arguments: dict[str, Any]) -> Tensor:
        query, mask = arguments["query"], arguments.get("attn_mask")
        factor = self._factor_of(torch.arange(1, 1 + query.shape[-2]))[:, None].to(query)
        arguments["query"] = query * factor
        if mask is not None and mask.is_floating_point():
            arguments["attn_mask"] = mask * factor
        return function(**arguments)
