"""Joining the runs of one or several sweeps, for a plot or a table of means."""

from dataclasses import replace

import pandas as pd

from lengen_hpc.formatting import format_value
from lengen_hpc.report.run_table import parameter_table
from lengen_hpc.report.runs import SWEEP, Runs
from lengen_hpc.report.single_run import Run
from lengen_hpc.report.tables.by_length import length_tables
from lengen_hpc.sweep.reserved_names import our_name


def joined(*parts: Runs, with_lost: bool = False) -> Runs:
    """Join the runs of some sweeps into one table of parameters and metrics, with a column `sweep`.

    `with_lost` adds a row with empty metrics for each task that was started and has no result.
    """
    parameters = [*dict.fromkeys(name for runs in parts for name in runs.parameters)]
    sweep_column = our_name(SWEEP, parameters)
    has_several = len(parts) > 1
    tables, first_rows = [], []
    rows: list[Run] = []
    for runs in parts:
        metrics = length_tables(runs).table.filter([*runs.metrics, runs.axis.score])
        # Another sweep may have a parameter with a metric's name.
        metrics = metrics.rename(columns={name: f"metric_{name}" for name in parameters})
        lost = [Run(runs.sweep, task, None) for task in runs.lost] if with_lost else []
        params = runs.table[runs.parameters]
        if has_several or lost:
            compared = parameters if has_several else runs.sweep.swept()
            params = parameter_table(
                runs.sweep, [run.task for run in (*runs.rows, *lost)], compared
            )
        params = params.assign(**{sweep_column: runs.sweep.name})
        tables.append(pd.concat([params, metrics.astype(float)], axis="columns"))
        first_rows.append(len(rows))
        rows += [*runs.rows, *lost]
    table = pd.concat(tables, ignore_index=True)
    if has_several:
        for name in parameters:
            table[name] = _with_common_type(table[name], [part.get(name) for part in tables])

    def scores() -> pd.DataFrame:
        renumbered = [
            runs.by_length.assign(run=runs.by_length["run"] + first_row)
            for runs, first_row in zip(parts, first_rows, strict=True)
        ]
        return pd.concat(renumbered, ignore_index=True)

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
        choices={key: selections for runs in parts for key, selections in runs.choices.items()},
    )


def _with_common_type(column: pd.Series, parts: list["pd.Series | None"]) -> pd.Series:
    """Give a column that was concatenated from `parts` a type that suits all of the parts.

    Integers with empty cells stay integers. If a column has both text and numbers, the numbers
    become text, so that the column can be sorted.
    """
    kinds = {part.dtype.kind for part in parts if part is not None and part.notna().any()}
    if kinds == {"i"}:
        return column.astype("Int64")
    is_mixed = len(kinds) > 1 and not kinds <= {"i", "f"}
    return column.map(format_value, na_action="ignore") if is_mixed else column
