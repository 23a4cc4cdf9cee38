"""Training on a GPU. These need torch alone: `python tests/gpu/test_gpu.py`.

With LENGEN_TEST_DEVICE=cpu they run on the CPU, which checks the tests and not the GPU code.
"""

import copy
import itertools
import os
import sys
import unittest
import warnings
from functools import partial
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[2]))
sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from dataclasses import replace

from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.training.devices import choose_device
from lengen_hpc.training.encodings import INDEX_ENCODINGS
from lengen_hpc.training.fast.folded.gradient import folded_gradient
from lengen_hpc.training.gradients import backpropagator, plain_gradient, scored_logits
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.resuming import TrainingState
from lengen_hpc.training.streams import stream
from lengen_hpc.training.trainer import Schedule, Trainer
from models import loss_and_gradients, random_model

DEVICE = os.environ.get("LENGEN_TEST_DEVICE", "cuda")
WAYS = [
    {"fast_path": fast_path, "cuda_graphs": cuda_graphs}
    for fast_path, cuda_graphs in itertools.product([False, True], {False, DEVICE == "cuda"})
]
STEPS = 300


class Run:
    def __init__(self, device=DEVICE, lengths=(3,), saved=None, fast_path=False, cuda_graphs=False):
        device = choose_device(device)
        self.lengths = lengths
        self.model = random_model(0, vocab_size=9, n_embd=32, n_layers=1, use_mlp=False).to(device)
        schedule = Schedule(lr=0.01, min_lr=1e-4, warmup_iters=4, max_iters=STEPS)
        self.trainer = Trainer(self.model, schedule)
        self.rngs = {"samples": stream(0, "samples", device)}
        self.state = TrainingState({"trainer": self.trainer, **self.rngs})
        if saved:
            self.state.load(saved)
        self.backpropagate = backpropagator(
            self.model,
            lambda lengths: Sorting(8).draw(lengths[0], 32, self.rngs["samples"]),
            folded_gradient if fast_path else plain_gradient,
            graph_rngs=self.rngs.values() if cuda_graphs else (),
        )

    def save(self):
        return self.state.save(self.trainer.step)

    def until(self, last_step):
        """Train up to this step, and return the losses."""
        lengths = [self.lengths[n % len(self.lengths)] for n in range(self.trainer.step, last_step)]
        steps = (partial(self.backpropagate, range(k, k + 1)) for k in lengths)
        return torch.stack(list(map(self.trainer.advance, steps)))

    def draw(self, size):
        return Sorting(8).draw(3, size, self.rngs["samples"])

    def exact_match(self):
        batch = self.draw(200)
        return (scored_logits(self.model, batch).argmax(-1) == batch.targets).all(1).float().mean()


@unittest.skipUnless(DEVICE == "cpu" or torch.cuda.is_available(), "needs a CUDA GPU")
class OnTheGpu(unittest.TestCase):
    def test_the_fast_path_gives_the_loss_and_gradients_of_the_plain_one_on_a_cpu(self):
        batch = Sorting(9).draw(4, 7, stream(0, "test"))
        on_device = batch.to(DEVICE)
        for layers, mlp, norm, heads in itertools.product([1, 2], [0, 1], [0, 1], [1, 2]):
            shape = {"n_layers": layers, "use_mlp": mlp, "use_layernorm": norm, "n_heads": heads}
            with self.subTest(**shape):
                plain = loss_and_gradients(plain_gradient, random_model(**shape).double(), batch)
                model = random_model(**shape).double().to(DEVICE)
                fast = loss_and_gradients(folded_gradient, model, on_device)
                torch.testing.assert_close(fast, plain, check_device=False)

    def test_every_position_encoding_gives_the_gradients_that_it_does_on_a_cpu(self):
        batch = Sorting(9).draw(4, 7, rng := stream(0, "test"))
        batch = replace(batch, positions=random_positions(8, 40, rng))
        for position in INDEX_ENCODINGS:
            with self.subTest(position=position):
                model = random_model(position=position, learned_positions=40, n_heads=2).double()
                on_device = copy.deepcopy(model).to(DEVICE)
                torch.testing.assert_close(
                    loss_and_gradients(plain_gradient, on_device, batch.to(DEVICE)),
                    loss_and_gradients(plain_gradient, model, batch),
                    check_device=False,
                    rtol=1e-4,
                    atol=1e-5,
                )

    def test_samples_are_distinct_numbers_made_on_the_device(self):
        answers = Sorting(16).draw(12, 999, stream(0, "test", DEVICE)).targets
        assert answers.device.type == DEVICE
        assert (answers.diff() > 0).all()
        assert answers.unique().tolist() == list(range(16))

    def test_every_way_learns_to_sort(self):
        for way in WAYS:
            with self.subTest(**way):
                run = Run(**way)
                run.until(STEPS)
                assert run.exact_match() > 0.9

    def test_graphs_change_neither_the_samples_nor_the_losses(self):
        for fast_path in (False, True):
            with self.subTest(fast_path=fast_path):
                eager, graphed = (
                    Run(lengths=(2, 4, 3), fast_path=fast_path, cuda_graphs=cuda_graphs)
                    for cuda_graphs in (False, True)
                )
                self.assert_alike(graphed, graphed.until(9), eager, eager.until(9))

    def test_a_restored_run_goes_on_as_the_whole_one_does(self):
        for way in WAYS:
            with self.subTest(**way):
                whole = Run(lengths=(2, 4, 3), **way)
                whole.until(4)
                rest = Run(lengths=(2, 4, 3), saved=whole.save(), **way)
                self.assert_alike(rest, rest.until(9), whole, whole.until(9))

    def test_a_run_goes_on_from_a_gpu_or_on_one(self):
        for first, then in {(DEVICE, "cpu"), ("cpu", DEVICE)}:
            with self.subTest(first=first), warnings.catch_warnings(action="ignore"):
                begun = Run(first, fast_path=False)
                begun.until(40)
                rest = Run(then, saved=begun.save(), fast_path=False)
                rest.until(STEPS)
                assert rest.exact_match() > 0.9

    @unittest.skipUnless(DEVICE == "cuda", "only a GPU is waited for")
    def test_a_step_never_waits_for_the_gpu(self):
        for way in WAYS:
            with self.subTest(**way):
                run = Run(**way)
                run.until(1)
                torch.cuda.set_sync_debug_mode("error")
                try:
                    losses = run.until(3)
                finally:
                    torch.cuda.set_sync_debug_mode("default")
                assert losses.isfinite().all()

    def assert_alike(self, run, losses, other, other_losses):
        """A GPU sums in no fixed order, so only the samples are equal bit for bit."""
        torch.testing.assert_close(losses, other_losses, rtol=0.01, atol=0)
        assert torch.equal(run.draw(9).tokens, other.draw(9).tokens)


if __name__ == "__main__":
    unittest.main()
