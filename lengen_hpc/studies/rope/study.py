"""The RoPE study: a pretrained model's long-context scores under each way of scaling RoPE."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from lengen_hpc.studies.rope import requirements
from lengen_hpc.studies.rope.params import MIN_KEY_TOKENS, NAMES, RopeParams
from lengen_hpc.studies.texts import Text
from lengen_hpc.sweep.metrics import LengthAxis, Metric
from lengen_hpc.sweep.rehearsal import Rehearsal
from lengen_hpc.sweep.scores import Score
from lengen_hpc.sweep.study import Outcome, Study, Workspace
from lengen_hpc.training.huggingface.requirements import check_installed, check_scalable
from lengen_hpc.training.huggingface.weights import Weights

if TYPE_CHECKING:
    from lengen_hpc.report.length_report import LengthReport

# The seconds for a token, and for a pair of tokens, by whether a GPU is used. Estimates do not read
# the model: they assume pythia-70m on a core, and guess at a billion weights on a GPU.
SECONDS = {False: (1e-3, 1e-7), True: (4e-5, 2e-9)}
SECONDS_TO_LOAD = 5
RECORD_BYTES = 5000


class RopeStudy(Study[RopeParams]):
    params_class = RopeParams
    names = NAMES
    preloaded_modules = ("torch", "lengen_hpc.studies.rope.run")
    recorded_packages = ("transformers", "tokenizers")
    chooses_device = True
    parameter_labels: ClassVar = {"method": "scaling", "context": "context length"}
    length_axis = LengthAxis(
        metric="passkey",
        score="passkey",
        test_length="context",
        label="Context, in tokens",
        has_gaps=True,
    )

    def __init__(self) -> None:
        self._text, self._weights = cache(Text), cache(Weights)

    def pin(self, params: RopeParams) -> RopeParams:
        evaluator = self._evaluator(params)
        pins = {
            "documents_sha256": self._documents(params).sha256,
            "revision": self._model(params).revision,
            "evaluator_revision": evaluator.revision if evaluator else None,
        }
        return params.model_copy(update=pins)

    def is_shared_work(self, name: str) -> bool:
        return name.startswith("keys-")

    def prepare(self, tasks: Iterable[RopeParams], inputs: Path) -> dict[str, bytes]:
        # The checks do not depend on a method's numbers, and hundreds of tasks differ in no more.
        distinct = {_requirements(params): params for params in tasks}.values()
        if distinct:
            check_installed("rope", "transformers")
        contents = {text: text.read(inputs) for text in set(map(self._documents, distinct))}
        for weights in {
            find(params) for params in distinct for find in (self._model, self._evaluator)
        }:
            if weights:
                weights.fetch()
        for params in distinct:
            model, documents = self._model(params), self._documents(params)
            check_scalable(model)
            requirements.check_documents(documents, contents[documents], model, params)
            if evaluator := self._evaluator(params):
                requirements.check_evaluator(evaluator, params)
        return {
            name: copy for text in contents for name, copy in text.files_to_store(inputs).items()
        }

    def run(self, params: RopeParams, workspace: Workspace) -> Outcome:
        from lengen_hpc.studies.rope.run import Evaluation

        return Evaluation(params, workspace).run()

    def rehearsal(self, params: RopeParams, workspace: Workspace) -> Rehearsal:
        from lengen_hpc.studies.rope.rehearsal import RopeRehearsal

        return RopeRehearsal(params, workspace)

    def cost(self, params: RopeParams, *, training: bool, on_gpu: bool) -> float:
        token, pair = SECONDS[on_gpu]
        passes = params.passages + params.passkey_trials + params.identity().get("search_budget", 0)
        return float(SECONDS_TO_LOAD + passes * params.context * (token + pair * params.context))

    def disk_bytes(self, params: RopeParams) -> int:
        return RECORD_BYTES

    def scores_by_length(
        self, params: RopeParams, metrics: Mapping[str, float | None], details: Mapping[str, Any]
    ) -> Iterator[Score]:
        samples = {
            "ppl": params.passages,
            "longppl": params.passages if metrics.get("key_tokens") else 0,
            "passkey": params.passkey_trials,
        }
        for metric, count in samples.items():
            if count:
                yield Score(params.context, metric, metrics.get(metric), count)

    def declared_metrics(self, params: RopeParams) -> Iterator[Metric]:
        yield Metric("ppl", "perplexity", "lower")
        yield Metric("longppl", "LongPPL", "lower")
        yield Metric("passkey", "passkey accuracy", "higher")

    def withheld_metrics(self, metrics: Mapping[str, float | None]) -> dict[str, str]:
        is_noise = 0 < (metrics.get("key_tokens") or 0) < MIN_KEY_TOKENS
        reason = (
            f"LongPPL is too noisy with under {MIN_KEY_TOKENS} key tokens, so it is shown only in "
            "the CSV files"
        )
        return {"longppl": reason} if is_noise else {}

    def report_class(self) -> type[LengthReport]:
        from lengen_hpc.studies.rope.report import RopeReport

        return RopeReport

    def _documents(self, params: RopeParams) -> Text:
        return self._text("documents", params.documents, params.documents_sha256)

    def _model(self, params: RopeParams) -> Weights:
        return self._weights("model", params.model, params.revision)

    def _evaluator(self, params: RopeParams) -> Weights | None:
        if params.evaluator is None:
            return None
        return self._weights("evaluator", params.evaluator, params.evaluator_revision)


def _requirements(params: RopeParams) -> tuple[object, ...]:
    """Return the values on which the checks of a task's documents and models depend."""
    sources = (params.documents_sha256, params.revision, params.evaluator_revision)
    names = (params.model, params.evaluator)
    sizes = (params.context, params.passages, params.short_context)
    return (*sources, *names, *sizes, params.searches(native_context=0))


STUDY = RopeStudy
