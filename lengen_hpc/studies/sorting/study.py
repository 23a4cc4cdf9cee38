"""The sorting study, as the orchestrator sees it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from lengen_hpc.studies.sorting.names import CheckpointName, group_folder, parse_checkpoint_name
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.study import Outcome, Study, Workspace

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

# Rough figures for one core. They only have to rank tasks, to balance packs and weigh progress.
FLOPS_PER_SECOND = 45e9
SECONDS_PER_CALL = 1.5e-3


class SortingStudy(Study[SortingParams]):
    params_class = SortingParams

    def run(self, params: SortingParams, workspace: Workspace) -> Outcome:
        from lengen_hpc.studies.sorting.run import train

        return train(params, workspace)

    def score(self, params: SortingParams, workspace: Workspace) -> Outcome:
        from lengen_hpc.studies.sorting.run import score_again

        return score_again(params, workspace)

    def cost(self, params: SortingParams, *, training: bool) -> float:
        lengths = params.scored_lengths
        typical_length = sum(lengths) / len(lengths)
        scoring = len(lengths) * _forward_seconds(params, params.eval_samples, typical_length)
        if not training:
            return scoring
        thirds = [params.lengths_at(params.max_iters * sixth // 6) for sixth in (1, 3, 5)]
        typical_length = sum(each[0] + each[-1] for each in thirds) / 6
        step = 3 * _forward_seconds(params, params.batch_size, typical_length)
        evaluations = 1 + (params.max_iters - 1) // (params.eval_every or params.max_iters)
        return params.max_iters * step + evaluations * scoring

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


def _forward_seconds(params: SortingParams, samples: int, length: float) -> float:
    width = params.n_embd
    per_token = params.n_layers * ((10 if params.use_mlp else 4) * width + 4 * length) * width
    multiplications = samples * length * (2 * per_token + params.vocab_n * width)
    return 2 * multiplications / FLOPS_PER_SECOND + SECONDS_PER_CALL / 3
