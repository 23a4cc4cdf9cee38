"""`TrainedStudy`: the base class of every study that trains a model with a `Recipe`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from pydantic import ValidationError

from lengen_hpc.errors import DamagedFileError, InputError, SourceError, warn
from lengen_hpc.store.folder import INPUTS
from lengen_hpc.store.study_changes import explain_refusal, params_to_run
from lengen_hpc.store.task_files import COPY, RESULT, FullResult
from lengen_hpc.sweep.components import (
    component_fields,
    component_of,
    components_of,
    with_components,
)
from lengen_hpc.sweep.costs import TaskCost
from lengen_hpc.sweep.metrics import Metric
from lengen_hpc.sweep.own_code import is_import_path
from lengen_hpc.sweep.params import (
    FURTHER_TESTS,
    INHERITED_LENGTHS,
    MODEL_PARTS,
    Conflict,
    Role,
    fields_with,
    hashable,
    is_seed,
)
from lengen_hpc.sweep.rehearsal import Rehearsal
from lengen_hpc.sweep.scores import METRICS_BY_LENGTH, Score, per_test
from lengen_hpc.sweep.study import Outcome, Study, Workspace
from lengen_hpc.training.cost import Workload, task_seconds
from lengen_hpc.training.encodings import TABLE_ENCODINGS
from lengen_hpc.training.fitting import FitCheck, trained_with
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.parts import NAMES_ENCODING, NAMES_MODEL
from lengen_hpc.training.starting_files import checkpoint_hash, files_to_store

if TYPE_CHECKING:
    from torch import nn

    from lengen_hpc.report.length_report import LengthReport
    from lengen_hpc.training.checkpoints import Checkpoint
    from lengen_hpc.training.recipe import Recipe
    from lengen_hpc.training.transformer import Transformer

IN_DIST_EM = Metric("in_dist_em", "exact match at the training lengths", "higher", True)
GEN_EM = Metric("gen_em", "exact match at the test lengths", "higher")
TOKEN_ACCURACY = Metric("token_acc", "token accuracy", "higher")
LOSS = Metric("loss", "training loss", "lower", on_training_lengths=True)

# These parameters do not affect how long a training step takes.
NO_EFFECT_ON_A_STEP = {
    *("max_iters", "warmup_iters", "curriculum_iters", "lr", "min_lr", "weight_decay"),
    *("init_from", "init_sha256", "keep_every", "save_every_seconds"),
}
# Tasks that agree in these parameters run the same code, though perhaps at different sizes.
CHOOSING_THE_CODE = (
    *("position", "problem", "objective", "optimizer"),
    *("precision", "device", "fast_path", "cuda_graphs"),
)

# These settings change how often or how precisely a task is scored, or add other tests.
NO_EFFECT_ON_WHAT_IS_MEASURED = (
    *("eval_samples", "curve_samples", "eval_every"),
    *(FURTHER_TESTS, INHERITED_LENGTHS),
)

P = TypeVar("P", bound=TrainedParams)
Method = TypeVar("Method", bound=Callable[..., object])


def keeps_the_model(recipe: Method) -> Method:
    """Decorate a study's `recipe` method to say that its recipe does not customize the model.

    The study can then load a checkpoint of our transformer without building the recipe.
    """
    vars(recipe)["keeps_the_model"] = True
    return recipe


class TrainedStudy(Study[P]):
    """A study that uses a `Recipe`, our training loop, to train, score and load its models."""

    preloaded_modules: ClassVar[tuple[str, ...]] = (
        "torch",
        "lengen_hpc.training.recipe",
    )
    chooses_device = True

    parameter_labels: ClassVar[Mapping[str, str]] = {
        "stage": "stage",
        "model": "model",
        "position": "position encoding",
        "n_layers": "depth",
        "n_heads": "number of heads",
        "n_embd": "width",
        "mlp_ratio": "MLP ratio",
        "norm_type": "norm",
        "qk_norm": "QK-norm",
        "attention_scaling": "attention scaling",
        "attention_gate": "attention gate",
        "randomize_positions": "randomized positions",
        "random_offset": "random offsets",
        "max_positions": "number of positions",
        "rope_base": "RoPE base",
        "model.negative_eigenvalues": "negative eigenvalues",
        "regime": "length regime",
        "train_min_length": "shortest training length",
        "train_max_length": "longest training length",
        "max_iters": "number of steps",
        "batch_size": "batch size",
        "lr": "learning rate",
        "warmup_iters": "warm-up",
        "weight_decay": "weight decay",
    }

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        params_class = vars(cls).get("params_class")
        if params_class is None:
            return
        if not issubclass(params_class, TrainedParams):
            raise InputError(
                f"{params_class.__name__} must extend {TrainedParams.__module__}.TrainedParams"
            )
        lacking = [
            name
            for name in dict.fromkeys([*params_class.field_names, "max_positions"])
            if name not in params_class.model_fields and not hasattr(params_class, name)
        ]
        if lacking:
            raise InputError(f"{params_class.__name__} needs the fields {', '.join(lacking)}")
        cls.length_axis = replace(cls.length_axis, train_length=params_class.field_names.longest)

    @abstractmethod
    def recipe(self, params: P, workspace: Workspace) -> Recipe[P]: ...

    def workload(self, params: P) -> Workload | None:
        """Describe the task's model and batches, so that its running time can be estimated.

        Return None if the study has no description. The time is then known only once it is
        measured.
        """
        return None

    # Submitting.

    def pin(self, params: P) -> P:
        if component := component_of(params, "model"):
            passed = component.keywords(params)
            for argument in component.arguments:
                name = argument.name
                is_set = name in params.model_fields_set
                if is_set and passed[name] == argument.default != getattr(params, name):
                    warn(
                        f"Warning: the parameter {name} is not passed to the model "
                        f"{component.name}. To set the model's argument, write model.{name}."
                    )
        if source := params.starting_checkpoint:
            params = params.model_copy(update={"init_sha256": checkpoint_hash(source)})
            return params.after(trained_with(params))
        return params

    def first_stage_only(self) -> tuple[str, ...]:
        return self.params_class.our_name("init_from"), "init_sha256", INHERITED_LENGTHS

    def following(self, previous: P, params: P) -> P:
        # By default, a stage on shorter samples keeps its parent's tests and positions.
        is_shorter = params.longest_seen > params.length_limits[1]
        has_table = previous.encoding in TABLE_ENCODINGS and params.position == previous.position
        tests, stated, kept = params.field_names.longest_test, params.model_fields_set, {}
        if is_shorter and tests not in stated:
            kept[tests] = getattr(previous, tests)
        has_limit = params.has_last_position or params.takes_positions
        needs_room = has_table or (is_shorter and has_limit)
        may_grow = needs_room and "max_positions" not in stated
        if may_grow and self._default_positions(params) < previous.max_positions:
            kept["max_positions"] = previous.max_positions
        return params.model_copy(update=kept)

    def _default_positions(self, params: P) -> int:
        try:
            return self.pin(params).max_positions
        except SourceError:  # Too few positions. The next `pin` reports any other cause.
            return 0

    def inheriting(self, ancestors: Sequence[P], params: P) -> P:
        return params.after(ancestors)

    def start_conflicts(self, params: P, previous: P | None) -> Iterable[Conflict]:
        if previous and params.starting_checkpoint:
            name = params.our_name("init_from")
            message = f"a stage starts from its parent stage's weights, so it cannot set {name}"
            return [Conflict((name,), message)]
        if complaints := list(self._complaints_of_tests(params)):
            return [Conflict((FURTHER_TESTS,), complaint) for complaint in complaints]
        return self._fit.conflicts(params, previous) if previous or params.init_sha256 else ()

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

    def prepare(self, tasks: Iterable[P], inputs: Path) -> Mapping[str, bytes]:
        tasks = list(tasks)
        # Import the user's code now. A stored sweep can be opened without it, but tasks need it.
        for params in tasks if components_of(self.params_class) else ():
            for name in component_fields(type(params)).keys() - params.unused():
                if component := component_of(params, name):
                    component.load()
        sources = {task.init_sha256: task.starting_checkpoint for task in tasks if task.init_sha256}
        copies = (files_to_store(str(source), sha256, inputs) for sha256, source in sources.items())
        return {name: content for files in copies for name, content in files.items()}

    def cost(self, params: P, *, training: bool, on_gpu: bool) -> float | None:
        # The cost model knows only the transformer.
        if params.trains_transformer and (work := self.workload(params)):
            return task_seconds(params, work, training=training, on_gpu=on_gpu)
        return None

    def disk_bytes(self, params: P) -> int:
        if params.trains_transformer and (work := self.workload(params)):
            return params.checkpoints * work.checkpoint_bytes + work.log_bytes
        return 0

    def task_cost(self, params: P, *, on_gpu: bool) -> TaskCost:
        # Worked out once for all seeds, since a large sweep would otherwise spend seconds here.
        key = on_gpu, hashable(list((vars(params) | self._no_seeds).values()))
        if key not in self._costs:
            self._costs[key] = self._task_cost(params, on_gpu)
        return self._costs[key]

    def _task_cost(self, params: P, on_gpu: bool) -> TaskCost:
        """Estimate the time and the disk space that a task needs.

        A model other than our transformer gets the transformer's estimate. That estimate serves
        only to rank the tasks by cost.
        """
        cost, work = super().task_cost(params, on_gpu=on_gpu), self.workload(params)
        if not cost.knows_seconds and work:
            seconds = partial(task_seconds, params, work, on_gpu=on_gpu)
            cost = cost._replace(
                seconds=seconds(training=True), scoring_seconds=seconds(training=False)
            )
        elif not cost.knows_seconds:
            samples = params.max_iters * params.batch_size
            cost = cost._replace(
                seconds=samples + params.eval_samples, scoring_seconds=params.eval_samples
            )
        log_bytes = work.log_bytes if work else 0
        checkpoint_bytes = params.checkpoints
        if cost.knows_bytes:
            checkpoint_bytes = max(cost.checkpoint_bytes - log_bytes, 1)
        return cost._replace(
            steps=params.max_iters, checkpoint_bytes=checkpoint_bytes, log_bytes=log_bytes
        )

    def cost_groups(self, params: P) -> Sequence[Hashable]:
        values = vars(params)
        same_step = {
            name: value
            for name, value in values.items()
            if not (name in NO_EFFECT_ON_A_STEP or is_seed(name))
        }
        # Our cost model covers every size of the transformer. Another model's arguments may mean
        # anything, so each of their values makes a model of its own.
        same_model = {
            name: value for name, value in same_step.items() if name.split(".")[0] == "model"
        }
        same_code = same_model | {name: values.get(name) for name in CHOOSING_THE_CODE}
        return hashable(same_step), hashable(same_code), hashable(same_model)

    def with_less_gpu_memory(self, params: P) -> P | None:
        size = min(params.micro_batch_size or params.batch_size, params.batch_size)
        return params.model_copy(update={"micro_batch_size": (size + 1) // 2}) if size > 1 else None

    # Running.

    def run(self, params: P, workspace: Workspace) -> Outcome:
        return self.recipe_with_tests(params, workspace).train()

    def score(self, params: P, workspace: Workspace) -> Outcome:
        return self.recipe_with_tests(params, workspace).score_again()

    def rehearsal(self, params: P, workspace: Workspace) -> Rehearsal:
        from lengen_hpc.training.rehearsal import TrainedRehearsal

        return TrainedRehearsal(partial(self.recipe_with_tests, workspace=workspace), params)

    def recipe_with_tests(self, params: P, workspace: Workspace) -> Recipe[P]:
        recipe = self.recipe(params, workspace)
        for name, test in params.of_further_tests():
            recipe.add_test(name, self.recipe(test, workspace))
        return recipe

    # Reporting.

    def declared_metrics(self, params: P) -> Iterable[Metric]:
        return (
            IN_DIST_EM.at(params.seen_lengths),
            GEN_EM.at(params.unseen_lengths),
            LOSS._replace(lengths=params.train_lengths),
        )

    def report_class(self) -> type[LengthReport]:
        from lengen_hpc.report.length_report import LengthReport

        return LengthReport

    def train_lengths(self, params: P) -> range:
        return params.train_range

    def seen_ranges(self, params: P) -> list[range]:
        inherited = (range(first, last + 1) for first, last in params.inherited_lengths or ())
        return [self.train_lengths(params), *inherited]

    def origin_parameter(self, params: P) -> str:
        if params.starting_checkpoint:
            return "init_sha256"
        return params.field_names.weights_seed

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

    def tested_at(self, params: P, length: int) -> P:
        """Return a copy of `params` whose test lengths go up to at least `length`.

        Raise an InputError with the reason if the model cannot be tested at that length.
        """
        name = params.field_names.longest_test
        changed = params.model_copy(update={name: max(length, getattr(params, name))})
        if length < 1:
            raise InputError(f"the length {length} cannot be tested: it is below 1")
        if conflict := next(changed.conflicts(), None):
            raise InputError(f"the length {length} cannot be tested: {conflict.message}")
        return changed

    # Loading.

    def writes_checkpoint(self, params: P, name: str) -> bool:
        return self.names is not None and self.names.is_written_by(params, name, params.max_iters)

    def load_model(self, checkpoint: Path) -> nn.Module:
        from lengen_hpc.training.token_model import users_module

        model, stored = (loaded := self.load_checkpoint(checkpoint)).model, loaded.params
        if stored.get("randomize_positions") is True:
            model.random_positions_below = stored["max_positions"]
        return users_module(model.eval())

    def load_checkpoint(self, path: Path) -> Checkpoint:
        """Load a checkpoint on the CPU. The model gets the task's test-only arguments, if any."""
        from lengen_hpc.training.checkpoints import load_checkpoint

        recipe: Recipe[P] | None = None

        def build_model(identity: dict[str, Any]) -> Transformer | None:
            nonlocal recipe
            recipe = self._recipe_of(path.resolve(), identity)
            return recipe.seeded_model() if recipe else None

        loaded = load_checkpoint(path, build_model=build_model)
        if recipe is None:
            return loaded
        return replace(loaded, model=recipe.for_test(loaded.model, recipe.params))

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

    def _recipe_of(self, path: Path, identity: dict[str, Any]) -> Recipe[P] | None:
        """Return the recipe that builds a checkpoint's model.

        Return None if the model is our own transformer, which can be built without a recipe.
        """
        model, position = identity.get("model"), identity.get("position")
        is_other = NAMES_MODEL.names(model) or NAMES_ENCODING.names(position)
        if hasattr(self.recipe, "keeps_the_model") and not is_other:
            return None
        return self.recipe(self.params_of(path, identity), LoadingWorkspace(path))

    @cached_property
    def _fit(self) -> FitCheck:
        return FitCheck(self._untrained_model)

    def _untrained_model(self, params: P) -> nn.Module | None:
        on_cpu = params.model_copy(update={"device": "cpu"})
        # A recipe may read the sweep's inputs, which are not stored yet.
        # The weights are then checked when the task runs.
        with TemporaryDirectory() as folder, suppress(FileNotFoundError, DamagedFileError):
            recipe = self.recipe(on_cpu, LoadingWorkspace(Path(folder, "none.pt")))
            return recipe.seeded_model()
        return None

    @cached_property
    def _costs(self) -> dict[object, TaskCost]:
        return {}

    @cached_property
    def _no_seeds(self) -> dict[str, None]:
        return dict.fromkeys(filter(is_seed, self.params_class.model_fields))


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
