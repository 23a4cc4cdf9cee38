"""Computing the logits, the loss and the gradient of a batch, one micro-batch at a time."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.batches import Batch
from lengen_hpc.training.cuda_graphs import CudaGraphs
from lengen_hpc.training.devices import device_of, send
from lengen_hpc.training.model_inputs import fitted
from lengen_hpc.training.precision import autocast
from lengen_hpc.training.token_model import inputs_taken
from lengen_hpc.training.transformer import Transformer

AddGradient = Callable[[Transformer, Batch, int | None], Tensor]
"""Takes a model, a batch and a micro-batch size. Adds the gradient of the batch's mean loss to the
model's gradients, and returns that loss."""
Objective = Callable[[Tensor, Tensor], Tensor]
"""Takes logits of shape (scored tokens, vocabulary) and their targets; returns the mean loss."""
LogitsOf = Callable[[Any, Batch], Tensor]


def backpropagator(
    model: Transformer,
    draw: Callable[[Sequence[int]], Batch],
    add_gradient: AddGradient,
    micro_batch_size: int | None = None,
    *,
    graph_rngs: Iterable[torch.Generator] = (),
) -> Callable[[Sequence[int]], Tensor]:
    """Return a function that draws a training batch, backpropagates it, and returns its loss.

    The function takes the lengths that the batch may have. `graph_rngs` are the generators that
    `draw` uses. If any of them is on a GPU, the function runs as a CUDA graph.
    """

    def backpropagate(lengths: Sequence[int]) -> Tensor:
        return add_gradient(model, draw(lengths), micro_batch_size)

    gpu_rngs = [rng for rng in graph_rngs if rng.device.type == "cuda"]
    return CudaGraphs(backpropagate, model, gpu_rngs) if gpu_rngs else backpropagate


def scored_logits(model: nn.Module, batch: Batch) -> Tensor:
    """Run the model's `forward` on a batch, and return the logits for the scored targets only."""
    device, width = device_of(model), batch.tokens.shape[1]
    tokens, positions = _inputs(batch, device)
    inputs = {
        name: send(fitted(batch.inputs[name], width), device)
        for name in inputs_taken(model, batch.inputs)
    }
    start = width - batch.targets.shape[1]
    return batch.scored(model(tokens, start=start, places=positions, **inputs))


def unmodified_logits(model: Transformer, batch: Batch) -> Tensor:
    """Return the logits for a batch's scored targets, faster than `forward` would.

    The last MLP skips the tokens that have no target. The model must be our own `Transformer`, with
    no changes by user code.
    """
    if batch.is_scored is None:
        return scored_logits(model, batch)
    device = device_of(model)
    tokens, positions = _inputs(batch, device)
    return model.logits_at(tokens, batch.scored_rows(device), positions)


def _inputs(batch: Batch, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """Return the batch's tokens and positions on `device`.

    The mask `is_scored` is not moved, since reading it back from a GPU would make the CPU wait.
    """
    positions = batch.token_positions
    return send(batch.tokens, device), None if positions is None else send(positions, device)


def plain_gradient(
    model: nn.Module,
    batch: Batch,
    micro_batch_size: int | None,
    objective: Objective = functional.cross_entropy,
    logits_of: LogitsOf = scored_logits,
) -> Tensor:
    """Add the gradient of a batch's mean loss to the model's gradients, and return that loss.

    This works for any model. Each micro-batch is weighted by its number of scored targets.
    """
    device, losses = device_of(model), []
    parts = [(part, part.scored(part.targets).flatten()) for part in batch.split(micro_batch_size)]
    scored_tokens = sum(len(targets) for _, targets in parts)
    for part, targets in parts:
        with autocast(device):
            loss = objective(logits_of(model, part).flatten(0, -2), send(targets, device))
        if len(parts) > 1:
            loss = loss * (len(targets) / scored_tokens)
        torch.autograd.backward(loss)
        losses.append(loss.detach())
    return reduce(torch.add, losses)
