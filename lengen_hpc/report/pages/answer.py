"""The table with which `report.html` leads: the main score, by the axes that were swept."""

from typing import NamedTuple

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import command_line
from lengen_hpc.report.columns import mixes, not_following
from lengen_hpc.report.layout import METHODS
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.summary import Reduction
from lengen_hpc.report.tables.cross_table import cross_table
from lengen_hpc.report.tables.joined import joined
from lengen_hpc.report.tables.rendering import cell_text

MAX_ROWS, MAX_COLUMNS = 32, 8


class Answer(NamedTuple):
    header: list[str]
    rows: list[list[tuple[str, bool]]]
    """Each cell's text, and whether it is the best."""
    caption: str
    command: str


def answer_table(runs: Runs) -> Answer | None:
    """Return None if nothing is swept, there is no score, or the table is too large to take in."""
    with_lost = joined(runs, with_lost=True)
    names = not_following(table := with_lost.table, runs.settings)
    narrow = [name for name in names if mixes(table, [name]) <= MAX_COLUMNS and names[1:]]
    if runs.tests:  # Those are the columns.
        names, narrow = names or [str(with_lost.sweep_column)], []
    cols = sorted(narrow, key=lambda name: (name not in METHODS, -mixes(table, [name])))[:1]
    rows = [name for name in names if name not in cols]
    if not rows or mixes(table, rows) > MAX_ROWS:
        return None
    try:
        made = cross_table(with_lost, rows, cols, with_lost.main_metrics, Reduction())
    except InputError:
        return None
    flags = ["--rows", ",".join(rows), *(["--cols", *cols] if cols else [])]
    body = [
        [
            *((text, False) for text in key),
            *((cell_text(it), bool(it and it.is_best)) for it in cells),
        ]
        for key, cells in made.body
    ]
    command = command_line("table", runs.sweep.name, [*flags, "--value", ",".join(made.metrics)])
    return Answer(made.header, body, made.caption(), command)
