"""A sweep's main table: its score, by the axes that were swept."""

from typing import NamedTuple

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import command_line
from lengen_hpc.report.columns import count_combinations, not_following
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.summary import Reduction
from lengen_hpc.report.tables.cross_table import cross_table
from lengen_hpc.report.tables.joined import joined
from lengen_hpc.report.tables.rendering import ShownTable

MAX_ROWS, MAX_COLUMNS, MAX_METRICS = 32, 8, 4


class Answer(NamedTuple):
    table: ShownTable
    command: str


def answer_table(runs: Runs) -> Answer | None:
    """Return None if there is no score, or the table is too large to take in."""
    whole = joined(runs, with_lost=True)
    names = not_following(table := whole.table, runs.settings) or [str(whole.sweep_column)]
    # Where a study names no main score, its first few metrics stand for it.
    known = [name for name in whole.metrics if table[name].notna().any()]
    metrics = whole.main_metrics or known[: 1 if names[1:] else MAX_METRICS]
    narrow = [
        n
        for n in names
        if count_combinations(table, [n]) <= MAX_COLUMNS and names[1:] and not metrics[1:]
    ]
    cols = sorted(
        narrow,
        key=lambda name: (name not in runs.method_parameters, -count_combinations(table, [name])),
    )[:1]
    rows = [name for name in names if name not in cols]
    if count_combinations(table, rows) > MAX_ROWS:
        return None
    try:
        made = cross_table(whole, rows, cols, metrics, Reduction())
    except InputError:
        return None
    flags = ["--rows", ",".join(rows), *(["--cols", *cols] if cols else [])]
    flags += ["--value", ",".join(made.metrics)]
    return Answer(made.shown(), command_line("table", runs.sweep.name, flags))
