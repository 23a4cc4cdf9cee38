"""A training step's gradient: the forward pass, the loss, micro-batches and CUDA graphs."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.batches import Batch, Problem
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.precision import autocast
from lengen_hpc.training.stock import logits_at
from lengen_hpc.training.transformer import Transformer

# Before a graph is recorded, libraries must set themselves up and gradients get their tensors.
WARM_UP_CALLS = 3

AddGradient = Callable[[Transformer, Batch, int | None], Tensor]
"""Adds the gradient of a batch's mean loss to the model's, and returns that loss.

Its last argument is the micro-batch size.
"""


def scored_logits(model: nn.Module, batch: Batch) -> Tensor:
    """Return the teacher-forced logits for `batch.scored(batch.targets)`."""
    batch = batch.to(device_of(model))
    if batch.is_scored is not None:
        return logits_at(model, batch.tokens, batch.is_scored, batch.positions)
    # A user's model need not take `start` if its problem scores every token.
    start = batch.tokens.shape[1] - batch.targets.shape[1]
    options = {"start": start} if start else {}
    logits: Tensor = model(batch.tokens, places=batch.positions, **options)
    return logits


def mean_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def plain_gradient(
    model: nn.Module,
    batch: Batch,
    micro_batch_size: int | None,
    mean_loss: Callable[[Tensor, Tensor], Tensor] = mean_cross_entropy,
    logits_of: Callable[[nn.Module, Batch], Tensor] = scored_logits,
) -> Tensor:
    """An `AddGradient` for any model. `mean_loss` is for batches in which every target counts."""
    device, losses = device_of(model), []
    scored_tokens = None if batch.is_scored is None else int(batch.is_scored.sum())
    for part in batch.split(micro_batch_size):
        with autocast(device):
            logits, targets = logits_of(model, part), part.scored(part.targets).to(device)
            if scored_tokens is None:
                loss = mean_loss(logits, targets) * (len(part) / len(batch))
            else:
                total = functional.cross_entropy(logits, targets, reduction="sum")
                loss = total / scored_tokens
        torch.autograd.backward(loss)
        losses.append(loss.detach())
    return torch.stack(losses).sum()


def backpropagator(
    model: Transformer,
    problem: Problem,
    rngs: Mapping[str, torch.Generator],
    *,
    batch_size: int,
    micro_batch_size: int | None = None,
    add_gradient: AddGradient = plain_gradient,
    cuda_graphs: bool = False,
    augment: Callable[[Batch], Batch] = lambda batch: batch,
) -> Callable[[range], Tensor]:
    """Return a function that draws a batch of given lengths, adds its gradient and gives its loss.

    `cuda_graphs` takes effect if the problem draws its batches on a GPU.
    """

    def backpropagate(lengths: range) -> Tensor:
        batch = augment(problem.batch(lengths, batch_size, rngs))
        return add_gradient(model, batch, micro_batch_size)

    gpu_rngs = [rng for rng in rngs.values() if rng.device.type == "cuda"]
    if cuda_graphs and gpu_rngs:
        return CudaGraphs(backpropagate, model, gpu_rngs)
    return backpropagate


class CudaGraphs:
    """Runs `backpropagate(lengths)` as a CUDA graph, recorded once for each range of lengths.

    That function must draw only from `rngs`, and never wait for the GPU. The model's gradients
    must be zero at each call, and be zeroed in place.
    """

    def __init__(
        self,
        backpropagate: Callable[[range], Tensor],
        model: nn.Module,
        rngs: list[torch.Generator],
    ) -> None:
        self._backpropagate = backpropagate
        self._model = model
        self._rngs = rngs
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        # One graph runs at a time and leaves only its loss behind, so they can share their memory.
        self._pool = torch.cuda.graph_pool_handle()
        self._recorded: dict[range, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, lengths: range) -> Tensor:
        if lengths not in self._recorded:
            self._recorded[lengths] = self._record(lengths)
        graph, loss = self._recorded[lengths]
        graph.replay()
        return loss.clone()

    def _record(self, lengths: range) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        # A resumed run records at other steps than an uninterrupted one, so recording must leave
        # the generators and the gradients as they were.
        states = [rng.get_state() for rng in self._rngs]
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(WARM_UP_CALLS):
                self._backpropagate(lengths)
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        # Later releases register a generator on its first use, and warn of this call.
        for rng in self._rngs if torch.__version__ < "2.14.dev0" else ():
            graph.register_generator_state(rng)
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
            loss = self._backpropagate(lengths)
        for rng, state in zip(self._rngs, states, strict=True):
            rng.set_state(state)
        self._model.zero_grad(set_to_none=False)
        return graph, loss
