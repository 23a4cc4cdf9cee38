"""The sorting study, as the orchestrator sees it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, ClassVar

from lengen_hpc.errors import warn
from lengen_hpc.studies.sorting import cost
from lengen_hpc.studies.sorting.names import CheckpointName, group_folder, parse_checkpoint_name
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.study import Adopted, Finding, Outcome, Prediction, Workspace
from lengen_hpc.training.study import TrainedStudy

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from lengen_hpc.report.runs import Runs
    from lengen_hpc.training.checkpoints import Checkpoint
    from lengen_hpc.training.recipe import Recipe

# Training curves have few colours, which go to the settings that matter most.
COLOURED_FIRST = ("regime", "use_layernorm", "train_max_k")


class SortingStudy(TrainedStudy[SortingParams]):
    params_class = SortingParams
    search_defaults: ClassVar = {"axis": "train_max_k", "metric": "gen_em"}
    replicates = ("imported",)

    def run(self, params: SortingParams, workspace: Workspace) -> Outcome:
        if params.imported is None:
            return super().run(params, workspace)
        from lengen_hpc.studies.sorting.originals import place_imported

        place_imported(params, workspace)
        return self.score(params, workspace)

    def pin(self, params: SortingParams) -> SortingParams:
        """Every task passes here as a spec is read, and Python shows each warning only once."""
        for caveat in self.score_caveats(params):
            warn(f"Warning: {caveat}; a test_min_k above train_max_k leaves them out.")
        if params.fast_path == "on" and params.position != "none":
            warn(
                "Warning: fast_path is on, but it cannot compute a position encoding, "
                "so the tasks that have one train on the plain path."
            )
        return params

    def score_caveats(self, params: SortingParams) -> Iterator[str]:
        if params.tests_on_trained_lengths:
            yield "gen_em includes lengths that were trained on, and may overstate generalization"

    def recipe(self, params: SortingParams, workspace: Workspace) -> Recipe[SortingParams]:
        from lengen_hpc.studies.sorting.run import SortingRecipe

        return SortingRecipe(params, workspace)

    def cost(self, params: SortingParams, *, training: bool, on_gpu: bool) -> float:
        return cost.seconds(params, training=training and not params.imported, on_gpu=on_gpu)

    def disk_bytes(self, params: SortingParams) -> int:
        return cost.disk_bytes(params)

    def folder(self, params: SortingParams) -> PurePosixPath:
        return group_folder(params)

    def writes_checkpoint(self, params: SortingParams, name: str) -> bool:
        parsed = parse_checkpoint_name(name)
        if parsed is None or parsed.step > params.max_iters:
            return False
        own = CheckpointName.of(params, parsed.prefix, parsed.step)
        # The test lengths in a name may be those of an earlier scoring.
        own = replace(own, test_min_k=parsed.test_min_k, test_max_k=parsed.test_max_k)
        return own == parsed and (parsed.prefix != "Final" or parsed.step == params.max_iters)

    def read_checkpoint_name(self, name: str) -> dict[str, Any] | None:
        parsed = parse_checkpoint_name(name)
        return asdict(parsed) if parsed else None

    def load_checkpoint(self, path: Path) -> Checkpoint:
        from lengen_hpc.studies.sorting.originals import load_original

        return load_original(path) or super().load_checkpoint(path)

    def predict(self, checkpoint: Path, questions: Iterable[str]) -> Iterator[Prediction]:
        from lengen_hpc.studies.sorting.predicting import sort_with

        loaded = self.load_checkpoint(checkpoint)
        # Not validated, since the file may have parameters that a subclass added.
        params = self.params_class.model_construct(**loaded.params)
        return map(partial(sort_with, loaded.model.eval(), params), questions)

    def adopt(self, checkpoint: Path) -> Adopted:
        from lengen_hpc.studies.sorting.originals import adopt

        return adopt(checkpoint)

    def tables(self, runs: Runs) -> dict[str, DataFrame]:
        from lengen_hpc.studies.sorting.confidence import intervals, min_k_confidence
        from lengen_hpc.studies.sorting.tables import published_tables

        published = published_tables(runs.table, runs.settings, runs.threshold)
        return published | {
            "intervals": intervals(runs),
            "min_k_confidence": min_k_confidence(runs),
        }

    def findings(self, runs: Runs) -> Iterator[Finding]:
        from lengen_hpc.studies.sorting.findings import sorting_findings

        return sorting_findings(runs)

    def figures(self, runs: Runs) -> Iterator[tuple[str, Figure]]:
        from lengen_hpc.report.plots import training_curves
        from lengen_hpc.studies.sorting.figures import published_figures
        from lengen_hpc.studies.sorting.length_figure import accuracy_by_length

        yield from published_figures(runs.table, runs.settings, runs.threshold)
        yield "fig6_accuracy_by_length", accuracy_by_length(runs)
        by = [name for name in COLOURED_FIRST if name in runs.settings]
        yield "fig7_training", training_curves(runs, ["in_dist_em", "gen_em"], by or None)


STUDY = SortingStudy
