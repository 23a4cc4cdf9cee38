"""The sorting study, as the orchestrator sees it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from lengen_hpc.studies.sorting import cost
from lengen_hpc.studies.sorting.names import CheckpointName, group_folder, parse_checkpoint_name
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.study import Outcome, Study, Workspace

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class SortingStudy(Study[SortingParams]):
    params_class = SortingParams

    def run(self, params: SortingParams, workspace: Workspace) -> Outcome:
        from lengen_hpc.studies.sorting.run import train

        return train(params, workspace)

    def score(self, params: SortingParams, workspace: Workspace) -> Outcome:
        from lengen_hpc.studies.sorting.run import score_again

        return score_again(params, workspace)

    def cost(self, params: SortingParams, *, training: bool, on_gpu: bool) -> float:
        return cost.seconds(params, training=training, on_gpu=on_gpu)

    def disk_bytes(self, params: SortingParams) -> int:
        return cost.disk_bytes(params)

    def with_less_gpu_memory(self, params: SortingParams) -> SortingParams | None:
        size = min(params.micro_batch_size or params.batch_size, params.batch_size)
        return params.model_copy(update={"micro_batch_size": (size + 1) // 2}) if size > 1 else None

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

    def tables(self, runs: DataFrame, varying: Sequence[str]) -> dict[str, DataFrame]:
        from lengen_hpc.studies.sorting.tables import published_tables

        return published_tables(runs, varying)

    def figures(self, runs: DataFrame, varying: Sequence[str]) -> Iterator[tuple[str, Figure]]:
        from lengen_hpc.studies.sorting.figures import published_figures

        return published_figures(runs, varying)


STUDY = SortingStudy
