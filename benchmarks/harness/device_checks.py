"""Checks that each study's training works on a device. They need only torch and numpy.

The studies' parameter classes and recipes need pydantic. So a namespace stands in for the
parameters here, and `Run` stands in for a recipe. The problems, the model, the gradient, the
optimizer and the resume checkpoint are the real ones.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from lengen_hpc.problems import Ints, PromptProblem
from lengen_hpc.problems.arrays import uniform
from lengen_hpc.studies.addition.problem import Addition
from lengen_hpc.studies.addition.tokens import FIRST_HINT
from lengen_hpc.studies.charlm.problem import Corpus, NextCharacter
from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.training.architecture import Architecture, BlockStyle
from lengen_hpc.training.batches import Batch, Rngs
from lengen_hpc.training.devices import choose_device
from lengen_hpc.training.encodings import Encoding
from lengen_hpc.training.fast.packed.gradient import packed_gradient
from lengen_hpc.training.global_rngs import seeded_global_rngs
from lengen_hpc.training.gradients import AddGradient, backpropagator, plain_gradient
from lengen_hpc.training.lstm import Lstm
from lengen_hpc.training.precision import training_in
from lengen_hpc.training.resuming import TrainingState
from lengen_hpc.training.streams import stream
from lengen_hpc.training.token_model import TokenModel
from lengen_hpc.training.trainer import Schedule, Trainer
from lengen_hpc.training.transformer import Transformer

STEPS, FEW_STEPS, POSITIONS, LEVELS = 60, 5, 128, 2
GENERATORS = ("samples", "sums", "writing", "windows", "places")


class Copy(PromptProblem):
    vocab_size = 8

    def prompts(self, lengths: Ints, rng: np.random.Generator) -> Ints:
        return uniform(self.vocab_size, lengths, rng)

    def answers(self, prompts: Ints) -> Ints:
        return prompts


def copy_batch(lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
    problem = Copy()
    rng = np.random.default_rng(int(torch.randint(2**62, (), generator=rngs["samples"])))
    drawn = problem.draw_lengths(lengths[0], lengths[-1], size, rng)
    return Batch.of_examples(problem.draw(drawn, rng), problem.token("PAD"))


def coupled_batch(lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
    """Return a batch of the copying problem with two levels of made-up positions."""
    batch = copy_batch(lengths, size, rngs)
    shape = (*batch.tokens.shape, LEVELS)
    return replace(batch, positions=torch.randint(POSITIONS, shape, generator=rngs["places"]))


def sorting_batch(lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
    return Sorting(8).draw(lengths[0], size, rngs["samples"])


class Case(NamedTuple):
    """A small training task: how to draw its batches, and which model to train on them."""

    draw: Callable[[Sequence[int], int, Rngs], Batch]
    vocab_size: int
    lengths: range
    block: BlockStyle = "gelu"
    add_gradient: AddGradient = plain_gradient
    is_lstm: bool = False
    only_encoding: Encoding | None = None
    width: int = 32
    batch_size: int = 16


def cases() -> dict[str, Case]:
    """Return a small training task for each built-in study that trains a model, by its label."""
    settings: dict[str, Any] = {"random_positions_below": None, "position": "none"}
    settings |= {"equal_lengths": True, "format": "reversed", "has_hints": False}
    params = cast(Any, SimpleNamespace(**settings, random_spaces=0))
    corpus = Corpus(Path(__file__).read_text())
    algorithmic = Case(copy_batch, len(Copy().token_names()), range(1, 9), "gpt2")
    return {
        "sorting": Case(sorting_batch, 9, range(4, 5)),
        "addition": Case(Addition(params).batch, FIRST_HINT, range(1, 4), "geglu"),
        "charlm": Case(NextCharacter(corpus, params).batch, corpus.vocab_size, range(16, 17)),
        "algorithmic": algorithmic,
        "algorithmic, packed": algorithmic._replace(add_gradient=packed_gradient),
        "algorithmic, LSTM": algorithmic._replace(is_lstm=True, only_encoding="none"),
        "algorithmic, coupled": algorithmic._replace(draw=coupled_batch, only_encoding="coupled"),
    }


class Run:
    """A model with its optimizer and random generators, set up to train on one device."""

    def __init__(self, case: Case, encoding: Encoding, device: torch.device) -> None:
        architecture = Architecture(
            vocab_size=case.vocab_size,
            n_embd=case.width,
            n_heads=2,
            n_layers=2,
            block=case.block,
            position=encoding,
            learned_positions=POSITIONS,
            position_levels=LEVELS,
        )
        with seeded_global_rngs(0, "weights"):
            lstm = TokenModel(Lstm(case.vocab_size, 4 * case.width, 1), "lstm", case.vocab_size)
            model = cast(Transformer, lstm) if case.is_lstm else Transformer(architecture)
        self.model = model.to(device)
        schedule = Schedule(lr=3e-3, min_lr=1e-3, warmup_iters=0, max_iters=2 * STEPS)
        self._trainer = Trainer(self.model, schedule, clip_norm=1)
        drawn_on = device if case.draw is sorting_batch else "cpu"
        self.rngs = {name: stream(0, name, drawn_on) for name in GENERATORS}
        self.state = TrainingState({"trainer": self._trainer, **self.rngs})
        backpropagate = backpropagator(
            self.model,
            lambda lengths: case.draw(lengths, case.batch_size, self.rngs),
            case.add_gradient,
        )
        self._backpropagate = partial(backpropagate, case.lengths)

    def train(self, steps: int) -> Tensor:
        """Take `steps` training steps, and return the loss of each."""
        return torch.stack([self._trainer.advance(self._backpropagate) for _ in range(steps)])


def agrees_with_the_cpu(case: Case, encoding: Encoding, device_name: str) -> bool:
    """Return whether the float32 gradient on the device is within 0.1 % of that on the CPU."""
    run, device = Run(case, encoding, torch.device("cpu")), choose_device(device_name, tf32=False)
    run.train(FEW_STEPS)  # The zero biases of an untrained model would hide errors.
    run.model.zero_grad()
    batch, on_device = case.draw(case.lengths, 8, run.rngs), copy.deepcopy(run.model)
    with training_in("fp32", device):
        plain_gradient(run.model, batch, None)
        case.add_gradient(on_device.to(device), batch, None)
    expected, actual = _gradient(run.model), _gradient(on_device)
    return bool(torch.dist(actual, expected) < 1e-3 * torch.linalg.vector_norm(expected))


def trains(case: Case, encoding: Encoding, device_name: str) -> bool:
    """Return whether a short training run in the default precision lowers the loss by a tenth."""
    losses = Run(case, encoding, choose_device(device_name)).train(STEPS)
    return bool(losses[-10:].mean() < 0.9 * losses[0])


def resumes(case: Case, encoding: Encoding, device_name: str) -> bool:
    """Return whether a run that resumes from a checkpoint has an uninterrupted run's losses."""
    original, resumed = (Run(case, encoding, choose_device(device_name)) for _ in range(2))
    original.train(FEW_STEPS)
    resumed.state.load(original.state.save(FEW_STEPS))
    # A GPU sums in no fixed order, so the losses are only close.
    return torch.allclose(resumed.train(FEW_STEPS), original.train(FEW_STEPS), rtol=3e-3)


def never_waits(case: Case, encoding: Encoding, device_name: str) -> bool:
    """Take a few training steps, and raise an error if one makes the host wait for the GPU."""
    run = Run(case, encoding, choose_device(device_name))
    run.train(1)  # Libraries may wait as they set themselves up.
    torch.cuda.set_sync_debug_mode("error")
    try:
        run.train(FEW_STEPS)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return True


def algorithmic_step(device_name: str, is_packed: bool) -> Callable[[], object]:
    """Return a function that takes one step of the algorithmic study at its published size."""
    case = cases()["algorithmic, packed" if is_packed else "algorithmic"]
    case = case._replace(lengths=range(1, 51), width=64, batch_size=64)
    return partial(Run(case, "learned", choose_device(device_name)).train, 1)


def _gradient(model: Transformer) -> Tensor:
    gradients = [cast(Tensor, parameter.grad) for parameter in model.parameters()]
    return torch.cat([gradient.flatten().cpu() for gradient in gradients])


Check = Callable[[Case, Encoding, str], bool]
CHECKS: dict[str, Check] = {
    "agrees with the CPU": agrees_with_the_cpu,
    "trains": trains,
    "resumes": resumes,
}
GPU_CHECKS: dict[str, Check] = {"never waits": never_waits}
