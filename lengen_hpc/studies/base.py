"""What the built-in studies share: the report by length, and the estimates for a problem."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from lengen_hpc.errors import InputError, warn
from lengen_hpc.explain.explanation import Explanation
from lengen_hpc.store.task_files import RESULT, FullResult
from lengen_hpc.sweep.components import component_fields, component_of, components_of
from lengen_hpc.sweep.params import Params, hashable, is_seed
from lengen_hpc.sweep.scores import METRICS_BY_LENGTH, Score
from lengen_hpc.sweep.study import Finding, FinishedRuns, Study
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.cost import BatchShape, step_seconds
from lengen_hpc.training.problem_params import ProblemParams, redefined_regime_fields
from lengen_hpc.training.study import LoadingWorkspace, TrainedStudy

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from lengen_hpc.report.by_length import LengthReport
    from lengen_hpc.report.runs import Runs

SCORING_SHARE_OF_A_STEP = 1 / 3
SECONDS_TO_BUILD_AND_SAVE = 0.3
BYTES_PER_WEIGHT = 4

P = TypeVar("P", bound=Params)
T = TypeVar("T", bound=ProblemParams)


class LengthStudy(Study[P]):
    """A study whose tables, findings and figures come from a `LengthReport`."""

    _last_report: LengthReport | None = None

    @abstractmethod
    def report_class(self) -> type[LengthReport]:
        """Import the study's report, which needs pandas and seaborn, and return its class."""

    def tables(self, runs: FinishedRuns) -> dict[str, DataFrame]:
        return self._report(runs).tables()

    def findings(self, runs: FinishedRuns) -> Iterator[Finding]:
        from lengen_hpc.report.pages.findings import length_findings

        return length_findings(self._report(runs))

    def figures(self, runs: FinishedRuns) -> Iterator[tuple[str, Figure]]:
        return self._report(runs).readable_figures()

    def report(self, runs: FinishedRuns) -> str | None:
        return self._report(runs).markdown()

    def _report(self, runs: FinishedRuns) -> LengthReport:
        # Kept, since the tables, findings and figures of the same runs share most of their work.
        if self._last_report is None or self._last_report.runs is not runs:
            self._last_report = self.report_class()(cast("Runs", runs))
        return self._last_report


