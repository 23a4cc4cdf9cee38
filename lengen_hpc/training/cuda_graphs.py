"""Replaying a step's draws, forward pass and backward pass as a CUDA graph."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

# Before a graph is recorded, libraries must set themselves up and gradients get their tensors.
WARM_UP_CALLS = 3


class CudaGraphs:
    """Runs `backpropagate(lengths)` as a CUDA graph, recorded once for each range of lengths.

    That function must draw only from `rngs`, and never wait for the GPU. The model's gradients
    must be zero at each call, and be zeroed in place.
    """

    def __init__(
        self,
        backpropagate: Callable[[Sequence[int]], Tensor],
        model: nn.Module,
        rngs: list[torch.Generator],
    ) -> None:
        self._backpropagate = backpropagate
        self._model = model
        self._rngs = rngs
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        # One graph runs at a time and leaves only its loss behind, so they can share their memory.
        self._pool = torch.cuda.graph_pool_handle()
        self._recorded: dict[Sequence[int], tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, lengths: Sequence[int]) -> Tensor:
        if lengths not in self._recorded:
            self._recorded[lengths] = self._record(lengths)
        graph, loss = self._recorded[lengths]
        graph.replay()
        return loss.clone()

    def _record(self, lengths: Sequence[int]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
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
