"""The addition study's side of the study interface."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lengen_hpc.studies.addition.params import NAMES, AdditionParams
from lengen_hpc.studies.base import AnswerStudy
from lengen_hpc.sweep.study import Workspace
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.cost import BatchShape

if TYPE_CHECKING:
    from lengen_hpc.report.by_length import LengthReport
    from lengen_hpc.training.recipe import Recipe

BYTES_A_SCORE = 15


class AdditionStudy(AnswerStudy[AdditionParams]):
    params_class = AdditionParams
    names = NAMES
    longest_test = "test_max_digits"

    def recipe(self, params: AdditionParams, workspace: Workspace) -> Recipe[AdditionParams]:
        from lengen_hpc.studies.addition.run import AdditionRecipe

        return AdditionRecipe(params, workspace)

    def report_class(self) -> type[LengthReport]:
        from lengen_hpc.studies.addition.report import AdditionReport

        return AdditionReport

    def token_names(self, params: AdditionParams) -> list[str]:
        return [*"0123456789+=$.", *(f"h{hint}" for hint in range(params.hint_symbols))]

    def architecture(self, params: AdditionParams) -> Architecture:
        return params.architecture

    def training_batch(self, params: AdditionParams, shortest: int, longest: float) -> BatchShape:
        # A batch is padded to its longest sum.
        return BatchShape(params.batch_size, params.tokens_at(round(longest)), longest)

    def test_batches(self, params: AdditionParams, samples: int) -> list[tuple[float, BatchShape]]:
        lengths = params.scored_lengths
        median = lengths[len(lengths) // 2]
        return [(len(lengths), BatchShape(samples, params.tokens_at(median), median))]

    def log_bytes(self, params: AdditionParams) -> int:
        lengths = len(params.scored_lengths)
        return lengths * (params.evaluations + lengths) * BYTES_A_SCORE


STUDY = AdditionStudy
