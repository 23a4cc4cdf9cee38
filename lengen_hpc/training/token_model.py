"""A wrapper for training any module that maps tokens to logits, in place of our transformer."""

from collections.abc import Collection
from contextlib import nullcontext
from typing import Any, cast

from torch import Tensor, nn

from lengen_hpc.errors import InputError
from lengen_hpc.training.model_inputs import NO_INPUTS, Inputs, fitted, named_inputs
from lengen_hpc.training.precision import without_autocast


def users_module(model: nn.Module) -> nn.Module:
    """Return the module inside a `TokenModel` wrapper, or the model itself if it is not wrapped."""
    return model.module if isinstance(model, TokenModel) else model


def inputs_taken(model: nn.Module, offered: Collection[str]) -> list[str]:
    """Return those of a problem's inputs that the model's `forward` names."""
    named = named_inputs(users_module(model).forward) if offered else {}
    return [name for name in offered if name in named]


def run_once(model: nn.Module, tokens: Tensor) -> None:
    """Run a model on made-up tokens, with made-up values for whatever else it needs."""
    if isinstance(model, TokenModel):
        examples = model.example_inputs
        rows = [0] * len(tokens)
        names = inputs_taken(model, examples)
        model(tokens, **{name: fitted(examples[name][rows], tokens.shape[1]) for name in names})
    elif getattr(getattr(model, "positions", None), "takes_positions", False):
        levels = cast(Any, model).architecture.position_levels
        model(tokens, places=tokens[..., None].expand(-1, -1, levels).squeeze(-1))
    else:
        model(tokens)


class TokenModel(nn.Module):
    """Wraps a module that maps tokens to logits, so that it can be called like our transformer.

    The wrapper also checks the shape of the logits. Its `state_dict` is the wrapped module's, so a
    checkpoint can be loaded into that module without the wrapper.
    """

    def __init__(
        self, module: object, name: str, vocab_size: int, example_inputs: Inputs = NO_INPUTS
    ) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputError(
                f"the model {name} returned {type(module).__name__}, and not a torch.nn.Module"
            )
        if not any(weights.requires_grad for weights in module.parameters()):
            raise InputError(f"the model {name} has no parameter to train")
        self.module, self.name, self.vocab_size = module, name, vocab_size
        self.example_inputs = dict(example_inputs)
        self._needed = [name for name, needed in named_inputs(module.forward).items() if needed]

    def forward(
        self, tokens: Tensor, start: int = 0, places: Tensor | None = None, **inputs: Tensor
    ) -> Tensor:
        """Return the logits from index `start` on.

        `places` is for our transformer alone. A module gets a problem's positions as an input.
        """
        if lacking := [name for name in self._needed if name not in inputs]:
            raise InputError(
                f"the model {self.name} needs the argument {lacking[0]}, and the problem gives no "
                "input of that name; add it to the problem's `inputs`, or give it a default"
            )
        # cuDNN's autocast is always to fp16, in which small gradients vanish without loss scaling.
        is_cudnn = not tokens.is_cpu and any(
            isinstance(module, nn.RNNBase) for module in self.modules()
        )
        with without_autocast(tokens.device) if is_cudnn else nullcontext():
            logits, wanted = self.module(tokens, **inputs), [*tokens.shape, self.vocab_size]
        actual = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        if actual != wanted:
            raise InputError(
                f"the model {self.name} gave {actual} for tokens of shape {wanted[:2]}; "
                f"it must give one tensor of logits, of shape {wanted}"
            )
        return cast(Tensor, logits[:, start:])

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.load_state_dict(*args, **kwargs)
