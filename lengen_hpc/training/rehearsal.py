"""A short trial of a training task, which times steps and scoring, and tries faster settings."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lengen_hpc.sweep.rehearsal import Rehearsal, Settings, SpeedUp, TaskTiming
from lengen_hpc.training.devices import in_eval_mode, keep_freed_memory
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.precision import training_in
from lengen_hpc.training.recipe import Recipe
from lengen_hpc.training.resuming import TrainingState
from lengen_hpc.worker.faults import describe_error

SECONDS_TO_TIME = 3.0
FEWEST_TIMED_STEPS, MOST_TIMED_STEPS, COMPARED_STEPS = 3, 32, 4
# The relative error that a speed-up may cause in the loss and the gradient.
TOLERANCE_IN_FLOAT32, TOLERANCE_IN_BF16_OR_TF32 = 1e-3, 5e-2

# Plain autograd needs several times more memory than the fast path, so it gets micro-batches.
MOST_SAMPLES_ON_PLAIN_PATH = 256

Lengths = Sequence[int]
"""The lengths that one batch is drawn from."""


class TrainedRehearsal(Rehearsal):
    def __init__(self, make_recipe: Callable[[Any], Recipe[Any]], params: TrainedParams) -> None:
        self._make_recipe, self._params = make_recipe, params

    def measure(self) -> TaskTiming:
        began = time.perf_counter()
        run, params = self._run, self._params
        longest_batch = run.typical_lengths(MOST_TIMED_STEPS)[-1]
        run.time_steps([longest_batch])  # The first step compiles loops and starts libraries.
        start_up = time.perf_counter() - began
        affordable = int(SECONDS_TO_TIME / run.time_steps([longest_batch]))
        count = min(max(affordable, FEWEST_TIMED_STEPS), MOST_TIMED_STEPS)
        step = run.seconds_a_step(run.typical_lengths(count))

        final_lengths = run.recipe.batches.existing(params.finally_scored_lengths)
        longest = max(final_lengths)
        scoring = run.time_scoring(longest)
        # A scoring is taken to cost in proportion to its length and its samples.
        per_length = scoring / max(longest, 1) * (1 + len(run.recipe.further_tests))
        curve = per_length * sum(run.recipe.batches.existing(params.scored_lengths))
        curve *= params.samples_during_training / params.eval_samples
        return TaskTiming(
            step_seconds=step,
            longest_length=longest,
            longest_scoring_seconds=scoring,
            steps=params.max_iters,
            training_seconds=params.max_iters * step + (params.evaluations - 1) * curve,
            fixed_seconds=start_up + per_length * sum(final_lengths),
        )

    def save(self) -> bytes:
        return self._run.state.save(self._run.trainer.step)

    def resume(self, saved: bytes) -> None:
        run = self._new_run({})
        run.state.load(saved)
        run.time_steps(run.typical_lengths(1))

    def try_speed_ups(self) -> list[SpeedUp]:
        run = self._new_run({})
        candidates = list(speed_up_settings(self._params, on_gpu=run.is_on_gpu))
        if not candidates:
            return []
        is_exact = not run.is_on_gpu and run.params.precision != "bf16"
        tolerance = TOLERANCE_IN_FLOAT32 if is_exact else TOLERANCE_IN_BF16_OR_TF32
        default = run.trial()
        del run  # Frees its memory, so that each trial has as much as a real task.
        return [self._try(settings, default, tolerance) for settings in candidates]

    def _try(self, settings: Settings, default: "_Trial", tolerance: float) -> SpeedUp:
        try:
            trial = self._new_run(settings).trial()
        except Exception as error:  # A speed-up that fails is one to leave off.
            return SpeedUp(settings=settings, objection=f"it fails with {describe_error(error)}")
        pairs = {
            "loss": (trial.losses, default.losses),
            "gradient": (trial.gradient, default.gradient),
        }
        for name, (actual, expected) in pairs.items():
            difference = float((actual - expected).norm() / expected.norm())
            if not difference <= tolerance:
                objection = (
                    f"the {name} differs by {difference:.1%} from that of the default settings"
                )
                return SpeedUp(settings=settings, objection=objection)
        return SpeedUp(settings=settings, speed=default.step_seconds / trial.step_seconds)

    @cached_property
    def _run(self) -> "_Run":
        return self._new_run({})

    def _new_run(self, settings: Settings) -> "_Run":
        return _Run(self._make_recipe(self._params.model_copy(update=settings)))


class _Trial(NamedTuple):
    """The losses, the gradient and the step time that one choice of settings gives.

    Every trial uses the same batches and the same untrained weights, so trials can be compared.
    """

    losses: Tensor
    gradient: Tensor
    """The gradient of all weights, summed over the batches, as one vector."""
    step_seconds: float


class _Run:
    """A recipe that is ready to train, so that single steps of chosen lengths can be timed."""

    def __init__(self, recipe: Recipe[Any]) -> None:
        keep_freed_memory()
        self.recipe, self.params = recipe, recipe.params
        self.trainer, self._rngs, self._backpropagate = recipe.set_up()
        self.state = TrainingState({"trainer": self.trainer, **self._rngs})
        self.is_on_gpu = recipe.device.type == "cuda"

    def typical_lengths(self, count: int) -> list[Lengths]:
        """Draw the sequence lengths for `count` typical training batches, shortest batch first."""
        draws = 16 * count
        steps = (self.params.max_iters * index // draws for index in range(draws))
        choose = partial(self.recipe.batches.choose_lengths, rngs=self._rngs)
        drawn = sorted((choose(self.params.lengths_at(step)) for step in steps), key=max)
        return drawn[8::16]

    def time_steps(self, batches: Sequence[Lengths]) -> float:
        began = time.perf_counter()
        with training_in(self.params.precision, self.recipe.device):
            for lengths in batches:
                self.trainer.step %= self.params.max_iters  # The schedule ends there.
                self.trainer.advance(partial(self._backpropagate, lengths))
        if self.is_on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - began

    def seconds_a_step(self, batches: Sequence[Lengths]) -> float:
        self.time_steps(batches)  # The first step of each shape is slower.
        passes: list[float] = []
        while sum(passes) < SECONDS_TO_TIME:
            passes.append(self.time_steps(batches))
        return sum(passes) / (len(passes) * len(batches))

    def time_scoring(self, length: int) -> float:
        began = time.perf_counter()
        model, batches = self.trainer.model, self.recipe.batches
        with in_eval_mode(model):
            self.recipe.score_lengths(model, batches, [length], self.params.eval_samples)
        return time.perf_counter() - began

    def trial(self) -> _Trial:
        model, batches = self.trainer.model, self.typical_lengths(COMPARED_STEPS)
        weights = [weights for weights in model.parameters() if weights.requires_grad]
        losses, gradient = [], torch.zeros(sum(map(torch.numel, weights)))
        # Two paths draw different dropout masks. A user's code may have dropout of its own.
        may_drop = self.params.dropout or (self.params.has_other_model and not self.is_on_gpu)
        without_dropout = in_eval_mode(model) if may_drop else nullcontext()
        with training_in(self.params.precision, self.recipe.device), without_dropout:
            for lengths in batches:
                model.zero_grad(set_to_none=False)
                losses.append(self._backpropagate(lengths).item())
                parts = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
                gradient += torch.cat([part.flatten() for part in parts]).cpu()
        return _Trial(torch.tensor(losses), gradient, self.seconds_a_step(batches))


def speed_up_settings(params: TrainedParams, *, on_gpu: bool) -> Iterator[Settings]:
    """Yield changes to the settings that might make training faster.

    The candidates are switching `fast_path` on or off, turning on CUDA graphs, and doing both.
    """
    values, path = vars(params), params.faster_path(on_gpu=on_gpu)
    other_path: Settings = {"fast_path": "off" if path else "on"}
    if path and (params.micro_batch_size or params.batch_size) > MOST_SAMPLES_ON_PLAIN_PATH:
        other_path["micro_batch_size"] = MOST_SAMPLES_ON_PLAIN_PATH
    has_other_path = params.model_copy(update=other_path).faster_path(on_gpu=on_gpu) != path
    if has_other_path:
        yield other_path
    # Last, since a graph that fails can leave CUDA unusable.
    if on_gpu and values.get("cuda_graphs") is False:
        yield {"cuda_graphs": True}
        if has_other_path:
            yield other_path | {"cuda_graphs": True}
