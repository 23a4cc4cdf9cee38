"""Findings that come with a small table of numbers."""

from collections.abc import Sequence

from lengen_hpc.report.tables.rendering import ShownTable
from lengen_hpc.sweep.study import Finding

MOST_ROWS = 12


class Tabulated(Finding):
    table: ShownTable


def tabulated(
    text: str,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    *,
    spanner: str = "",
    command: str | None = None,
) -> Tabulated:
    """Return a finding with a table under its text. A long table is cut to its first rows."""
    finding, left_out = Tabulated(text, command), len(rows) - MOST_ROWS
    caption = f"And {left_out} more." if left_out > 0 else ""
    finding.table = ShownTable(
        header=header, rows=rows[:MOST_ROWS], spanner=spanner, caption=caption
    )
    return finding
