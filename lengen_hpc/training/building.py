"""Building the model, the trainer and the loss function from a task's parameters."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.errors import InputError
from lengen_hpc.problems.inputs import POSITIONS
from lengen_hpc.sweep.arguments import arguments_of
from lengen_hpc.sweep.components import Component, component_of
from lengen_hpc.training.global_rngs import seeded_global_rngs
from lengen_hpc.training.gradients import Objective
from lengen_hpc.training.loop_params import DECAYING_SCHEDULES, LoopParams
from lengen_hpc.training.model_inputs import NO_INPUTS, Inputs
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.parts import ENCODING_ARGUMENTS
from lengen_hpc.training.streams import stream
from lengen_hpc.training.token_model import TokenModel, run_once, users_module
from lengen_hpc.training.trainer import Model, Schedule, Trainer
from lengen_hpc.training.transformer import Transformer


def build_model(
    params: TrainedParams, vocab_size: int, example_inputs: Inputs = NO_INPUTS
) -> Transformer:
    """Build the untrained model that the parameters describe.

    The task's seed decides the weights, even if a user's code draws them from a global generator.
    """
    architecture, seed = params.architecture_for(vocab_size), params.weights_and_data_seeds[0]
    if params.takes_positions:
        levels = example_inputs[POSITIONS][0, 0].numel()
        architecture = replace(architecture, position_levels=levels)
    generator = stream(seed, "weights")
    if builder := component_of(params, "model"):
        build = builder.bound(params)
        with seeded_global_rngs(seed, "weights"):
            module = build(vocab_size=vocab_size)
            wrapped = TokenModel(module, builder.name, vocab_size, example_inputs)
            if any(map(nn.parameter.is_lazy, wrapped.parameters())):
                # Lazy modules create their weights in the first forward pass.
                run_once(wrapped, torch.zeros(2, 2, dtype=torch.long))
        return cast(Transformer, wrapped)
    model = Transformer(architecture, generator)
    if encoding := component_of(params, "position"):
        encoding_class, from_spec = encoding.load(), encoding.keywords(params)
        values = (architecture, generator, params.max_positions)
        offered = dict(zip(ENCODING_ARGUMENTS, values, strict=True))
        accepted = {argument.name for argument in arguments_of(encoding_class)}
        supplied = {name: value for name, value in offered.items() if name in accepted}
        with seeded_global_rngs(seed, "positions"):
            model.positions = encoding_class(**supplied, **from_spec)
    return model


def build_trainer(
    params: LoopParams, model: Model, decaying: tuple[type[nn.Module], ...]
) -> Trainer[Model]:
    shape, optimizer = (
        cast(Component, component_of(params, name)).bound(params, for_training=True)
        for name in ("schedule", "optimizer")
    )
    schedule = Schedule(
        lr=params.lr,
        min_lr=params.min_lr if params.schedule in DECAYING_SCHEDULES else 0,
        warmup_iters=params.warmup_iters,
        max_iters=params.max_iters,
        shape=shape,
    )
    decay, clip_norm = params.weight_decay, params.clip_norm
    return Trainer(model, schedule, decay, clip_norm, optimizer=optimizer, decaying=decaying)


def build_objective(params: LoopParams, model: nn.Module) -> Objective:
    if not (component := component_of(params, "objective")):
        return functional.cross_entropy
    function, module = component.bound(params, for_training=True), users_module(model)

    def objective(logits: Tensor, targets: Tensor) -> Tensor:
        loss = function(logits, targets, module)
        if not (isinstance(loss, Tensor) and loss.dim() == 0 and loss.requires_grad):
            raise InputError(
                f"the objective {component.name} gave {loss!r:.60}; it must give the mean loss, "
                "as a scalar tensor that requires a gradient"
            )
        return loss

    return objective
