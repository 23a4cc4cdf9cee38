"""A sweep's main table: its mean score for each combination of the swept parameters."""

from typing import NamedTuple

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import command_line
from lengen_hpc.report.columns import count_combinations, independent_columns
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.summary import Reduction
from lengen_hpc.report.tables.cross_table import cross_table
from lengen_hpc.report.tables.joined import joined
from lengen_hpc.report.tables.rendering import ShownTable

MAX_ROWS, MAX_COLUMNS, MAX_METRICS = 32, 8, 4


class Answer(NamedTuple):
    """A sweep's main table, and the `lengen table` command that prints it."""

    table: ShownTable
    command: str


def answer_table(runs: Runs) -> Answer | None:
    """Return a sweep's main table, or None if there is no score or the table would be too long."""
    all_runs = joined(runs, with_lost=True)
    table = all_runs.table
    names = independent_columns(table, runs.settings) or [str(all_runs.sweep_column)]
    # Where a study names no main score, its first few metrics stand for it.
    with_values = [name for name in all_runs.metrics if table[name].notna().any()]
    most_metrics = 1 if len(names) > 1 else MAX_METRICS
    metrics = all_runs.main_metrics or with_values[:most_metrics]
    cols = []
    if len(names) > 1 and len(metrics) <= 1:
        sizes = {name: count_combinations(table, [name]) for name in names}
        narrow = [name for name in names if sizes[name] <= MAX_COLUMNS]
        # The columns are the methods if possible, and otherwise the parameter with most values.
        cols = sorted(narrow, key=lambda name: (name not in runs.method_parameters, -sizes[name]))[
            :1
        ]
    rows = [name for name in names if name not in cols]
    if count_combinations(table, rows) > MAX_ROWS:
        return None
    try:
        means = cross_table(all_runs, rows, cols, metrics, Reduction())
    except InputError:
        return None
    flags = ["--rows", ",".join(rows)]
    if cols:
        flags += ["--cols", *cols]
    flags += ["--value", ",".join(means.metrics)]
    return Answer(means.shown(), command_line("table", runs.sweep.name, flags))
