"""Running a training step's batch sampling, forward pass and backward pass as a CUDA graph."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

# Before a graph is recorded, libraries must be initialized and gradient tensors allocated.
WARM_UP_CALLS = 3


class CudaGraphs:
    """Runs `backpropagate(lengths)` as a CUDA graph, recorded once for each range of lengths.

    `backpropagate` must draw random numbers only from `rngs`, and must never wait for the GPU.
    The caller must zero the model's gradients in place before each call.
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
        # The graphs can share memory, since only one runs at a time and only its loss is kept.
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
        # From torch 2.14 on, a generator is registered on first use, and this call gives a warning.
        if torch.__version__ < "2.14.dev0":
            for rng in self._rngs:
                graph.register_generator_state(rng)
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
            loss = self._backpropagate(lengths)
        for rng, state in zip(self._rngs, states, strict=True):
            rng.set_state(state)
        self._model.zero_grad(set_to_none=False)
        return graph, loss
