"""Choosing which of a sweep's parameters a figure shows, and how, when it has no room for all."""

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
from lengen_hpc.store.lineage import STAGE

MAX_PANELS, MAX_SERIES = 24, 16
FEW_SERIES = 8

Groups = Sequence[tuple[Sequence[str], int]]
"""Lists of parameters, each with the most mixes of their values that a figure has room for."""


def default_hue(runs: Runs, table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Choose those of these parameters that get colours. The others get panels."""
    train_length = runs.axis.train_length
    benchmarks = {*runs.problem_parameters, train_length}
    rivals = [name for name in names if name.split(".")[0] not in benchmarks]
    choices = [
        (rivals, FEW_SERIES),
        ([name for name in rivals if name in runs.method_parameters], MAX_SERIES),
        ([name for name in names if name == train_length], MAX_SERIES),
        # However many: a chain is one picture, and a report thins it out.
        ([name for name in rivals if name in (STAGE, f"run_{STAGE}")][-1:], len(table)),
        *(
            ([name], MAX_SERIES)
            for name in sorted(rivals, key=lambda n: -count_combinations(table, [n]))
        ),
    ]
    return next(
        (hue for hue, most in choices if hue and count_combinations(table, hue) <= most), []
    )


def setting_across(table: pd.DataFrame, names: Sequence[str]) -> str | None:
    """Choose the parameter for the x axis: a numeric one if possible, with the most values."""
    ranks = {name: (is_numeric(table[name]), table[name].nunique()) for name in names}
    return max(ranks, key=ranks.__getitem__, default=None)


def by_importance(table: pd.DataFrame, names: Sequence[str], metrics: Sequence[str]) -> list[str]:
    """Rank parameters by the share of the metrics' variance that each explains by itself."""
    values = table[list(metrics)].astype(float)

    def explained(name: str) -> float:
        groups = values.groupby(cell_numbers(table, [name]))
        share = groups.transform("mean").var(ddof=0) / values.var(ddof=0)
        # Less what any parameter with so many values would explain by chance.
        return float(share.fillna(0).mean()) - (groups.ngroups - 1) / len(table)

    return sorted(names, key=explained, reverse=True)


def narrowed(runs: Runs, metrics: Sequence[str], groups_of: Callable[[Runs], Groups]) -> Runs:
    """Return as many of the runs as a figure can show, with a remark on those left out.

    The parameters that matter least are fixed, so that nothing is averaged.
    """
    shown, ranked = runs, by_importance(runs.table, runs.settings, metrics)
    while fewer := _fewer(shown, groups_of(shown), ranked):
        shown = fewer
    if shown is runs:
        return runs
    fixed = {condition.key for condition in shown.where}
    free = [name for name in ranked if name not in fixed]
    most_important = f", over the axes that matter most ({listed(free)})" if free else ""
    share = f"{len(shown.rows)} of {len(shown.rows) + shown.left_out} runs"
    those = f"those with {listed(map(str, shown.where))}"
    remark = f"To stay readable, it shows {share}{most_important}: {those}."
    return replace(shown, remarks=[*runs.remarks, remark])


def _fewer(runs: Runs, groups: Groups, ranked: Sequence[str]) -> Runs | None:
    """Fix or thin the least important parameter of a group that has too many mixes, if any has."""
    for names, most in groups:
        crowded = names if count_combinations(runs.table, names) > most else []
        for name in sorted(crowded, key=ranked.index, reverse=True):
            values = _values(runs, name)
            # From the end, since the last stage or the longest length matters most.
            kept = values[:1] if names[1:] else values[:: -math.ceil(len(values) / most)][::-1]
            fewer = matching(runs, Condition(name, "=", _written(kept)))
            if 0 < len(fewer.table) < len(runs.table):
                return fewer
    return None


def _values(runs: Runs, name: str) -> list[object]:
    """Return the parameter's values, in the order of the tasks."""
    described = (task.params.description() for task, _ in runs.finished)
    values = to_jsonable_python([each[name] for each in described if name in each])
    return list({json.dumps(value): value for value in values}.values())


def _written(values: Sequence[object]) -> str:
    """Write values as `--where` reads them."""
    texts = [
        each if isinstance(each, str) and re.fullmatch(r"\w[\w.:/-]*", each) else json.dumps(each)
        for each in values
    ]
    is_plain = not any(text[0] in '"[{' for text in texts)
    return ",".join(texts) if is_plain or len(texts) == 1 else json.dumps(values)
