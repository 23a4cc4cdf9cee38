"""How a spec chooses the model, position encoding, optimizer, schedule and objective.

A spec gives a built-in name, such as `lstm`, or a user's `module:name`. The arguments of the chosen
function or class become parameters, such as `model.hidden`.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.arguments import Argument, arguments_of
from lengen_hpc.sweep.components import NamesComponent
from lengen_hpc.sweep.params import Count
from lengen_hpc.training.optimizers import adamw, constant, cosine, linear, sgd, wsd

if TYPE_CHECKING:
    from torch import nn

# The arguments that we supply to a user's model and encoding. A spec sets the others.
VOCAB_SIZE = "vocab_size"
ENCODING_ARGUMENTS = ("architecture", "generator", "max_positions")


def lstm(vocab_size: int, hidden: Count = 256, layers: Count = 1) -> "nn.Module":
    from lengen_hpc.training.lstm import Lstm

    return Lstm(vocab_size, hidden, layers)


def deltanet(
    vocab_size: int,
    hidden: Count = 128,
    layers: Count = 2,
    heads: Count = 4,
    negative_eigenvalues: bool = False,
) -> "nn.Module":
    from lengen_hpc.training.deltanet import DeltaNet

    return DeltaNet(vocab_size, hidden, layers, heads, negative_eigenvalues)


def _model_arguments(build: Any) -> list[Argument]:
    arguments = list(arguments_of(build)) if callable(build) else []
    if VOCAB_SIZE not in (argument.name for argument in arguments):
        raise InputError(
            f"a model must be a function or class with an argument called {VOCAB_SIZE}"
        )
    return [argument for argument in arguments if argument.name != VOCAB_SIZE]


def _encoding_arguments(encoding: Any) -> list[Argument]:
    from lengen_hpc.training.positions import Positions

    if not (isinstance(encoding, type) and issubclass(encoding, Positions)):
        raise InputError(f"an encoding must be a subclass of {Positions.__module__}.Positions")
    return [
        argument for argument in arguments_of(encoding) if argument.name not in ENCODING_ARGUMENTS
    ]


def _arguments_after(role: str, *supplied: str) -> Callable[[Any], list[Argument]]:
    """Return a function that lists which arguments of a user's function a spec may set.

    We pass the first few arguments ourselves, and `supplied` has their names. A spec may set the
    rest. `role`, such as "an optimizer", is used in the error message.
    """

    def parameters(function: Any) -> list[Argument]:
        arguments = list(arguments_of(function)) if callable(function) else []
        if len(arguments) < len(supplied):
            raise InputError(f"{role} must be a function of ({', '.join(supplied)}, ...)")
        return arguments[len(supplied) :]

    return parameters


def names_optimizer(**adamw_defaults: Any) -> NamesComponent:
    built_in = {"adamw": partial(adamw, **adamw_defaults), "sgd": sgd}
    arguments = _arguments_after("an optimizer", "groups", "lr")
    return NamesComponent(arguments, built_in, usual="adamw", only_trains=True)


SCHEDULES = {"cosine": cosine, "linear": linear, "constant": constant, "wsd": wsd}

NAMES_MODEL = NamesComponent(_model_arguments, {"lstm": lstm, "deltanet": deltanet})
NAMES_ENCODING = NamesComponent(_encoding_arguments)
NAMES_SCHEDULE = NamesComponent(
    _arguments_after("a schedule", "progress"), SCHEDULES, only_trains=True
)
NAMES_OBJECTIVE = NamesComponent(
    _arguments_after("an objective", "logits", "targets", "model"), only_trains=True
)
