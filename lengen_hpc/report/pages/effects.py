"""The findings that say how much each swept parameter changes the score.

A parameter's values are compared within each case: one combination of the other swept parameters.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

import pandas as pd

from lengen_hpc.formatting import command_line, decimal, listed
from lengen_hpc.report.columns import cell_numbers, count_combinations, independent_columns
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
    """Yield a finding on each swept parameter's effect on the score, the strongest first."""
    names = [name for name in report.runs.distinguishing if name != report.axis.test_length]
    for name in by_importance(report.scores, names, [report.axis.score]):
        yield from _effect(report, name)


def _effect(report: LengthTables, name: str) -> Iterator[Finding]:
    """Compare the scores at a parameter's values, while all other parameters are held equal."""
    runs, score, labels = report.scores.dropna(subset=name), report.axis.score, report.runs.labels
    others = independent_columns(runs, report.runs.settings, [name])
    cells = over_seeds(runs, [name, *others], score)
    # A mean that lacks its diverged runs would look too good.
    cells[score] = cells[f"mean_{score}"].where(cells[f"n_{score}"] == cells["n_runs"])
    values = cells[name].unique().tolist()
    if len(values) < 2:
        return
    cases = _side_by_side([cells[cells[name] == value] for value in values], others, score)
    # A row for each case, and a column for each of `values`.
    means = cases[list(range(len(values)))].astype(float)
    means = means[means.count(axis="columns") > 1]
    if means.empty:
        return
    differences = _differences_by_case(report, name, cases.loc[means.index, others])
    if all(differences):
        yield Finding(
            f"The values of the {labels.name(name)} are not compared, since they differ in "
            f"{listed(differences[0])}."
        )
        return
    means = means.loc[[not aspects for aspects in differences]]
    ranges = means.max(axis="columns") - means.min(axis="columns")
    means = means.loc[ranges.nlargest(MOST_CASES).index]
    ranked = means.iloc[0].dropna().sort_values(ascending=report.criterion.is_ratio, kind="stable")
    best, worst = (
        f"{decimal(ranked.iloc[end], 3)} ({labels.setting(name, values[ranked.index[end]])})"
        for end in (0, -1)
    )
    opening = f"Changing the {_subject(report, runs, name)}"
    if ranges.max():
        amount = f"up to {decimal(ranges.max(), 3)}" if others else decimal(ranges.max(), 3)
        text = f"{opening} moves the {labels.name(score)} by {amount}, from {worst} to {best}."
    else:
        text = f"{opening} does not change the {labels.name(score)}."
    if len(values) == 2 and not others:
        yield Finding(text)
        return

    command, columns = None, list(range(len(values)))
    if len(cases) > MOST_CASES or len(values) > MOST_VALUES:
        text += " The table shows only the largest differences."
        flags = ["--rows", ",".join(others), "--cols"] if others else ["--rows"]
        command = command_line("table", report.runs.sweep.name, [*flags, name, "--value", score])
    if len(values) > MOST_VALUES:  # Show the best few, and the worst.
        columns = sorted({*ranked.index[: MOST_VALUES - 1], ranked.index[-1]})
    case_names = labels.rows(cases.loc[means.index], others)
    yield tabulated(
        text,
        ["Setting", *(labels.value(name, values[column]) for column in columns)],
        [
            [case, *(printed(mean, ".3f") for mean in row)]
            for case, row in zip(case_names, means[columns].to_numpy(), strict=True)
        ],
        spanner=labels.title(name),
        command=command,
    )


def _subject(report: LengthTables, runs: pd.DataFrame, name: str) -> str:
    """Return a parameter's label for a finding, as in `depth (and with it width)`.

    The brackets name any parameters that always change together with the parameter `name`.
    """
    tied = [
        other
        for other in report.runs.settings
        if other != name
        and count_combinations(runs, [other]) > 1
        and not independent_columns(runs, [other], [name])
    ]
    labels = report.runs.labels
    return f"{labels.name(name)} (and with it {labels.names(tied)})" if tied else labels.name(name)


def _differences_by_case(report: LengthTables, name: str, cases: pd.DataFrame) -> list[list[str]]:
    """Return the test settings that differ between the values of the parameter `name`.

    Each row of `cases` fixes the other parameters, and gets its own list of test settings.
    """
    runs, scores = report.runs, report.scores.dropna(subset=[name, report.axis.score])
    measured = pd.Series(measurements(runs, report.axis.score), dtype=object)[scores.index]
    if name in parameters_with_own_test(runs) or measured.nunique() < 2:
        return [[] for _ in cases.index]
    differences = []
    for _, case in cases.astype(object).iterrows():
        # A parameter that has no effect on a run matches any value.
        is_in_case = pd.Series(True, scores.index)
        for other, value in case.dropna().items():
            is_in_case &= scores[other].isna() | (scores[other] == value)
        rivals = measured[is_in_case].groupby(cell_numbers(scores, [name])[is_in_case])
        differences.append(
            measurement_differences(runs, (frozenset(rival) for _, rival in rivals), [name])
        )
    return differences


def _side_by_side(parts: Sequence[pd.DataFrame], others: Sequence[str], score: str) -> pd.DataFrame:
    """Join tables of scores on the parameters `others`. Column i gets the score of `parts[i]`.

    A table that does not use a parameter matches every value of that parameter. For example, an
    LSTM's score is put beside the scores of Transformers with each position encoding.
    """
    keyed = []
    for index, part in enumerate(parts):
        keys = [name for name in others if part[name].notna().any()]
        keyed.append(part[[*keys, score]].rename(columns={score: index}))

    def joined(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
        shared = [name for name in others if name in left and name in right]
        return left.merge(right, "outer", on=shared) if shared else left.merge(right, "cross")

    keyed.sort(key=lambda part: -len(part.columns))
    return reduce(joined, keyed).reindex(columns=[*others, *range(len(parts))])
