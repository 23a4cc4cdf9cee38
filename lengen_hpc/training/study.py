"""`TrainedStudy`: the base class of the studies that train a model from scratch with a `Recipe`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from lengen_hpc.errors import DamagedFileError, InputError, SourceError, warn
from lengen_hpc.sweep.components import (
    component_of,
)
from lengen_hpc.sweep.costs import TaskCost
from lengen_hpc.sweep.metrics import Metric
from lengen_hpc.sweep.params import (
    INHERITED_LENGTHS,
    Conflict,
    hashable,
    is_seed,
)
from lengen_hpc.sweep.rehearsal import Rehearsal
from lengen_hpc.sweep.study import Workspace
from lengen_hpc.training.cost import Workload, task_seconds
from lengen_hpc.training.encodings import TABLE_ENCODINGS
from lengen_hpc.training.fitting import FitCheck, trained_with
from lengen_hpc.training.loop_study import LoadingWorkspace, LoopStudy
from lengen_hpc.training.metrics import GEN_EM, IN_DIST_EM, LOSS
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.parts import NAMES_ENCODING, NAMES_MODEL
from lengen_hpc.training.starting_files import checkpoint_hash, files_to_store

if TYPE_CHECKING:
    from torch import nn

    from lengen_hpc.training.checkpoints import Checkpoint
    from lengen_hpc.training.recipe import Recipe
    from lengen_hpc.training.transformer import Transformer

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

P = TypeVar("P", bound=TrainedParams)
Method = TypeVar("Method", bound=Callable[..., object])


def keeps_the_model(recipe: Method) -> Method:
    """Decorate a study's `recipe` method to say that its recipe does not customize the model.

    The study can then load a checkpoint of our transformer without building the recipe.
    """
    vars(recipe)["keeps_the_model"] = True
    return recipe


class TrainedStudy(LoopStudy[P]):
    """A study that uses a `Recipe` to build, train, score and load its models."""

    preloaded_modules: ClassVar[tuple[str, ...]] = (
        "torch",
        "lengen_hpc.training.recipe",
    )

    parameter_labels: ClassVar[Mapping[str, str]] = {
        **LoopStudy.parameter_labels,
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
        # By default, a stage on shorter samples keeps its parent's positions.
        params = super().following(previous, params)
        is_shorter = params.longest_seen > params.length_limits[1]
        has_table = previous.encoding in TABLE_ENCODINGS and params.position == previous.position
        has_limit = params.has_last_position or params.takes_positions
        needs_room = has_table or (is_shorter and has_limit)
        may_grow = needs_room and "max_positions" not in params.model_fields_set
        if may_grow and self._default_positions(params) < previous.max_positions:
            return params.model_copy(update={"max_positions": previous.max_positions})
        return params

    def _default_positions(self, params: P) -> int:
        try:
            return self.pin(params).max_positions
        except SourceError:  # Too few positions. The next `pin` reports any other cause.
            return 0

    def start_conflicts(self, params: P, previous: P | None) -> Iterable[Conflict]:
        if previous and params.starting_checkpoint:
            name = params.our_name("init_from")
            message = f"a stage starts from its parent stage's weights, so it cannot set {name}"
            return [Conflict((name,), message)]
        if conflicts := list(super().start_conflicts(params, previous)):
            return conflicts
        return self._fit.conflicts(params, previous) if previous or params.init_sha256 else ()

    def prepare(self, tasks: Iterable[P], inputs: Path) -> Mapping[str, bytes]:
        tasks = list(tasks)
        self.import_components(tasks)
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

    # Running.

    def rehearsal(self, params: P, workspace: Workspace) -> Rehearsal:
        from lengen_hpc.training.rehearsal import TrainedRehearsal

        make_recipe = partial(self.recipe_with_tests, workspace=workspace)
        return TrainedRehearsal(cast("Callable[[P], Recipe[P]]", make_recipe), params)

    # Reporting.

    def declared_metrics(self, params: P) -> Iterable[Metric]:
        return (
            IN_DIST_EM.at(params.seen_lengths),
            GEN_EM.at(params.unseen_lengths),
            LOSS._replace(lengths=params.train_lengths),
        )

    def origin_parameter(self, params: P) -> str:
        if params.starting_checkpoint:
            return "init_sha256"
        return params.field_names.weights_seed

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
