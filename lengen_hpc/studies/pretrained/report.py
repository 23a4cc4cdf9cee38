"""The pretrained study's report: exact match by length, and what the lengths stand for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from lengen_hpc.formatting import count, listed
from lengen_hpc.problems.catalog import TEXT_PROBLEMS
from lengen_hpc.report.length_report import LengthReport
from lengen_hpc.sweep.scores import per_test
from lengen_hpc.sweep.study import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class PretrainedReport(LengthReport):
    leading = ("model", "problem")

    def own_findings(self) -> Iterator[Finding]:
        yield Finding(
            "The training lengths are those of the shots and of any fine-tuning. They say nothing "
            "of the lengths that a model has seen in pretraining."
        )
        if in_tokens := sorted(TEXT_PROBLEMS.keys() & set(self.table["problem"])):
            yield Finding(
                f"In {listed(in_tokens)}, the length is the number of tokens in a prompt, without "
                "its shots and chat template. The metric `tokens` in by_length.csv has those too."
            )
        cut_off = sum(
            sum(by_length.values())
            for details in self.runs.details
            for _, by_length in per_test(details, "cut_off_by_length")
        )
        if cut_off:
            yield Finding(
                f"{count(cut_off, 'wrong output')} had not stopped at the limit of tokens. If a "
                "right answer may come later, raise max_output_ratio. `lengen explain` shows some."
            )

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield "fig1_accuracy_by_length", self.length_figure()
        if any(run.task.params.max_iters for run in self.runs.rows):  # type: ignore[attr-defined]
            yield "fig2_training", self.training_figure()
