"""The class that every study extends, with the types that a user's subclass needs."""

from collections.abc import Mapping
from typing import ClassVar, TypeVar

from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.reporter import Finding, FinishedRuns, Reporter
from lengen_hpc.sweep.task_runner import Outcome, TaskRunner, Workspace

__all__ = ["Finding", "FinishedRuns", "Outcome", "Study", "Workspace"]

P = TypeVar("P", bound=Params)


class Study(TaskRunner[P], Reporter[P]):
    """One kind of experiment: how its tasks run (`TaskRunner`) and are reported (`Reporter`).

    The login node imports a study's module, so import torch, pandas and seaborn inside the
    methods that need them.
    """

    # The usual names. They serve functions, commands, and classes that declare no others.
    method_parameters: ClassVar[tuple[str, ...]] = ("model", "position", "method")
    problem_parameters: ClassVar[tuple[str, ...]] = ("problem",)
    rate_parameters: ClassVar[tuple[str, ...]] = ("lr",)
    method_fallbacks: ClassVar[Mapping[str, str]] = {"position": "model"}
    self_explaining_parameters: ClassVar[tuple[str, ...]] = ("regime",)
    weight_seeds: ClassVar[tuple[str, ...]] = ("init_seed",)
    training_curves: ClassVar[tuple[str, ...]] = ("loss", "lr")
