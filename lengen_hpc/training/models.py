"""Building the model that a task's parameters name: ours, or with parts of the user's."""

from contextlib import nullcontext
from typing import Any, cast

import torch
from torch import Tensor, nn

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.arguments import arguments_of
from lengen_hpc.sweep.components import component_of
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.global_rngs import seeded_global_rngs
from lengen_hpc.training.model_params import ENCODING_ARGUMENTS, ModelParams
from lengen_hpc.training.precision import without_autocast
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer


def build_model(params: ModelParams, architecture: Architecture, seed: int) -> Transformer:
    """Build the task's model. The seed decides its weights, whichever generator they come from."""
    generator = stream(seed, "weights")
    if builder := component_of(params, "model"):
        build, arguments = builder.load(), builder.keywords(params)
        with seeded_global_rngs(seed, "weights"):
            module = build(vocab_size=architecture.vocab_size, **arguments)
            wrapped = TokenModel(module, builder.name, architecture.vocab_size)
            if any(map(nn.parameter.is_lazy, wrapped.parameters())):
                wrapped(torch.zeros(2, 2, dtype=torch.long))  # That gives the weights their shapes.
        return cast(Transformer, wrapped)
    model = Transformer(architecture, generator)
    if encoding := component_of(params, "position"):
        kind, arguments = encoding.load(), encoding.keywords(params)
        offered = zip(
            ENCODING_ARGUMENTS, (architecture, generator, params.max_positions), strict=True
        )
        wanted = {each.name for each in arguments_of(kind)}
        with seeded_global_rngs(seed, "positions"):
            model.positions = kind(
                **{name: it for name, it in offered if name in wanted}, **arguments
            )
    return model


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
