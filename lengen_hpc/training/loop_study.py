"""`LoopStudy`: what all studies that use the training loop share, such as their further tests."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from pydantic import ValidationError

from lengen_hpc.errors import InputError, SourceError
from lengen_hpc.store.folder import INPUTS
from lengen_hpc.store.study_changes import explain_refusal, params_to_run
from lengen_hpc.store.task_files import COPY, RESULT, FullResult
from lengen_hpc.sweep.components import (
    component_fields,
    component_of,
    components_of,
    with_components,
)
from lengen_hpc.sweep.own_code import is_import_path
from lengen_hpc.sweep.params import (
    FURTHER_TESTS,
    INHERITED_LENGTHS,
    MODEL_PARTS,
    Conflict,
    Role,
    fields_with,
)
from lengen_hpc.sweep.scores import METRICS_BY_LENGTH, Score, per_test
from lengen_hpc.sweep.study import Outcome, Study, Workspace
from lengen_hpc.training.loop_params import LoopParams

if TYPE_CHECKING:
    from lengen_hpc.report.length_report import LengthReport
    from lengen_hpc.training.loop import TrainingLoop

# These settings change how often or how precisely a task is scored, or add other tests.
NO_EFFECT_ON_WHAT_IS_MEASURED = (
    *("eval_samples", "curve_samples", "eval_every"),
    *(FURTHER_TESTS, INHERITED_LENGTHS),
)

P = TypeVar("P", bound=LoopParams)


class LoopStudy(Study[P]):
    """A study whose tasks run in a `TrainingLoop`, and are scored at several lengths."""

    chooses_device = True
    parameter_labels: ClassVar[Mapping[str, str]] = {
        "stage": "stage",
        "model": "model",
        "regime": "length regime",
        "train_min_length": "shortest training length",
        "train_max_length": "longest training length",
        "max_iters": "number of steps",
        "batch_size": "batch size",
        "lr": "learning rate",
        "warmup_iters": "warm-up",
        "weight_decay": "weight decay",
    }

    @abstractmethod
    def recipe(self, params: P, workspace: Workspace) -> TrainingLoop[P, Any]: ...

    # Submitting.

    def inheriting(self, ancestors: Sequence[P], params: P) -> P:
        return params.after(ancestors)

    def following(self, previous: P, params: P) -> P:
        # By default, a stage on shorter samples keeps its parent's tests.
        tests = params.field_names.longest_test
        if params.longest_seen > params.length_limits[1] and tests not in params.model_fields_set:
            return params.model_copy(update={tests: getattr(previous, tests)})
        return params

    def start_conflicts(self, params: P, previous: P | None) -> Iterable[Conflict]:
        return [Conflict((FURTHER_TESTS,), text) for text in self._complaints_of_tests(params)]

    def why_not_tested(self, params: P, name: str, test: P) -> str | None:
        """Return why the task's model cannot be scored on this extra test, or None if it can."""
        try:
            self.pin(test)
        except SourceError as error:
            return str(error)
        return next((conflict.message for conflict in test.conflicts()), None)

    def _complaints_of_tests(self, params: P) -> Iterator[str]:
        settings = set(fields_with(type(params), Role.EVALUATION))
        settings -= {FURTHER_TESTS, INHERITED_LENGTHS, "eval_every"}
        for name, changes in (params.further_tests or {}).items():
            for key in changes:
                if key not in settings and key.partition(".")[0] not in params.sample_fields:
                    allowed = ", ".join([*params.sample_fields, *sorted(settings)])
                    yield (
                        f"tests.{name}.{key} cannot be set in a test. A test may change only its "
                        f"samples and its scoring; choose from {allowed}"
                    )
                    return
        try:
            for name, test in params.of_further_tests():
                if complaint := self.why_not_tested(params, name, test):
                    yield f"tests.{name}: {complaint}"
        except ValidationError as error:
            yield ": ".join(
                ["tests", *map(str, error.errors()[0]["loc"]), error.errors()[0]["msg"]]
            )

    def import_components(self, tasks: Iterable[P]) -> None:
        """Import the user's code. A stored sweep can be opened without it, but tasks need it."""
        for params in tasks if components_of(self.params_class) else ():
            for name in component_fields(type(params)).keys() - params.unused():
                if component := component_of(params, name):
                    component.load()

    def with_less_gpu_memory(self, params: P) -> P | None:
        size = min(params.micro_batch_size or params.batch_size, params.batch_size)
        return params.model_copy(update={"micro_batch_size": (size + 1) // 2}) if size > 1 else None

    # Running.

    def run(self, params: P, workspace: Workspace) -> Outcome:
        return self.recipe_with_tests(params, workspace).train()

    def score(self, params: P, workspace: Workspace) -> Outcome:
        return self.recipe_with_tests(params, workspace).score_again()

    def recipe_with_tests(self, params: P, workspace: Workspace) -> TrainingLoop[P, Any]:
        recipe = self.recipe(params, workspace)
        for name, test in params.of_further_tests():
            recipe.add_test(name, self.recipe(test, workspace))
        return recipe

    # Reporting.

    def report_class(self) -> type[LengthReport]:
        from lengen_hpc.report.length_report import LengthReport

        return LengthReport

    def train_lengths(self, params: P) -> range:
        return params.train_range

    def seen_ranges(self, params: P) -> list[range]:
        inherited = (range(first, last + 1) for first, last in params.inherited_lengths or ())
        return [self.train_lengths(params), *inherited]

    def params_of_test(self, params: P, test: str, details: Mapping[str, Any]) -> P:
        changes = (params.further_tests or {}).get(test.partition(".")[0])
        return params.model_copy(update=changes) if changes else params

    def test_settings(self, params: P, metric: str) -> dict[str, object]:
        # A model's test-only argument is part of the method, and each metric declares its lengths.
        left_out = {*NO_EFFECT_ON_WHAT_IS_MEASURED, params.field_names.longest_test}
        left_out |= params.unused()
        return {
            name: getattr(params, name)
            for name in fields_with(type(params), Role.EVALUATION)
            if name not in left_out and name.partition(".")[0] not in MODEL_PARTS
        }

    def problem_settings(self, params: P) -> dict[str, object]:
        fields, values = (*params.sample_fields, *params.vocabulary_fields), params.description()
        return {name: values[name] for name in values if name.partition(".")[0] in fields}

    def scores_by_length(
        self, params: P, metrics: Mapping[str, float | None], details: Mapping[str, Any]
    ) -> Iterator[Score]:
        for key, metric in METRICS_BY_LENGTH.items():
            for test, scores in per_test(details, key):
                changes = (params.further_tests or {}).get(test.partition(".")[0], {})
                samples = changes.get("eval_samples", params.eval_samples)
                for length, value in scores.items():
                    yield Score(int(length), test + metric, value, samples)
        yield from super().scores_by_length(params, metrics, details)

    # Loading.

    def writes_checkpoint(self, params: P, name: str) -> bool:
        return self.names is not None and self.names.is_written_by(params, name, params.max_iters)

    def params_of(self, path: Path, identity: Mapping[str, Any]) -> P:
        """Return the full parameters for loading the checkpoint at `path` on the CPU.

        `identity` holds the parameters that are stored in the checkpoint.
        """
        marks = component_fields(self.params_class)
        for name in (name for name in marks if not marks[name].only_trains):
            named = identity.get(name)
            if is_import_path(named) and (name, named) not in components_of(self.params_class):
                raise InputError(
                    f'{path} needs the {name} "{named}". We import only code that a sweep\'s spec '
                    "names, so load this checkpoint from the folder of the sweep that trained it"
                )
        # The model may depend on evaluation settings too, which only the result has.
        result = FullResult.read(path.with_name(RESULT))
        # A path into the task's copy of the project is of no use once the task has ended.
        lasting = {name: value for name, value in identity.items() if f"/{COPY}/" not in str(value)}
        values = {**identity, **(result.params if result else {}), **lasting, "device": "cpu"}
        params_class = with_components(self.params_class, [values], imports=False)
        try:
            return params_to_run(params_class, values)
        except ValidationError as error:
            change, _ = explain_refusal(error, params_class, values)
            raise InputError(
                f"the parameters stored in {path} are not valid for its study: {change}"
            ) from None


class LoadingWorkspace:
    """A workspace that saves and logs nothing, for a recipe that only loads a checkpoint."""

    stage, previous = 0, None

    def __init__(self, checkpoint: Path) -> None:
        self.folder = checkpoint.parent
        candidates = (parent / INPUTS for parent in checkpoint.parents)
        self.inputs = next(filter(Path.is_dir, candidates), self.folder / INPUTS)

    def restore(self) -> None:
        return None

    def progress(self, step: int, steps: int, state: Callable[[], bytes] | None = None) -> None:
        pass

    def log(self, step: int, row: Mapping[str, Any]) -> None:
        pass
