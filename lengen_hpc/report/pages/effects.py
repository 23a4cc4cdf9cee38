"""The findings that answer a sweep's question: how the score depends on each swept parameter."""

from collections.abc import Iterator, Sequence
from functools import reduce

import pandas as pd

from lengen_hpc.formatting import command_line, decimal, listed
from lengen_hpc.report.columns import cell_numbers, count_combinations, not_following
from lengen_hpc.report.layout import by_importance
from lengen_hpc.report.measurements import (
    measurement_differences,
    measurements,
    parameters_with_own_test,
)
from lengen_hpc.report.pages.tabulated import tabulated
from lengen_hpc.report.statistics import over_seeds
from lengen_hpc.report.tables.by_length import LengthTables
from lengen_hpc.report.tables.decimals import printed
from lengen_hpc.sweep.study import Finding

MOST_VALUES, MOST_CASES = 8, 4


def effect_findings(report: LengthTables) -> Iterator[Finding]:
    """Yield a finding for each parameter, first those that matter most."""
    names = [name for name in report.runs.distinguishing if name != report.axis.test_length]
    for name in by_importance(report.scores, names, [report.axis.score]):
        yield from _effect(report, name)


def _effect(report: LengthTables, name: str) -> Iterator[Finding]:
    """Compare a parameter's values where all else is equal, for each mix of the others apart."""
    runs, score = report.scores.dropna(subset=name), report.axis.score
    others = not_following(runs, report.runs.settings, [name])
    cells = over_seeds(runs, [name, *others], score)
    # A mean that lacks its diverged runs would look too good.
    cells[score] = cells[f"mean_{score}"].where(cells[f"n_{score}"] == cells["n_runs"])
    values = cells[name].unique().tolist()
    if len(values) < 2:
        return
    cases = _side_by_side([cells[cells[name] == value] for value in values], others, score)
    means = cases[list(range(len(values)))].astype(float)
    means = means[means.count(axis="columns") > 1]
    if means.empty:
        return
    unlike = _unlike_by_case(report, name, cases.loc[means.index, others])
    if aspects := next(filter(None, unlike), None) if all(unlike) else None:
        yield Finding(
            f"The values of the {report.runs.labels.name(name)} are not compared, since they "
            f"differ in {listed(aspects)}."
        )
    if (means := means.loc[[not aspects for aspects in unlike]]).empty:
        return
    spreads = means.max(axis="columns") - means.min(axis="columns")
    means, labels = means.loc[spreads.nlargest(MOST_CASES).index], report.runs.labels
    ranked = means.iloc[0].dropna().sort_values(ascending=report.criterion.is_ratio, kind="stable")
    best, worst = (
        f"{decimal(ranked.iloc[at], 3)} ({labels.setting(name, values[ranked.index[at]])})"
        for at in (0, -1)
    )
    varying = [
        it for it in report.runs.settings if it != name and count_combinations(runs, [it]) > 1
    ]
    tied = [other for other in varying if not not_following(runs, [other], [name])]
    subject = labels.name(name) + (f" (and with it {labels.names(tied)})" if tied else "")
    change = f"{'up to ' * bool(others)}{decimal(spreads.max(), 3)}, from {worst} to {best}"
    text = f"Changing the {subject} moves the {labels.name(score)} by {change}."
    if not spreads.max():
        text = f"Changing the {subject} leaves the {labels.name(score)} as it is."
    if len(values) == 2 and not others:
        yield Finding(text)
        return

    command = None
    if len(cases) > MOST_CASES or len(values) > MOST_VALUES:
        text += " The table has the largest differences."
        flags = ["--rows", ",".join(others), "--cols"] if others else ["--rows"]
        command = command_line("table", report.runs.sweep.name, [*flags, name, "--value", score])
    ends = {*ranked.index[: MOST_VALUES - 1], ranked.index[-1]}
    shown = [it for it in range(len(values)) if it in ends or len(values) <= MOST_VALUES]
    names = labels.rows(cases.loc[means.index], others)
    yield tabulated(
        text,
        ["Setting", *(labels.value(name, values[it]) for it in shown)],
        [
            [case, *(printed(mean, ".3f") for mean in row)]
            for case, row in zip(names, means[shown].to_numpy(), strict=True)
        ],
        spanner=labels.title(name),
        command=command,
    )


def _unlike_by_case(report: LengthTables, name: str, cases: pd.DataFrame) -> list[list[str]]:
    """Return for each row of settings what keeps the parameter's values from being compared."""
    runs, scores = report.runs, report.scores.dropna(subset=[name, report.axis.score])
    measured = pd.Series(measurements(runs, report.axis.score), dtype=object)[scores.index]
    if name in parameters_with_own_test(runs) or measured.nunique() < 2:
        return [[] for _ in cases.index]
    found = []
    for _, case in cases.astype(object).iterrows() if len(cases.columns) else [(0, pd.Series())]:
        # A parameter that has no effect on a run matches any value.
        is_in_case = pd.Series(True, scores.index)
        for other, value in case.dropna().items():
            is_in_case &= scores[other].isna() | (scores[other] == value)
        rivals = measured[is_in_case].groupby(cell_numbers(scores, [name])[is_in_case])
        found.append(
            measurement_differences(runs, (frozenset(rival) for _, rival in rivals), [name])
        )
    return found


def _side_by_side(parts: Sequence[pd.DataFrame], others: Sequence[str], score: str) -> pd.DataFrame:
    """Return a row for each mix of `others`, with the score of part i in the column i.

    A parameter that has no effect in a part, as `position` has none on an LSTM, matches any value.
    """
    keyed = [
        part[[*(n for n in others if part[n].notna().any()), score]].rename(columns={score: index})
        for index, part in enumerate(parts)
    ]

    def joined(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
        shared = [name for name in others if name in left and name in right]
        return left.merge(right, "outer", on=shared) if shared else left.merge(right, "cross")

    keyed.sort(key=lambda part: -len(part.columns))
    return reduce(joined, keyed).reindex(columns=[*others, *range(len(parts))])
