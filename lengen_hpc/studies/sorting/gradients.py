"""A training step's samples and their gradient, by the plain path or the fast one."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from lengen_hpc.studies.sorting.data import Batch, Sampler
from lengen_hpc.training.devices import autocast
from lengen_hpc.training.folded.model import backpropagate
from lengen_hpc.training.graphs import Graphs
from lengen_hpc.training.transformer import Transformer


def backpropagator(
    model: Transformer,
    sampler: Sampler,
    *,
    batch_size: int,
    micro_batch_size: int | None = None,
    fast_path: bool,
    cuda_graphs: bool = False,
) -> Callable[[int], Tensor]:
    """A function that draws a batch of a given length, adds its gradient, and returns its loss."""
    add_gradient = fast_gradient if fast_path else plain_gradient

    def on_fresh_batch(length: int) -> Tensor:
        return add_gradient(model, sampler.draw(batch_size, length), micro_batch_size)

    if cuda_graphs and sampler.generator.device.type == "cuda":
        return Graphs(on_fresh_batch, model, sampler.generator)
    return on_fresh_batch


def plain_gradient(model: Transformer, batch: Batch, micro_batch_size: int | None) -> Tensor:
    """Add the gradient of the batch's mean loss to the model's, and return that loss."""
    losses = []
    for part in batch.split(micro_batch_size):
        with autocast(part.tokens.device):
            loss = functional.cross_entropy(
                part.logits(model).flatten(0, 1), part.answers.flatten()
            )
        loss = loss * (len(part.answers) / len(batch.answers))
        torch.autograd.backward(loss)
        losses.append(loss.detach())
    return torch.stack(losses).sum()


def fast_gradient(model: Transformer, batch: Batch, micro_batch_size: int | None) -> Tensor:
    """As `plain_gradient`, for a model without positions."""
    # After the numbers and the separator, a sample holds nothing new.
    keys = batch.answers.shape[1] + 1
    return backpropagate(model, batch.tokens, batch.answers, keys=keys, at_once=micro_batch_size)
