"""The functions that analyse finished runs: plot, table, compare and explain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from lengen_hpc.api.results import compare_tables, final_checkpoint, one_task
from lengen_hpc.cluster.references import open_for_report, open_sweep
from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.report.masking import masked
from lengen_hpc.report.tables.options import Bold
from lengen_hpc.store.folder import find_root
from lengen_hpc.store.task_files import RESULT, FullResult

# These modules are imported on use, so that `status` starts quickly.
if TYPE_CHECKING:
    from pandas import DataFrame

    from lengen_hpc.explain.outputs import ShownOutputs
    from lengen_hpc.explain.page import Explained
    from lengen_hpc.report.figures.plots import PaperFigure
    from lengen_hpc.report.runs import Runs
    from lengen_hpc.report.tables.comparison import Comparison
    from lengen_hpc.report.tables.cross_table import CrossTable
    from lengen_hpc.report.verdicts.compared import Compared

Names = str | Sequence[str]
"""Names of parameters or metrics, as a list or as one comma-separated string."""

AskedLabels = Mapping[str, str] | Sequence[str]
"""Labels to show in place of names: a mapping, or `KEY=TEXT` strings as for `--label`."""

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
    from lengen_hpc.report.figures.chart import Chart, draw_chart
    from lengen_hpc.report.figures.heat_map import draw_heat_map, with_second_axis
    from lengen_hpc.report.figures.plots import add_footnote, paper_style, typeset_math
    from lengen_hpc.report.out import write_plot
    from lengen_hpc.report.summary import Reduction

    reduction = Reduction(best_over=_names(best_over), best_by=best_by, mean_over=_names(mean_over))
    layout = {"hue": _names(hue), "col": _names(col), "row": _names(row)}
    metrics = list(dict.fromkeys(_names(y)))
    down = heatmap if isinstance(heatmap, str) else None
    named = [x, down, *metrics, best_by, *reduction.names, *chain(*layout.values())]
    runs = _runs(sweeps, root, where, named, labels)
    if heatmap is True:
        runs, down = with_second_axis(runs)
    chart = Chart(x=x, y=metrics, reduction=reduction, log_y=log_y, heatmap=down, **layout)
    with paper_style():
        figure = draw_heat_map(runs, chart) if down else draw_chart(runs, chart)
        if caption:
            add_footnote(figure, " ".join(figure.remarks))
        typeset_math(figure, runs.labels.math)
    figure.folder = runs.sweep.folder.analysis
    if out is not None:
        write_plot(figure, Path(out).expanduser(), runs.sweep.folder.root)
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
    bold: Bold = "auto",
    digits: int | None = None,
    root: str | Path | None = None,
) -> DataFrame:
    """Tabulate a metric's mean over seeds, and return a DataFrame with one row per table cell.

    The columns are the cell's parameters, `mean`, `std`, `n`, `n_runs` and `best`. The DataFrame's
    `attrs` hold the `caption`, and the formatted table as `text`, `csv`, `markdown` and `latex`.
    """
    from lengen_hpc.report.summary import Reduction
    from lengen_hpc.report.tables.cross_table import cross_table
    from lengen_hpc.report.tables.rendering import FORMATS

    if bold not in get_args(Bold):
        raise InputError(f"bold cannot be {bold}; {suggestion(bold, get_args(Bold))}")
    if digits is not None and not 0 <= digits <= 17:
        raise InputError(f"--digits is {digits}, and must be from 0 to 17")
    if not (rows := _names(rows)):
        raise InputError("name the parameter whose values are the rows, as in --rows position")
    cols, values = _names(cols), _names(value or ())
    reduction = Reduction(best_over=_names(best_over), best_by=best_by, mean_over=_names(mean_over))
    runs = _runs(sweeps, root, where, [*values, best_by, *rows, *cols, *reduction.names], labels)
    made: CrossTable = cross_table(runs, rows, cols, values, reduction, bold=bold, digits=digits)
    numbers, shown = made.numbers.copy(), made.shown()
    numbers.attrs = {name: write(shown) for name, write in FORMATS.items()}
    numbers.attrs.update(caption=shown.full_caption(), csv=made.as_csv())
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
    metric: str | None = None,
    root: str | Path | None = None,
) -> Comparison | Compared:
    """Rank methods, or compare two sets of results.

    With `by`, each value of the parameters named in `by` is a method, and the methods are ranked.
    Without `by`, the summary tables of `a` and `b` are compared cell by cell. Each of the two may
    be a sweep or a CSV file.
    """
    if not (by := _names(by)):
        if b is None or others or across or baseline or where or best_over or best_by or labels:
            raise InputError(
                "to rank methods, name the parameter that they differ in, as in --by position; to "
                "compare cell by cell, give exactly two sweeps or CSV files"
            )
        return compare_tables(a, b, find_root(root), metric or value)
    from lengen_hpc.report.summary import Reduction
    from lengen_hpc.report.verdicts.compared import Compared
    from lengen_hpc.report.verdicts.verdict import verdict_on

    across, value = _names(across), value or metric
    reduction = Reduction(best_over=_names(best_over), best_by=best_by)
    sources = [source for source in (a, b, *others) if source is not None]
    runs = _runs(sources, root, where, [value, best_by, *by, *across, *reduction.names], labels)
    return Compared(verdict_on(runs, by, across, value, reduction, baseline))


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


def _names(names: Names) -> list[str]:
    texts = [names] if isinstance(names, str) else names
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def _runs(
    sweeps: Sequence[str | Path],
    root: str | Path | None,
    where: Names,
    named: Sequence[str | None],
    labels: AskedLabels,
) -> Runs:
    from lengen_hpc.report.loading import load_runs

    if not sweeps:
        raise InputError("give at least one sweep")
    opened = [open_for_report(sweep, find_root(root), "optional") for sweep in sweeps]
    conditions = [where] if isinstance(where, str) else where
    return load_runs(
        opened,
        conditions,
        [name for name in named if name],
        [labels] if isinstance(labels, str) else labels,
    )
