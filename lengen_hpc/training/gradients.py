"""A training step's gradient: the forward pass, the loss and micro-batches."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.batches import Batch
from lengen_hpc.training.cuda_graphs import CudaGraphs
from lengen_hpc.training.devices import device_of, send
from lengen_hpc.training.precision import autocast
from lengen_hpc.training.transformer import Transformer

AddGradient = Callable[[Transformer, Batch, int | None], Tensor]
"""Adds the gradient of a batch's mean loss to the model's, and returns that loss.

Its last argument is the micro-batch size.
"""
Objective = Callable[[Tensor, Tensor], Tensor]
"""The mean loss of logits in the shape (scored, vocabulary), given their targets."""
LogitsOf = Callable[[Any, Batch], Tensor]


def backpropagator(
    model: Transformer,
    draw: Callable[[Sequence[int]], Batch],
    add_gradient: AddGradient,
    micro_batch_size: int | None = None,
    *,
    graph_rngs: Iterable[torch.Generator] = (),
) -> Callable[[Sequence[int]], Tensor]:
    """Return a function that draws a batch of given lengths, adds its gradient and gives its loss.

    It is a CUDA graph if any of `graph_rngs`, from which `draw` draws, is on a GPU.
    """

    def backpropagate(lengths: Sequence[int]) -> Tensor:
        return add_gradient(model, draw(lengths), micro_batch_size)

    gpu_rngs = [rng for rng in graph_rngs if rng.device.type == "cuda"]
    return CudaGraphs(backpropagate, model, gpu_rngs) if gpu_rngs else backpropagate


def scored_logits(model: nn.Module, batch: Batch) -> Tensor:
    """Return the teacher-forced logits for `batch.scored(batch.targets)`, through `forward`."""
    tokens, positions = _inputs(batch, device_of(model))
    # A user's model need not take `start` if its problem scores every token.
    start = batch.tokens.shape[1] - batch.targets.shape[1]
    options = {"start": start} if start else {}
    return batch.scored(model(tokens, places=positions, **options))


def stock_logits(model: Transformer, batch: Batch) -> Tensor:
    """`scored_logits` for the stock transformer, whose last MLP can skip the other tokens."""
    if batch.is_scored is None:
        return scored_logits(model, batch)
    device = device_of(model)
    tokens, positions = _inputs(batch, device)
    return model.logits_at(tokens, batch.scored_rows(device), positions)


def _inputs(batch: Batch, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """Send what the model reads. The mask stays, since the host would wait to read it."""
    positions = None if batch.positions is None else send(batch.positions, device)
    return send(batch.tokens, device), positions


def plain_gradient(
    model: nn.Module,
    batch: Batch,
    micro_batch_size: int | None,
    objective: Objective = functional.cross_entropy,
    logits_of: LogitsOf = scored_logits,
) -> Tensor:
    """An `AddGradient` for any model. Each micro-batch weighs as much as it has targets."""
    device, losses = device_of(model), []
    parts = [(it, it.scored(it.targets).flatten()) for it in batch.split(micro_batch_size)]
    scored_tokens = sum(len(targets) for _, targets in parts)
    for part, targets in parts:
        with autocast(device):
            loss = objective(logits_of(model, part).flatten(0, -2), send(targets, device))
        if len(parts) > 1:
            loss = loss * (len(targets) / scored_tokens)
        torch.autograd.backward(loss)
        losses.append(loss.detach())
    return reduce(torch.add, losses)
