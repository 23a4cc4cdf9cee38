"""The addition study: transformers trained on short sums, and tested on longer ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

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
    parameter_labels: ClassVar = {
        **TrainedStudy.parameter_labels,
        "train_max_digits": "longest training length",
        "init_seed": "seed of the weights",
        "data_seed": "seed of the data",
    }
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

        def sums(count: int, digits: float) -> BatchShape:
            tokens = tokens_at(round(digits))
            return BatchShape(count, tokens, tokens / 3)

        def training_batch(shortest: int, longest: float) -> BatchShape:
            # The plain path pads a batch to its longest sum.
            is_packed = params.faster_path(on_gpu=False)
            return sums(params.batch_size, (shortest + longest) / 2 if is_packed else longest)

        return Workload(
            params.architecture,
            training_batch,
            lambda samples: [(len(lengths), sums(samples, median))],
            log_bytes=len(lengths) * (params.evaluations + len(lengths)) * BYTES_A_SCORE,
        )


STUDY = AdditionStudy
