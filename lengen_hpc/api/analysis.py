"""The functions that analyse finished runs: plot, table, compare and explain."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lengen_hpc.api.results import compare_tables, final_checkpoint, one_task
from lengen_hpc.cluster.references import open_for_report, open_sweep
from lengen_hpc.errors import InputError
from lengen_hpc.report.masking import masked
from lengen_hpc.report.queries import (
    AskedLabels,
    Names,
    PlotQuery,
    TableQuery,
    VerdictQuery,
    split_names,
)
from lengen_hpc.report.tables.options import Bold
from lengen_hpc.store.folder import find_root
from lengen_hpc.store.sweep import Sweep
from lengen_hpc.store.task_files import RESULT, FullResult

# These modules are imported on use, so that `status` starts quickly.
if TYPE_CHECKING:
    from pandas import DataFrame

    from lengen_hpc.explain.outputs import ShownOutputs
    from lengen_hpc.explain.page import Explained
    from lengen_hpc.report.figures.plots import PaperFigure
    from lengen_hpc.report.tables.comparison import Comparison
    from lengen_hpc.report.verdicts.compared import Compared

FEWEST_SAMPLES = 50


def plot(
    *sweeps: str | Path,
    x: str | None = None,
    y: Names = (),
    hue: Names = (),
    col: Names = (),
    row: Names = (),
    where: Names = (),
    best_over: Names = (),
    best_by: str | None = None,
    mean_over: Names = (),
    labels: AskedLabels = (),
    all: bool = False,
    log_y: bool = False,
    heatmap: bool | str = False,
    caption: bool = True,
    out: str | Path | None = None,
    root: str | Path | None = None,
) -> PaperFigure:
    """Plot metrics against the length, the step or a parameter, and return the figure.

    The matplotlib figure has two more attributes: `caption`, and the plotted `numbers`. With
    `caption=True`, a footnote says which runs were selected or averaged. With `out`, the figure is
    saved to that path, and its numbers are saved beside it as CSV.

    `heatmap` names a parameter for the rows of a heat map. True stands for a test's second axis.
    """
    from lengen_hpc.report.out import write_plot

    query = PlotQuery(
        x=x,
        y=y,
        hue=hue,
        col=col,
        row=row,
        where=where,
        best_over=best_over,
        best_by=best_by,
        mean_over=mean_over,
        labels=labels,
        all=all,
        log_y=log_y,
        heatmap=heatmap,
        caption=caption,
    )
    figure = query.answer(_opened(sweeps, root))
    if out is not None:
        write_plot(figure, Path(out).expanduser(), find_root(root))
    return figure


def table(
    *sweeps: str | Path,
    rows: Names,
    cols: Names = (),
    value: Names | None = None,
    where: Names = (),
    best_over: Names = (),
    best_by: str | None = None,
    mean_over: Names = (),
    labels: AskedLabels = (),
    all: bool = False,
    bold: Bold = "auto",
    digits: int | None = None,
    root: str | Path | None = None,
) -> DataFrame:
    """Tabulate a metric's mean over seeds, and return a DataFrame with one row per table cell.

    The columns are the cell's parameters, `mean`, `std`, `n`, `n_runs` and `best`. The DataFrame's
    `attrs` hold the `caption`, and the formatted table as `text`, `csv`, `markdown` and `latex`.
    """
    query = TableQuery(
        rows=rows,
        cols=cols,
        value=value,
        where=where,
        best_over=best_over,
        best_by=best_by,
        mean_over=mean_over,
        labels=labels,
        all=all,
        bold=bold,
        digits=digits,
    )
    made = query.answer(_opened(sweeps, root))
    numbers = made.numbers.copy()
    numbers.attrs.update(made.texts().items())
    return numbers


def compare(
    a: str | Path,
    b: str | Path | None = None,
    *others: str | Path,
    by: Names = (),
    across: Names = (),
    value: str | None = None,
    baseline: str | None = None,
    where: Names = (),
    best_over: Names = (),
    best_by: str | None = None,
    labels: AskedLabels = (),
    all: bool = False,
    metric: str | None = None,
    root: str | Path | None = None,
) -> Comparison | Compared:
    """Rank methods, or compare two sets of results.

    With `by`, each value of the parameters named in `by` is a method, and the methods are ranked.
    Without `by`, the summary tables of `a` and `b` are compared cell by cell. Each of the two may
    be a sweep or a CSV file.
    """
    if not split_names(by):
        if b is None or any([others, across, baseline, where, best_over, best_by, labels, all]):
            raise InputError(
                "to rank methods, name the parameter that they differ in, as in --by position; to "
                "compare cell by cell, give exactly two sweeps or CSV files"
            )
        return compare_tables(a, b, find_root(root), metric or value)
    query = VerdictQuery(
        by=by,
        across=across,
        value=value or metric,
        baseline=baseline,
        where=where,
        best_over=best_over,
        best_by=best_by,
        labels=labels,
        all=all,
    )
    sources = [source for source in (a, b, *others) if source is not None]
    return query.answer(_opened(sources, root))


def explain(
    sweep: str | Path,
    task: str | int,
    *,
    length: int | None = None,
    samples: int = 500,
    test: str | None = None,
    root: str | Path | None = None,
) -> Explained | ShownOutputs:
    """Find where a trained model fails, try remedies that need no training, and write a report.

    For a pretrained model, show the prompts and outputs that its result keeps.
    """
    from lengen_hpc.explain.outputs import keeps_outputs, show_outputs

    if samples < FEWEST_SAMPLES:
        raise InputError(f"--samples is {samples}, and must be at least {FEWEST_SAMPLES}")
    opened = open_sweep(sweep, find_root(root), submitted=True)
    trained, shown = one_task(opened, task), masked(opened)
    shown_task = shown.all_tasks[trained.number]
    result = FullResult.read(opened.path_of(trained) / RESULT)
    if result and keeps_outputs(result):
        return show_outputs(shown, shown_task, result, length, test)

    from lengen_hpc.explain.diagnosis import diagnose, subject_of
    from lengen_hpc.explain.page import write_explanation

    _, checkpoint = final_checkpoint(opened, task)
    subject = subject_of(opened.study, trained.params, checkpoint, test)
    return write_explanation(shown, shown_task, diagnose(subject, length, samples), test)


def _opened(sweeps: Sequence[str | Path], root: str | Path | None) -> list[Sweep]:
    return [open_for_report(sweep, find_root(root), "optional") for sweep in sweeps]
