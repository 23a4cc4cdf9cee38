"""Choosing a figure's colours, panels and x axis, and which runs to omit if not all fit."""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd
from pydantic_core import to_jsonable_python

from lengen_hpc.formatting import listed
from lengen_hpc.report.columns import cell_numbers, count_combinations, is_numeric
from lengen_hpc.report.filtering import matching
from lengen_hpc.report.runs import Runs
from lengen_hpc.spec.conditions import Condition
from lengen_hpc.store.stage_columns import STAGE
from lengen_hpc.sweep.reserved_names import fallback_name

MAX_PANELS, MAX_SERIES = 24, 16
FEW_SERIES = 8
PLAIN_WORD = re.compile(r"\w[\w.:/-]*")

Groups = Sequence[tuple[Sequence[str], int]]
"""Lists of parameters, each with how many combinations of their values a figure has room for."""


def default_hue(runs: Runs, table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Choose which of the parameters `names` get colours in a figure. The others get panels."""
    train_length = runs.axis.train_length
    benchmarks = {*runs.problem_parameters, train_length}
    compared = [name for name in names if name.split(".")[0] not in benchmarks]
    most_values_first = sorted(compared, key=lambda name: -count_combinations(table, [name]))
    # In order of preference, each with the most colours that it may take.
    choices = [
        (compared, FEW_SERIES),
        ([name for name in compared if name in runs.method_parameters], MAX_SERIES),
        ([name for name in names if name == train_length], MAX_SERIES),
        # The stages belong in one panel however many they are. A report leaves some out.
        ([name for name in compared if name in (STAGE, fallback_name(STAGE))][-1:], len(table)),
        *(([name], MAX_SERIES) for name in most_values_first),
    ]
    return next(
        (hue for hue, most in choices if hue and count_combinations(table, hue) <= most), []
    )


def setting_across(table: pd.DataFrame, names: Sequence[str]) -> str | None:
    """Choose the parameter for the x axis: prefer numeric ones, then the one with most values."""
    ranks = {name: (is_numeric(table[name]), table[name].nunique()) for name in names}
    return max(ranks, key=ranks.__getitem__, default=None)


def by_importance(table: pd.DataFrame, names: Sequence[str], metrics: Sequence[str]) -> list[str]:
    """Rank parameters by the share of the metrics' variance that each explains by itself."""
    values = table[list(metrics)].astype(float)

    def explained(name: str) -> float:
        groups = values.groupby(cell_numbers(table, [name]))
        share = groups.transform("mean").var(ddof=0) / values.var(ddof=0)
        # Subtract what any parameter with so many values would explain by chance.
        return float(share.fillna(0).mean()) - (groups.ngroups - 1) / len(table)

    return sorted(names, key=explained, reverse=True)


def narrowed(runs: Runs, metrics: Sequence[str], groups_of: Callable[[Runs], Groups]) -> Runs:
    """Return as many runs as a figure can show, with a caption remark that says which runs.

    Runs are dropped, and never averaged: the parameters that affect `metrics` least are fixed at
    one value. `groups_of` says how many panels and colours the figure has room for.
    """
    shown, ranked = runs, by_importance(runs.table, runs.settings, metrics)
    while fewer := _fewer_runs(shown, groups_of(shown), ranked):
        shown = fewer
    if shown is runs:
        return runs
    fixed = {condition.key for condition in shown.where}
    free = [name for name in ranked if name not in fixed]
    most_important = f" The parameters that matter most still vary: {listed(free)}." if free else ""
    share = f"{len(shown.rows)} of {len(shown.rows) + shown.left_out} runs"
    conditions = listed(map(str, shown.where))
    remark = f"To stay readable, the figure shows only the {share} with {conditions}."
    return replace(shown, remarks=[*runs.remarks, remark + most_important])


def _fewer_runs(runs: Runs, groups: Groups, ranked: Sequence[str]) -> Runs | None:
    """Return fewer runs, if the runs need more panels or colours than a figure has room for.

    The least important parameter loses values first. `ranked` lists the parameters, the most
    important first. Return None if the runs fit, or if no run can be dropped.
    """
    for names, most in groups:
        if count_combinations(runs.table, names) <= most:
            continue
        for name in sorted(names, key=ranked.index, reverse=True):
            values = _values(runs, name)
            if len(names) > 1:
                kept = values[:1]
            else:  # Thin out from the end, since the last stage or the longest length matters most.
                stride = math.ceil(len(values) / most)
                kept = values[::-stride][::-1]
            fewer = matching(runs, Condition(name, "=", _as_where_text(kept)))
            if 0 < len(fewer.table) < len(runs.table):
                return fewer
    return None


def _values(runs: Runs, name: str) -> list[object]:
    """Return the parameter's distinct values, in the order of the tasks."""
    described = (task.description() for task, _ in runs.finished)
    values = to_jsonable_python([params[name] for params in described if name in params])
    return list({json.dumps(value): value for value in values}.values())


def _as_where_text(values: Sequence[object]) -> str:
    """Format a list of values as the right-hand side of `--where KEY=...`."""
    texts = [
        value if isinstance(value, str) and PLAIN_WORD.fullmatch(value) else json.dumps(value)
        for value in values
    ]
    is_plain = not any(text[0] in '"[{' for text in texts)
    return ",".join(texts) if is_plain or len(texts) == 1 else json.dumps(values)
