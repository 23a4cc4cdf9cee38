"""What `plot`, `table` and `compare --by` are asked, and making the answer from some sweeps."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, get_args

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.report.tables.options import Bold
from lengen_hpc.store.sweep import Sweep

# These modules are imported on use, so that `status` and `submit` start quickly.
if TYPE_CHECKING:
    from lengen_hpc.report.figures.plots import PaperFigure
    from lengen_hpc.report.runs import Runs
    from lengen_hpc.report.summary import Reduction
    from lengen_hpc.report.tables.cross_table import CrossTable
    from lengen_hpc.report.verdicts.compared import Compared

Names = str | Sequence[str]
"""Names of parameters or metrics, as a list or as one comma-separated string."""

AskedLabels = Mapping[str, str] | Sequence[str]
"""Labels to show in place of names: a mapping, or `KEY=TEXT` strings as for `--label`."""

MOST_DIGITS = 17


def split_names(*flags: Names | None) -> list[str]:
    texts = (text for names in flags if names for text in _as_list(names))
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


@dataclass(frozen=True, kw_only=True)
class Query:
    """The flags that choose among the runs and label them. A field has its flag's name."""

    where: Names = ()
    best_over: Names = ()
    best_by: str | None = None
    mean_over: Names = ()
    labels: AskedLabels = ()
    all: bool = False

    @classmethod
    def keywords_in(cls, args: Namespace) -> dict[str, Any]:
        return {field.name: vars(args)[field.name] for field in fields(cls) if field.name in args}

    @property
    def conditions(self) -> Sequence[str]:
        return _as_list(self.where)

    @property
    def parameters(self) -> list[str]:
        """The parameters that the query shows, chooses among or averages over."""
        return split_names(self.best_over, self.mean_over)

    def _reduction(self) -> Reduction:
        from lengen_hpc.report.summary import Reduction

        return Reduction(
            best_over=split_names(self.best_over),
            best_by=self.best_by,
            mean_over=split_names(self.mean_over),
        )

    def _runs(self, sweeps: Sequence[Sweep], metrics: Sequence[str | None]) -> Runs:
        from lengen_hpc.report.loading import load_runs

        if not sweeps:
            raise InputError("give at least one sweep")
        named = list(filter(None, [*metrics, self.best_by, *self.parameters]))
        labels = [self.labels] if isinstance(self.labels, str) else self.labels
        return load_runs(sweeps, self.conditions, named, labels, with_all=self.all)


@dataclass(frozen=True, kw_only=True)
class PlotQuery(Query):
    x: str | None = None
    y: Names = ()
    hue: Names = ()
    col: Names = ()
    row: Names = ()
    log_y: bool = False
    heatmap: bool | str = False
    caption: bool = True

    @property
    def parameters(self) -> list[str]:
        axes = list(filter(None, [self.x, self._heatmap_rows]))
        return [*axes, *split_names(self.hue, self.col, self.row), *super().parameters]

    def answer(self, sweeps: Sequence[Sweep]) -> PaperFigure:
        from lengen_hpc.report.figures.chart import Chart, draw_chart
        from lengen_hpc.report.figures.heat_map import draw_heat_map, with_second_axis
        from lengen_hpc.report.figures.plots import add_footnote, paper_style, typeset_math

        metrics, down = list(dict.fromkeys(split_names(self.y))), self._heatmap_rows
        runs = self._runs(sweeps, metrics)
        if self.heatmap is True:
            runs, down = with_second_axis(runs)
        chart = Chart(
            x=self.x,
            y=metrics,
            hue=split_names(self.hue),
            col=split_names(self.col),
            row=split_names(self.row),
            reduction=self._reduction(),
            log_y=self.log_y,
            heatmap=down,
        )
        with paper_style():
            figure = draw_heat_map(runs, chart) if down else draw_chart(runs, chart)
            if self.caption:
                add_footnote(figure, " ".join(figure.remarks))
            typeset_math(figure, runs.labels.math)
        figure.folder = runs.sweep.folder.analysis
        return figure

    @property
    def _heatmap_rows(self) -> str | None:
        return self.heatmap if isinstance(self.heatmap, str) else None


@dataclass(frozen=True, kw_only=True)
class TableQuery(Query):
    rows: Names
    cols: Names = ()
    value: Names | None = None
    bold: Bold = "auto"
    digits: int | None = None

    def __post_init__(self) -> None:
        if self.bold not in get_args(Bold):
            raise InputError(f"bold cannot be {self.bold}; {suggestion(self.bold, get_args(Bold))}")
        if self.digits is not None and not 0 <= self.digits <= MOST_DIGITS:
            raise InputError(f"--digits is {self.digits}, and must be from 0 to {MOST_DIGITS}")
        if not split_names(self.rows):
            raise InputError("name the parameter whose values are the rows, as in --rows position")

    @property
    def parameters(self) -> list[str]:
        return [*split_names(self.rows, self.cols), *super().parameters]

    def answer(self, sweeps: Sequence[Sweep]) -> CrossTable:
        from lengen_hpc.report.tables.cross_table import cross_table

        rows, cols, values = map(split_names, (self.rows, self.cols, self.value))
        runs, reduction = self._runs(sweeps, values), self._reduction()
        return cross_table(runs, rows, cols, values, reduction, bold=self.bold, digits=self.digits)


@dataclass(frozen=True, kw_only=True)
class VerdictQuery(Query):
    by: Names
    across: Names = ()
    value: str | None = None
    baseline: str | None = None

    def __post_init__(self) -> None:
        if not split_names(self.by):
            raise InputError("name the parameter that the methods differ in, as in --by position")

    @property
    def parameters(self) -> list[str]:
        return [*split_names(self.by, self.across), *super().parameters]

    def answer(self, sweeps: Sequence[Sweep]) -> Compared:
        from lengen_hpc.report.verdicts.compared import Compared
        from lengen_hpc.report.verdicts.verdict import verdict_on

        by, across = split_names(self.by), split_names(self.across)
        runs = self._runs(sweeps, [self.value])
        return Compared(verdict_on(runs, by, across, self.value, self._reduction(), self.baseline))


def _as_list(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
