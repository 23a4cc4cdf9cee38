"""Timing a pretrained task for `lengen doctor`: a few steps, and one batch of each test length."""

import time
from functools import cached_property, partial

from lengen_hpc.studies.pretrained.language_model import LanguageModel
from lengen_hpc.studies.pretrained.run import PretrainedRecipe
from lengen_hpc.studies.pretrained.scoring import TextAccuracy
from lengen_hpc.sweep.rehearsal import Rehearsal, TaskTiming
from lengen_hpc.training.loop import Training
from lengen_hpc.training.precision import training_in
from lengen_hpc.training.resuming import TrainingState

TIMED_STEPS = 2


class PretrainedRehearsal(Rehearsal):
    def __init__(self, recipe: PretrainedRecipe) -> None:
        self._recipe, self._params = recipe, recipe.params

    def measure(self) -> TaskTiming:
        recipe, params, began = self._recipe, self._params, time.perf_counter()
        if params.max_iters:
            self._take_step()  # The first step compiles loops and starts libraries.
            model = self._training.trainer.model
        else:
            model = recipe.on_device(LanguageModel(params))
        start_up = time.perf_counter() - began
        step = 0.0
        if params.max_iters:
            step = sum(self._take_step() for _ in range(TIMED_STEPS)) / TIMED_STEPS
        seconds = [self._seconds_a_sample(model.eval(), length) for length in params.scored_lengths]
        all_lengths = sum(seconds) * (1 + len(recipe.further_tests))
        curves = (params.evaluations - 1) * params.samples_during_training * all_lengths
        return TaskTiming(
            step_seconds=step or seconds[-1],
            longest_length=params.scored_lengths[-1],
            longest_scoring_seconds=params.eval_samples * seconds[-1],
            steps=params.max_iters,
            training_seconds=params.max_iters * step + curves,
            fixed_seconds=start_up + params.eval_samples * (all_lengths + seconds[0]),
        )

    def save(self) -> bytes:
        if not self._params.max_iters:
            return super().save()
        return self._state.save(self._training.trainer.step)

    def resume(self, saved: bytes) -> None:
        if self._params.max_iters:
            self._state.load(saved)
            self._take_step()

    @cached_property
    def _training(self) -> Training:
        return self._recipe.set_up()

    @property
    def _state(self) -> TrainingState:
        return TrainingState({"trainer": self._training.trainer, **self._training.rngs})

    def _take_step(self) -> float:
        """Take one training step, and return its seconds."""
        trainer, _, backpropagate = self._training
        trainer.step %= self._params.max_iters  # The schedule ends there.
        began = time.perf_counter()
        with training_in(self._params.precision, self._recipe.device):
            trainer.advance(partial(backpropagate, self._params.train_lengths)).item()
        return time.perf_counter() - began

    def _seconds_a_sample(self, model: LanguageModel, length: int) -> float:
        samples, began = self._recipe.batches.samples, time.perf_counter()
        evaluator = self._recipe.evaluator(model, samples, samples.tested)
        batch = next(evaluator.batches(samples.test(length, self._params.eval_samples)))
        evaluator.add(batch, TextAccuracy(), keeps_examples=False)
        return (time.perf_counter() - began) / len(batch)