class ProblemStudy(LengthStudy[T], TrainedStudy[T]):
    """A study that trains a model on a problem, and scores it at each length."""

    preloaded_modules = (*TrainedStudy.preloaded_modules, "lengen_hpc.training.loop")

    @abstractmethod
    def architecture(self, params: T) -> Architecture:
        """Return the model's shape, for estimates."""

    @abstractmethod
    def training_batch(self, params: T, shortest: int, longest: float) -> BatchShape:
        """Return the shape of a typical training batch, when these lengths are allowed."""

    @abstractmethod
    def test_batches(self, params: T, samples: int) -> Iterable[tuple[float, BatchShape]]:
        """Return the batches that score so many samples at every length: how many of each shape."""

    @abstractmethod
    def log_bytes(self, params: T) -> int:
        """Estimate the size of the task's metrics log and result."""

    def takes_fast_path(self, params: T, *, on_gpu: bool) -> bool:
        return False

    def pin(self, params: T) -> T:
        if names := redefined_regime_fields(type(params)):
            warn(
                f"Warning: {type(params).__name__} defines its own {', '.join(names)}, so the "
                f"built-in loop keeps to the {params.default_regime} regime."
            )
        _warn_of_arguments_left_unset(params)
        return params

    def prepare(self, tasks: Iterable[T], inputs: Path) -> Mapping[str, bytes]:
        # A stored sweep opens without the user's code, and its tasks cannot run without it.
        for params in tasks if components_of(self.params_class) else ():
            for name in component_fields(type(params)).keys() - params.unused():
                if component := component_of(params, name):
                    component.load()
        return {}

    def cost(self, params: T, *, training: bool, on_gpu: bool) -> float:
        # Worked out once for all seeds, since a large sweep would otherwise spend seconds here.
        key = training, on_gpu, hashable(list((vars(params) | self._no_seeds).values()))
        if key not in self._costs:
            self._costs[key] = self._cost(params, training=training, on_gpu=on_gpu)
        return self._costs[key]

    @cached_property
    def _costs(self) -> dict[object, float]:
        return {}

    @cached_property
    def _no_seeds(self) -> dict[str, None]:
        return dict.fromkeys(filter(is_seed, self.params_class.model_fields))

    def _cost(self, params: T, *, training: bool, on_gpu: bool) -> float:
        model = self.architecture(params)

        def scoring_seconds(samples: int) -> float:
            batches = self.test_batches(params, samples)
            steps = sum(n * step_seconds(model, shape, on_gpu, False) for n, shape in batches)
            return steps * SCORING_SHARE_OF_A_STEP

        seconds = SECONDS_TO_BUILD_AND_SAVE + scoring_seconds(params.eval_samples)
        if not training:
            return seconds
        # The middle of each third of the training stands for a curriculum.
        thirds = [params.lengths_at(params.max_iters * sixth // 6) for sixth in (1, 3, 5)]
        batch = self.training_batch(params, thirds[0][0], fmean(each[-1] for each in thirds))
        step = step_seconds(model, batch, on_gpu, self.takes_fast_path(params, on_gpu=on_gpu))
        curves = (params.evaluations - 1) * scoring_seconds(params.samples_during_training)
        return seconds + params.max_iters * step + curves

    def disk_bytes(self, params: T) -> int:
        checkpoints = 1 + (params.max_iters // params.keep_every if params.keep_every else 0)
        weights = self.architecture(params).weights
        return checkpoints * weights * BYTES_PER_WEIGHT + self.log_bytes(params)

    def train_lengths(self, params: T) -> range:
        return params.train_lengths

    def scores_by_length(
        self, params: T, metrics: Mapping[str, float | None], details: Mapping[str, Any]
    ) -> Iterator[Score]:
        for key, metric in METRICS_BY_LENGTH.items():
            for length, value in details.get(key, {}).items():
                yield Score(int(length), metric, value, params.eval_samples)
        yield from super().scores_by_length(params, metrics, details)


class AnswerStudy(ProblemStudy[T]):
    """A study whose samples have a right answer, so that `lengen explain` can find the errors."""

    longest_test: ClassVar[str]
    """The parameter that holds the longest test length."""

    @abstractmethod
    def token_names(self, params: T) -> Sequence[str]: ...

    def tested_at(self, params: T, length: int) -> T:
        """Return parameters that score this length, or raise an InputError that says why not."""
        longest = max(length, getattr(params, self.longest_test))
        changed = params.model_copy(update={self.longest_test: longest})
        if length < 1:
            raise InputError(f"the length {length} cannot be tested: it is below 1")
        if conflict := next(changed.conflicts(), None):
            raise InputError(f"the length {length} cannot be tested: {conflict.message}")
        return changed

    def explain_failure(
        self, params: T, checkpoint: Path, length: int | None, samples: int
    ) -> Explanation:
        from lengen_hpc.explain.diagnosis import Subject, diagnose

        if (result := FullResult.read(checkpoint.with_name(RESULT))) is None or result.diverged:
            raise InputError(f"this task has {'diverged' if result else 'not finished'}")
        params = params.model_copy(update={"device": "auto"})

        def recipe_at(length: int) -> Any:
            return self.recipe(self.tested_at(params, length), LoadingWorkspace(checkpoint))

        scores = self.scores_by_length(params, result.metrics, result.details)
        device = self.recipe(params, LoadingWorkspace(checkpoint)).device
        subject = Subject(
            model=self.load_checkpoint(checkpoint).model.eval().to(device),
            problem_at=lambda length: recipe_at(length).build_problem(),
            token_names=self.token_names(params),
            trained_lengths=self.train_lengths(params),
            scores={each.length: each.value or 0 for each in scores if each.metric == "em"},
        )
        return diagnose(subject, length, samples)


def _warn_of_arguments_left_unset(params: ProblemParams) -> None:
    """Warn if a spec sets `n_embd` or the like, and not a model's own argument of that name."""
    if component := component_of(params, "model"):
        passed = component.keywords(params)
        for argument in component.arguments:
            name, default = argument.name, argument.default
            if name in params.model_fields_set and passed[name] == default != getattr(params, name):
                warn(f"Warning: {name} does not reach {component.name}, whose own is model.{name}.")
