"""A study's real training step, taken outside a task so that it can be timed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from lengen_hpc.training.loop_study import LoadingWorkspace
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.study import TrainedStudy


def recipe_step(study: TrainedStudy[Any], params: TrainedParams) -> Callable[[], object]:
    """Build a task's model and optimizer, and return a function that takes one training step."""
    recipe = study.recipe(params, LoadingWorkspace(Path()))
    trainer, _, backpropagate = recipe.set_up()
    return partial(trainer.advance, partial(backpropagate, recipe.params.train_lengths))
