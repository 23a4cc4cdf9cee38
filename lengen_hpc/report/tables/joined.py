"""Joining the runs of one or several sweeps, for a plot or a table of means."""

from dataclasses import replace

import pandas as pd

from lengen_hpc.formatting import format_value
from lengen_hpc.report.runs import Run, Runs, parameter_table
from lengen_hpc.report.tables.by_length import length_tables


def joined(*parts: Runs, with_lost: bool = False) -> Runs:
    """Return runs whose table has only `sweep`, the parameters and the metrics, derived ones too.

    `with_lost` adds the runs that were tried and have no result, with no metrics.
    """
    parameters = [*dict.fromkeys(name for runs in parts for name in runs.parameters)]
    sweep_column = "run_sweep" if "sweep" in parameters else "sweep"
    tables, first_rows = [], []
    rows: list[Run] = []
    for runs in parts:
        metrics = length_tables(runs).table.filter([*runs.metrics, runs.axis.score])
        # Another sweep may have a parameter of that name.
        metrics = metrics.rename(columns={name: f"metric_{name}" for name in parameters})
        own = [*runs.rows, *(Run(runs.sweep, task, None) for task in runs.lost * with_lost)]
        named = runs.table[runs.parameters]
        if parts[1:] or len(own) > len(named):
            compared = parameters if parts[1:] else runs.sweep.swept()
            named = parameter_table(runs.sweep, [each.task for each in own], compared)
        named = named.assign(**{sweep_column: runs.sweep.name})
        tables.append(pd.concat([named, metrics.astype(float)], axis="columns"))
        first_rows.append(len(rows))
        rows += own
    table = pd.concat(tables, ignore_index=True)
    for name in parameters if parts[1:] else ():
        table[name] = _joined_column([each.get(name) for each in tables], table[name])

    def scores() -> pd.DataFrame:
        pairs = zip((runs.by_length for runs in parts), first_rows, strict=True)
        return pd.concat([it.assign(run=it["run"] + n) for it, n in pairs], ignore_index=True)

    parameters.insert(0, sweep_column)
    return replace(
        parts[0],
        table=table,
        rows=rows,
        sweeps=[runs.sweep for runs in parts],
        parameters=parameters,
        metrics=[name for name in table.columns if name not in parameters],
        sweep_column=sweep_column,
        known_scores=scores,
        choices={key: won for runs in parts for key, won in runs.choices.items()},
    )


def _joined_column(parts: list["pd.Series | None"], whole: pd.Series) -> pd.Series:
    """Keep whole numbers whole beside empty cells, and make a mix of text and numbers sortable."""
    kinds = {part.dtype.kind for part in parts if part is not None and part.notna().any()}
    if kinds == {"i"}:
        return whole.astype("Int64")
    is_mixed = len(kinds) > 1 and not kinds <= {"i", "f"}
    return whole.map(format_value, na_action="ignore") if is_mixed else whole
