"""The sorting study: transformers trained to sort short lists, and tested on longer ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, ClassVar

from lengen_hpc.errors import warn
from lengen_hpc.store.upgrade.parameters import without_clashes
from lengen_hpc.studies.sorting.names import CheckpointName, group_folder, parse_checkpoint_name
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.metrics import LengthAxis, Metric
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.sweep.task_runner import Adopted, Prediction
from lengen_hpc.training.cost import BatchShape, Workload
from lengen_hpc.training.metrics import GEN_EM, IN_DIST_EM, LOSS, TOKEN_ACCURACY
from lengen_hpc.training.study import TrainedStudy, keeps_the_model

if TYPE_CHECKING:
    from lengen_hpc.report.length_report import LengthReport
    from lengen_hpc.training.checkpoints import Checkpoint
    from lengen_hpc.training.recipe import Recipe

BYTES_A_ROW = 300
BYTES_A_LENGTH = 35
IN_DIST_TOKEN_ACCURACY = Metric(
    "in_dist_token_acc", "token accuracy at the training lengths", "higher", True
)
GEN_TOKEN_ACCURACY = Metric("gen_token_acc", "token accuracy at the test lengths", "higher")


class SortingStudy(TrainedStudy[SortingParams]):
    params_class = SortingParams
    search_defaults: ClassVar = {"axis": "train_max_k", "metric": "gen_em"}
    replicates = ("imported",)
    parameter_labels: ClassVar = {
        **TrainedStudy.parameter_labels,
        "train_min_k": "shortest training length",
        "train_max_k": "longest training length",
        "use_mlp": "MLP",
        "use_layernorm": "LayerNorm",
        "vocab_n": "vocabulary size",
        "allow_duplicates": "duplicates",
    }
    length_axis = LengthAxis(label="Test length", has_gaps=True)

    def run(self, params: SortingParams, workspace: Workspace) -> Outcome:
        if params.imported is None:
            return super().run(params, workspace)
        from lengen_hpc.studies.sorting.originals import copy_imported_checkpoint

        copy_imported_checkpoint(params, workspace)
        return self.score(params, workspace)

    def pin(self, params: SortingParams) -> SortingParams:
        # This is called for every task, and Python shows each warning only once.
        for caveat in self.score_caveats(params):
            warn(f"Warning: {caveat}; to avoid this, set test_min_k above train_max_k.")
        return super().pin(params)

    def score_caveats(self, params: SortingParams) -> Iterator[str]:
        if params.tests_on_trained_lengths:
            yield "gen_em includes lengths that were trained on, and may overstate generalization"

    @keeps_the_model
    def recipe(self, params: SortingParams, workspace: Workspace) -> Recipe[SortingParams]:
        from lengen_hpc.studies.sorting.run import SortingRecipe

        return SortingRecipe(params, workspace)

    def cost(self, params: SortingParams, *, training: bool, on_gpu: bool) -> float | None:
        return super().cost(params, training=training and not params.imported, on_gpu=on_gpu)

    def workload(self, params: SortingParams) -> Workload:
        lengths = params.scored_lengths
        return Workload(
            params.architecture,
            lambda shortest, longest: batch_shape(params.batch_size, (shortest + longest) / 2),
            lambda samples: [(len(lengths), batch_shape(samples, sum(lengths) / len(lengths)))],
            log_bytes=params.evaluations * (BYTES_A_ROW + BYTES_A_LENGTH * len(lengths)),
        )

    def declared_metrics(self, params: SortingParams) -> Iterable[Metric]:
        seen, tested, tokens = params.seen_lengths, params.test_lengths, TOKEN_ACCURACY.label
        return (
            *(IN_DIST_EM.at(seen), GEN_EM.at(tested), TOKEN_ACCURACY),
            LOSS._replace(lengths=params.train_lengths),
            *(IN_DIST_TOKEN_ACCURACY.at(seen, tokens), GEN_TOKEN_ACCURACY.at(tested, tokens)),
        )

    def test_settings(self, params: SortingParams, metric: str) -> dict[str, object]:
        settings = super().test_settings(params, metric)
        del settings["test_min_k"]  # Each metric already declares its lengths.
        return settings

    def folder(self, params: SortingParams) -> PurePosixPath:
        return group_folder(params)

    def writes_checkpoint(self, params: SortingParams, name: str) -> bool:
        parsed = parse_checkpoint_name(name)
        if parsed is None or parsed.step > params.max_iters:
            return False
        own = CheckpointName.of(params, parsed.prefix, parsed.step)
        # The test lengths in a name may be those of an earlier scoring.
        own = replace(own, test_min_k=parsed.test_min_k, test_max_k=parsed.test_max_k)
        is_written = parsed.prefix != "Final" or parsed.step == params.max_iters
        return is_written and own == parsed.normalized()

    def read_checkpoint_name(self, name: str) -> dict[str, Any] | None:
        parsed = parse_checkpoint_name(name)
        return parsed.fields() if parsed else None

    def load_checkpoint(self, path: Path) -> Checkpoint:
        from lengen_hpc.studies.sorting.originals import load_original

        return load_original(path) or super().load_checkpoint(path)

    def predict(self, checkpoint: Path, questions: Iterable[str]) -> Iterator[Prediction]:
        from lengen_hpc.studies.sorting.prediction import sort_with

        loaded = self.load_checkpoint(checkpoint)
        # Not validated, since the file may have parameters that a subclass added.
        params = without_clashes(self.params_class.model_construct(**loaded.params))
        return map(partial(sort_with, loaded.model.eval(), params), questions)

    def adopt(self, checkpoint: Path) -> Adopted:
        from lengen_hpc.studies.sorting.originals import import_original

        return import_original(checkpoint)

    def report_class(self) -> type[LengthReport]:
        from lengen_hpc.studies.sorting.report import SortingReport

        return SortingReport


def batch_shape(samples: int, length: float) -> BatchShape:
    return BatchShape(samples, tokens=2 * length, scored=length)


STUDY = SortingStudy
