"""Switching off a model's dropout, while all else stays in training mode.

Two paths draw different dropout masks. That changes a gradient but not its distribution, so the
paths are compared without dropout.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from lengen_hpc.training.transformer import Attention, Mlp, Transformer

DROPOUT_LAYERS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.AlphaDropout)
DROPOUT_FUNCTIONS = (functional.dropout, functional.dropout1d, functional.dropout2d)
ATTENTION_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


def switch_off_dropout_layers(model: nn.Module) -> None:
    """Switch off the dropout of our layers and of torch's, for good."""
    has_our_dropout = isinstance(model, Transformer) and model.architecture.options.dropout
    for module in model.modules():
        if isinstance(module, DROPOUT_LAYERS):
            module.p = 0.0
        elif isinstance(module, nn.MultiheadAttention | nn.RNNBase):
            module.dropout = 0.0
        elif has_our_dropout and isinstance(module, Transformer | Attention | Mlp):
            module.training = False


class NoDropoutCalls(TorchFunctionMode):
    """A context that skips the dropout which a user's own layers ask of torch's functions."""

    skipped = False
    """Whether any dropout has been skipped."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function in DROPOUT_FUNCTIONS and kwargs["p"] and kwargs["training"]:
            self.skipped = True
            return args[0]
        if function is functional.scaled_dot_product_attention:
            named = dict(zip(ATTENTION_ARGUMENTS, args, strict=False), **kwargs)
            self.skipped |= bool(named.pop("dropout_p", 0))
            return function(**named)
        return function(*args, **kwargs)
