"""The pretrained study: a language model that is shown short examples, or tuned on them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

from lengen_hpc.problems.catalog import ALL_PROBLEMS, named_as_text
from lengen_hpc.problems.processes import check_across_processes
from lengen_hpc.problems.text import WordTokenizer
from lengen_hpc.store.sweep import workdir_of
from lengen_hpc.studies.pretrained import requirements
from lengen_hpc.studies.pretrained.params import NAMES, TEST_MULTIPLES, PretrainedParams
from lengen_hpc.studies.pretrained.prompts import load_tokenizer
from lengen_hpc.studies.pretrained.samples import Samples
from lengen_hpc.sweep.components import with_their_arguments
from lengen_hpc.sweep.costs import TaskCost
from lengen_hpc.sweep.metrics import LengthAxis, Metric
from lengen_hpc.sweep.params import Conflict, hashable
from lengen_hpc.sweep.rehearsal import Rehearsal
from lengen_hpc.sweep.study import Workspace
from lengen_hpc.sweep.task_runner import Prediction
from lengen_hpc.training.huggingface.requirements import check_installed, check_scalable
from lengen_hpc.training.huggingface.weights import Weights
from lengen_hpc.training.loop_study import LoopStudy
from lengen_hpc.training.metrics import binned_metrics

if TYPE_CHECKING:
    from lengen_hpc.report.length_report import LengthReport
    from lengen_hpc.studies.pretrained.language_model import LanguageModel
    from lengen_hpc.studies.pretrained.run import PretrainedRecipe

# The parameters that decide which examples a problem draws, and those that also shape a prompt.
OF_EXAMPLES = (
    *("model", "revision", "problem"),
    *("regime", "train_min_length", "train_max_length", "test_lengths"),
)
OF_PROMPTS = (*OF_EXAMPLES, "shots", "stop", "chat", "eval_samples")
# A training step on a sample costs about as much as scoring so many.
SCORINGS_A_STEP = 3


class PretrainedStudy(LoopStudy[PretrainedParams]):
    params_class = PretrainedParams
    names = NAMES
    preloaded_modules = ("torch", "lengen_hpc.studies.pretrained.run")
    recorded_packages = ("transformers", "tokenizers", "peft")
    method_parameters: ClassVar = ("model", "method")
    parameter_labels: ClassVar = {
        **LoopStudy.parameter_labels,
        "problem": "problem",
        "method": "scaling",
        "shots": "shots",
        "lora_rank": "LoRA rank",
        "problem.depth": "depth",
    }
    search_defaults: ClassVar = {"axis": "train_max_length", "metric": "gen_em"}
    length_axis = LengthAxis(train_length="train_max_length", is_log=True)

    def __init__(self) -> None:
        self._pinned = cache(self._pinned_weights)
        self._tried: set[object] = set()

    # Submitting.

    def pin(self, params: PretrainedParams) -> PretrainedParams:
        pins: dict[str, Any] = {"revision": self._pinned(params.weights).given_revision}
        if not (params.train_lengths and params.test_lengths):  # `conflicts` says why.
            return params.model_copy(update=pins)
        problem = named_as_text(params, WordTokenizer())
        if lengths := problem.lengths(params.train_min_length, params.train_max_length):
            pins["train_min_length"] = lengths[0]
        if "test_lengths" not in params.model_fields_set:
            wanted = [multiple * params.longest_seen for multiple in TEST_MULTIPLES]
            pins["test_lengths"] = requirements.nearest_lengths(problem, wanted) or tuple(wanted)
        params = params.model_copy(update=pins)
        # The model's tokenizer may not be here yet, so `prepare` tries the problem again.
        if (key := _key(params, OF_EXAMPLES)) not in self._tried:
            requirements.try_problem(params, WordTokenizer())
            self._tried.add(key)
        return params

    def _pinned_weights(self, weights: Weights) -> Weights:
        """A sweep keeps the revision that it first got, though the model's branch may move."""
        _check_installed()
        if not (weights.given_revision or weights.is_folder):
            stored = self._stored_revisions.get(weights.source, set())
            if len(stored) == 1:
                return replace(weights, given_revision=next(iter(stored)))
        return weights.pinned()

    @cached_property
    def _stored_revisions(self) -> dict[str, set[str]]:
        revisions: dict[str, set[str]] = {}
        for values in self.stored_params():
            if "model" in values and values.get("revision"):
                revisions.setdefault(values["model"], set()).add(values["revision"])
        return revisions

    def start_conflicts(
        self, params: PretrainedParams, previous: PretrainedParams | None
    ) -> Iterable[Conflict]:
        if previous and params.revision != previous.revision:
            message = "a stage goes on from its parent's model; put other models in the grid"
            return [Conflict(("model", "revision"), message)]
        return super().start_conflicts(params, previous)

    def prepare(self, tasks: Iterable[PretrainedParams], inputs: Path) -> Mapping[str, bytes]:
        tasks = list(tasks)
        self.import_components(tasks)
        limits = {}
        for weights in dict.fromkeys(task.weights for task in tasks):
            _check_installed()
            # The configuration comes first, so that no unusable model's weights are downloaded.
            limits[weights] = requirements.position_limit(requirements.causal_config(weights))
            weights.fetch()
        for weights in {task.weights for task in tasks if task.method != "none"}:
            check_scalable(weights)
        self._check_prompts(tasks, limits)
        return {}

    def _check_prompts(
        self, tasks: Sequence[PretrainedParams], limits: Mapping[Weights, int | None]
    ) -> None:
        tried: dict[object, PretrainedParams] = {}
        checked = set()
        for task in tasks:
            # Only near a limit does it matter which samples a seed draws.
            names = (*OF_PROMPTS, "seed") if (limit := limits[task.weights]) else OF_PROMPTS
            of_task = _key(task, names)
            for params in (task, *dict(task.of_further_tests()).values()):
                if (key := _key(params, OF_EXAMPLES)) not in tried:
                    tried[key] = params
                    requirements.try_problem(params, load_tokenizer(params.weights))
                if (key := (of_task, _key(params, names))) not in checked:
                    checked.add(key)
                    samples = Samples(params, None if params is task else Samples(task))
                    requirements.check_prompts(samples, limit)
        if own := [params for params in tried.values() if params.problem not in ALL_PROBLEMS]:
            deciding = [
                with_their_arguments(params.model_dump(mode="json"), OF_EXAMPLES) for params in own
            ]
            check_across_processes(requirements.fingerprint, deciding)

    def task_cost(self, params: PretrainedParams, *, on_gpu: bool) -> TaskCost:
        """The model's size is not known here, so the costs only rank the tasks of one model."""
        mean_length = (params.train_lengths[0] + params.train_max_length) / 2
        tests = 1 + len(params.further_tests or ())
        scoring = params.eval_samples * (tests * sum(params.scored_lengths) + mean_length)
        training = SCORINGS_A_STEP * params.max_iters * params.batch_size * mean_length
        return TaskCost(
            seconds=training + scoring,
            scoring_seconds=scoring,
            knows_seconds=False,
            steps=params.max_iters or None,
            checkpoint_bytes=params.checkpoints,
        )

    def cost_groups(self, params: PretrainedParams) -> Sequence[Hashable]:
        trained = params.lora_rank if params.max_iters else "nothing"
        same_work = params.revision, params.dtype, params.problem, params.shots, trained
        return [same_work]

    # Running.

    def recipe(self, params: PretrainedParams, workspace: Workspace) -> PretrainedRecipe:
        from lengen_hpc.studies.pretrained.run import PretrainedRecipe

        return PretrainedRecipe(params, workspace)

    def rehearsal(self, params: PretrainedParams, workspace: Workspace) -> Rehearsal:
        from lengen_hpc.studies.pretrained.rehearsal import PretrainedRehearsal

        return PretrainedRehearsal(
            cast("PretrainedRecipe", self.recipe_with_tests(params, workspace))
        )

    # Reporting.

    def declared_metrics(self, params: PretrainedParams) -> Iterator[Metric]:
        yield from binned_metrics(params)
        yield Metric("tokens", "tokens in a prompt")

    def tuning_metric(self, params: PretrainedParams) -> str:
        return "val_loss"  # Exact match is often 0 or 1 for all candidates, and cannot rank them.

    def score_caveats(self, params: PretrainedParams) -> Iterator[str]:
        if params.method == "longrope":
            yield "longrope has YaRN's factors here, since only the rope study searches for its own"

    def report_class(self) -> type[LengthReport]:
        from lengen_hpc.studies.pretrained.report import PretrainedReport

        return PretrainedReport

    # Loading.

    def saves_weights(self, params: PretrainedParams) -> bool:
        return params.max_iters > 0

    def adds_to_parents_weights(self, params: PretrainedParams) -> bool:
        return bool(params.lora_rank) or not params.max_iters

    def load_model(self, checkpoint: Path) -> Any:
        model, params = self._load(checkpoint)
        model.network.tokenizer = load_tokenizer(params.weights)
        return model.network

    def predict(self, checkpoint: Path, questions: Iterable[str]) -> Iterator[Prediction]:
        from lengen_hpc.studies.pretrained.prediction import answer_with

        model, params = self._load(checkpoint)
        return map(partial(answer_with, model, Samples(params)), questions)

    def _load(self, checkpoint: Path) -> tuple[LanguageModel, PretrainedParams]:
        _check_installed()
        from lengen_hpc.studies.pretrained.checkpoints import load_tuned, read_checkpoint

        params = self.params_of(checkpoint, read_checkpoint(checkpoint)["params"])
        if params.model.startswith("."):
            folder = workdir_of(checkpoint) / params.model
            params = params.model_copy(update={"model": str(folder)})
        params.weights.fetch()
        return cast("LanguageModel", load_tuned(checkpoint, params).model).eval(), params


def _check_installed() -> None:
    check_installed("pretrained", "transformers", "peft")


def _key(params: PretrainedParams, names: Sequence[str]) -> object:
    return hashable(with_their_arguments(vars(params), names))


STUDY = PretrainedStudy
