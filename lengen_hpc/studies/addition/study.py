"""The addition study's side of the study interface."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lengen_hpc.studies.addition.params import NAMES, AdditionParams
from lengen_hpc.sweep.metrics import LengthAxis
from lengen_hpc.sweep.study import Workspace
from lengen_hpc.training.cost import BatchShape, Workload
from lengen_hpc.training.study import TrainedStudy, keeps_the_model

if TYPE_CHECKING:
    from lengen_hpc.report.length_report import LengthReport
    from lengen_hpc.training.recipe import Recipe

BYTES_A_SCORE = 15


class AdditionStudy(TrainedStudy[AdditionParams]):
    params_class = AdditionParams
    names = NAMES
    length_axis = LengthAxis(label="Digits in each operand", has_gaps=True)

    @keeps_the_model
    def recipe(self, params: AdditionParams, workspace: Workspace) -> Recipe[AdditionParams]:
        from lengen_hpc.studies.addition.run import AdditionRecipe

        return AdditionRecipe(params, workspace)

    def report_class(self) -> type[LengthReport]:
        from lengen_hpc.studies.addition.report import AdditionReport

        return AdditionReport

    def workload(self, params: AdditionParams) -> Workload:
        lengths, tokens_at = params.scored_lengths, params.tokens_at
        median = lengths[len(lengths) // 2]
        return Workload(
            params.architecture,
            # A batch is padded to its longest sum.
            lambda _, longest: BatchShape(params.batch_size, tokens_at(round(longest)), longest),
            lambda samples: [(len(lengths), BatchShape(samples, tokens_at(median), median))],
            log_bytes=len(lengths) * (params.evaluations + len(lengths)) * BYTES_A_SCORE,
        )


STUDY = AdditionStudy
