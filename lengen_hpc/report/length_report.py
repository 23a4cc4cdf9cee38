"""The report of a study whose runs are scored at several lengths. A study may add its own parts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from lengen_hpc.report.columns import independent_columns
from lengen_hpc.report.layout import MAX_PANELS, MAX_SERIES, Groups, default_hue, narrowed
from lengen_hpc.report.pages.findings import length_findings
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.tables.by_length import LengthTables
from lengen_hpc.sweep.study import Finding

# Drawing needs seaborn, which a table should not wait for.
if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LengthReport(LengthTables):
    """The tables, findings and figures of a sweep whose runs are scored at several lengths."""

    def own_findings(self) -> Iterable[Finding]:
        """Return the study's extra findings, which follow the standard ones. By default, none."""
        return ()

    def markdown(self) -> str | None:
        """Return the text of `report.md`, if the study writes one."""
        return None

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield "by_length", self.length_figure()
        yield "training", self.training_figure()

    @cached_property
    def series_by(self) -> list[str]:
        """The parameters that get colours in the figure of the score against the length."""
        return default_hue(self.runs, self.table, self.runs.distinguishing)

    def figure_axes(self) -> Groups:
        """Return two lists of parameters: the ones that get panels, and the ones that get colours.

        Each list comes with the most panels or colours that a figure may have.
        """
        panels = independent_columns(self.table, self.runs.settings, self.series_by)
        return [
            (panels, max(1, MAX_PANELS // len(self.runs.of_each_test(self.axis.metric)))),
            (self.series_by, MAX_SERIES),
        ]

    def findings(self) -> Iterator[Finding]:
        return length_findings(self, self.own_findings())

    def length_figure(self) -> Figure:
        from lengen_hpc.report.figures.standard import length_figure

        return length_figure(self.runs, self.series_by)

    def training_figure(self, *metrics: str) -> Figure:
        """Draw logged metrics by step: by default, the scores at the training and test lengths."""
        from lengen_hpc.report.figures.standard import training_figure

        return training_figure(self.runs, metrics or self._main_scores[::-1])

    def readable(self) -> LengthReport:
        """Return a report of only as many runs as fit in the figures' panels and colours."""
        ranked_by = self._main_scores[:1] or self.runs.metrics
        shown = narrowed(self.runs, ranked_by, lambda runs: self._report_of(runs).figure_axes())
        return self._report_of(shown)

    def readable_figures(self) -> Iterator[tuple[str, Figure]]:
        """Yield the figures with their file stems, drawn from only as many runs as fit."""
        from lengen_hpc.report.figures.plots import PaperFigure
        from lengen_hpc.report.figures.standard import heat_maps

        report = self.readable()
        for stem, figure in report.figures():
            if isinstance(figure, PaperFigure) and not figure.remarks:
                figure.caption = " ".join([figure.caption, *report.runs.remarks])
            yield stem, figure
        yield from heat_maps(self.runs)

    @property
    def _main_scores(self) -> list[str]:
        """The names of two metrics, if reported: the scores on unseen and on training lengths."""
        names = self.axis.score, self.runs.trained_metric
        return [name for name in names if name and name in self.runs.metrics]

    def _report_of(self, runs: Runs) -> LengthReport:
        return self if runs is self.runs else type(self)(runs)
