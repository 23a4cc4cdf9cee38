"""A verdict as `compare` returns it, and the one with which a report leads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import command_line, listed
from lengen_hpc.report.advice import Advice, command_for_enough_seeds
from lengen_hpc.report.columns import not_following
from lengen_hpc.report.filtering import filtered
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.seeds import starts_from_file
from lengen_hpc.report.statistics import by_cell
from lengen_hpc.report.summary import Reduction
from lengen_hpc.report.tables.joined import joined
from lengen_hpc.report.tables.rendering import ShownTable, as_latex, as_markdown, as_text
from lengen_hpc.report.verdicts.tables import as_data, headline, verdict_tables
from lengen_hpc.report.verdicts.verdict import MethodRanking, Obstacle, verdict_on
from lengen_hpc.sweep.comparability import LENGTHS, VERSION

if TYPE_CHECKING:
    from lengen_hpc.report.figures.plots import PaperFigure


@dataclass(frozen=True)
class Compared:
    """A verdict in each of its forms."""

    verdict: MethodRanking
    command: str | None = None
    """In a report, the one that gives it."""

    @property
    def summary(self) -> str:
        return headline(self.verdict)

    @property
    def data(self) -> dict[str, Any]:
        return as_data(self.verdict) | {"command": self.advice and self.advice.command}

    @property
    def tables(self) -> list[ShownTable]:
        return verdict_tables(self.verdict)

    @property
    def text(self) -> str:
        return self._as(partial(as_text, with_equal_counts=False))

    @property
    def markdown(self) -> str:
        return self._as(as_markdown)

    @property
    def latex(self) -> str:
        return self._as(as_latex)

    @cached_property
    def advice(self) -> Advice | None:
        """What to do, if no pair of methods can get a verdict."""
        verdict = self.verdict
        if not verdict.tests and (obstacle := verdict.pairs[0].obstacle):
            return _advice_on_obstacle(verdict, obstacle)
        if not (needed := verdict.seeds_needed):
            return None
        copies = {method: len(seeds) for method, seeds in verdict.copies.items() if seeds}
        if alike := [
            method.label for method in copies if copies[method] == len(verdict.seeds[method]) - 1
        ]:
            return Advice(
                f"Have the seed reach the code of {listed(alike)}, whose seeds all give the same "
                f"numbers. A verdict takes {needed} seeds that differ."
            )
        runs = verdict.runs
        if any(starts_from_file(run.sweep, run.chain[-1].params) for run in runs.rows):
            return Advice(
                f"Start each method from {needed} checkpoints or more, which were trained with "
                "different seeds. All the runs from one checkpoint count as one seed."
            )
        wanted = needed + max(map(verdict.seeds_in_vain, verdict.methods))
        commands = [command_for_enough_seeds(sweep, wanted) for sweep in runs.sweeps]
        text = f"Run {wanted} seeds, which is enough for a verdict on a clear win."
        if any(run.task.parent for run in runs.rows):
            text += " Only the seeds of stage 0 count."
        if not all(commands):
            return Advice(f"{text} The study has no parameter called seed yet.")
        return Advice(text, "\n".join(filter(None, commands)))

    def figure(self) -> PaperFigure:
        from lengen_hpc.report.figures.plots import paper_style, typeset_math
        from lengen_hpc.report.verdicts.figure import verdict_figure

        with paper_style():
            typeset_math(figure := verdict_figure(self.verdict), self.verdict.runs.labels.math)
        figure.command = self.command and f"{self.command} --out verdict.pdf"
        return figure

    def _as(self, render: Callable[[ShownTable], str]) -> str:
        ranking, *others = self.tables
        return "\n".join(map(render, [replace(ranking, caption=self.summary), *others]))


def _advice_on_obstacle(verdict: MethodRanking, obstacle: Obstacle) -> Advice:
    runs = verdict.runs
    if obstacle.kind == "candidates":
        return Advice("Give the methods equally many candidates, or choose by another metric.")
    if obstacle.kind == "no value":
        if failed := [run.sweep.name for run in runs.rows if run.mishap == "failed"]:
            command = command_line("status", failed[0])
            return Advice("See why runs have failed, and resume them.", command)
        return Advice(f"Have every method give a value of {verdict.goal.metric}.")
    if VERSION in obstacle.aspects:
        text = "Declare the versions alike, or else `redo` the runs of the earlier one."
        return Advice(text, command_line("submit", runs.sweep.name, ["--keep"]))
    problems = {name for run in verdict.summary.measurements for name, _ in run.problem}
    if named := [name for name in obstacle.aspects if name in problems]:
        return Advice(f"To compare different problems on purpose, add {listed(named)} to --by.")
    text = "Submit the methods with the same test settings."
    if LENGTHS in obstacle.aspects and runs.axis.metric in runs.length_metrics:
        text += f" Or compare at one length: --value {runs.axis.metric} --where {runs.length}=N."
    return Advice(text)


def leading_verdict(runs: Runs) -> Compared | None:
    """Compare the methods that a sweep has varied, within each setting of all else."""
    # Runs that each have one length share their model, and a search picks runs by their scores.
    if runs.axis.test_length or runs.sweep.spec.search:
        return None
    if set(runs.method_parameters).isdisjoint(runs.settings):
        return None
    whole, flags = joined(runs, with_lost=True), []
    for stage in runs.stage_columns:
        flags += ["--where", last := f"{stage}={whole.table[stage].max()}"]
        whole = filtered(whole, [last])
    table, names = whole.table, [name for name in runs.settings if name in whole.differing]
    methods = [name for name in names if name in runs.method_parameters]
    # A setting that only some methods have is a part of those.
    by = not_following(
        table, [it for it in names if it in methods or _is_of_method(table, it, methods)]
    )
    rates = runs.sweep.study.rate_parameters if runs.trained_metric else ()
    best_over = [name for name in not_following(table, names, by) if name in rates]
    across = not_following(table, names, [*by, *best_over])
    for flag, given in (("--by", by), ("--across", across), ("--best-over", best_over)):
        flags += [flag, ",".join(given)] * bool(given)
    try:
        verdict = verdict_on(whole, by, across, None, Reduction(best_over=best_over))
    except InputError:  # Such as a metric with no known direction.
        return None
    return Compared(verdict, command_line("compare", runs.sweep.name, flags))


def _is_of_method(table: pd.DataFrame, name: str, methods: Sequence[str]) -> bool:
    return bool(methods and by_cell(table, methods)[name].count().eq(0).any())
