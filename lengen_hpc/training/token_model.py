"""The wrapper that lets any module from tokens to logits stand in for the transformer."""

from contextlib import nullcontext
from typing import Any, cast

from torch import Tensor, nn

from lengen_hpc.errors import InputError
from lengen_hpc.training.precision import without_autocast


def users_module(model: nn.Module) -> nn.Module:
    """Return the module as its author knows it, without our `TokenModel` around it."""
    return model.module if isinstance(model, TokenModel) else model


class TokenModel(nn.Module):
    """Gives a module from tokens to logits the transformer's `forward`, and checks its output.

    Its `state_dict` is that module's own, so that a checkpoint fits the module without this class.
    """

    def __init__(self, module: object, name: str, vocab_size: int) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputError(f"{name} returned {type(module).__name__}, and not a torch.nn.Module")
        if not any(weights.requires_grad for weights in module.parameters()):
            raise InputError(f"{name} returned a module with no parameter to train")
        self.module, self.name, self.vocab_size = module, name, vocab_size

    def forward(self, tokens: Tensor, start: int = 0, places: Tensor | None = None) -> Tensor:
        # cuDNN's autocast is always to fp16, in which small gradients vanish without loss scaling.
        is_cudnn = not tokens.is_cpu and any(isinstance(it, nn.RNNBase) for it in self.modules())
        with without_autocast(tokens.device) if is_cudnn else nullcontext():
            logits, wanted = self.module(tokens), [*tokens.shape, self.vocab_size]
        found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        if found != wanted:
            raise InputError(
                f"the model {self.name} gave {found} for tokens of shape {wanted[:2]}; "
                f"it must give one tensor of logits, of shape {wanted}"
            )
        return cast(Tensor, logits[:, start:])

    def state_dict(self, *given: Any, **named: Any) -> Any:
        return self.module.state_dict(*given, **named)

    def load_state_dict(self, *given: Any, **named: Any) -> Any:
        return self.module.load_state_dict(*given, **named)
