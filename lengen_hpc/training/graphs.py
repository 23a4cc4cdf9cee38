"""CUDA graphs: the many small kernels of a step, recorded once and then launched as one."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

# Libraries set themselves up, and gradients get their tensors, before anything is recorded.
WARM_UP_CALLS = 3


class Graphs:
    """Stands in for `backpropagate(length)`, with a graph for each length.

    That function must draw from `generator` alone and never wait for the GPU. The model's gradients
    must be zero at each call, and be zeroed in place.
    """

    def __init__(
        self, backpropagate: Callable[[int], Tensor], model: nn.Module, generator: torch.Generator
    ) -> None:
        self._backpropagate = backpropagate
        self._model = model
        self._generator = generator
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        # One graph runs at a time and leaves only its loss behind, so they can share their memory.
        self._pool = torch.cuda.graph_pool_handle()
        self._recorded: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, length: int) -> Tensor:
        if length not in self._recorded:
            self._recorded[length] = self._record(length)
        graph, loss = self._recorded[length]
        graph.replay()
        return loss.clone()

    def _record(self, length: int) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """It leaves no trace, since a resumed run records at other steps than a whole one."""
        state = self._generator.get_state()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(WARM_UP_CALLS):
                self._backpropagate(length)
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self._generator)
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
            loss = self._backpropagate(length)
        self._generator.set_state(state)
        self._model.zero_grad(set_to_none=False)
        return graph, loss
