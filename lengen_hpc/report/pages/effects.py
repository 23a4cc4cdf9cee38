"""The findings that answer a sweep's question: how the score depends on each swept parameter."""

from collections.abc import Iterator, Sequence
from functools import reduce

import pandas as pd

from lengen_hpc.formatting import command_line, decimal, format_value, listed
from lengen_hpc.report.columns import NULL, is_numeric, mixes, not_following
from lengen_hpc.report.layout import by_importance
from lengen_hpc.report.runs import labels
from lengen_hpc.report.statistics import over_seeds
from lengen_hpc.report.tables.by_length import LengthTables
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
    if len(means) > MOST_CASES:
        spread = means.max(axis="columns") - means.min(axis="columns")
        means = means.loc[spread.nlargest(MOST_CASES).index]

    is_named = is_numeric(runs[name]) or NULL in values
    texts = [f"{name} = {it}" if is_named else it for it in map(format_value, values)]

    def described(case: int) -> str:
        ranked = pd.Series(means.loc[[case]].to_numpy()[0], texts).dropna()
        ranked = ranked.sort_values(ascending=report.criterion.is_ratio, kind="stable")
        parts = [f"{decimal(mean, 3)} with {at}" for at, mean in ranked.items()]
        if len(parts) > MOST_VALUES:
            parts[MOST_VALUES - 1 : -1] = ["..."]
        (label,) = labels(cases.loc[[case]], others, "")
        return (f"For {label}: " if label else "") + ", ".join(parts) + "."

    label = report.criterion.label + " ratio" * report.criterion.is_ratio
    beyond = " at the test lengths" * bool(report.axis.train_length)
    varying = [
        other for other in report.runs.settings if other != name and mixes(runs, [other]) > 1
    ]
    tied = [other for other in varying if not not_following(runs, [other], [name])]
    subject = f"{name} (and with it {listed(tied)})" if tied else name
    verb = ", for each setting of the others apart." if others else " is"
    text = " ".join([f"By {subject}, the {label}{beyond}{verb}", *map(described, means.index)])
    if len(cases) <= MOST_CASES:
        yield Finding(text)
        return
    flags = ["--rows", ",".join(others), "--cols", name, "--value", score]
    yield Finding(
        f"{text} Those are the largest differences among {len(cases)} settings.",
        command_line("table", report.runs.sweep.name, flags),
    )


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
