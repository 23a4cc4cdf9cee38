"""Comparing two summaries cell by cell, from sweeps or from CSV files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from lengen_hpc.errors import InputError, suggestion, warn
from lengen_hpc.formatting import count, first_few, listed
from lengen_hpc.report.fixed_settings import fixed_differently
from lengen_hpc.report.measurements import describe_rivals, measurements
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.seeds import Seeds, origins, repeated
from lengen_hpc.report.statistics import count_column, over_seeds
from lengen_hpc.report.tables.summary_csv import COUNT, as_number, read_summary
from lengen_hpc.sweep.comparability import VERSION, differences

SIGNIFICANCE = 0.05
LOST = f"{COUNT}_lost"
STATISTIC = re.compile(rf"(mean|std|best|median|worst)_.*|{COUNT}|{LOST}|status")
HIGHER, LOWER, WITHIN, UNKNOWN = "A higher", "A lower", "within spread", "too few runs"
INCOMPLETE, UNLIKE = "runs left out", "not comparable"
MEASURED = "how measured"


@dataclass(frozen=True)
class Side:
    """One of the two summaries that are compared."""

    name: str
    summary: pd.DataFrame
    """Every cell as text, indexed by its line."""
    constants: dict[str, str] = field(default_factory=dict)
    """Parameters with one value in all its runs, which the other side may have as a column."""
    runs: Runs | None = None
    """Those of a sweep. A file does not tell how its runs were measured."""

    @classmethod
    def of_file(cls, path: Path) -> Self:
        return cls(str(path), read_summary(path))

    @classmethod
    def of_runs(cls, runs: Runs) -> Self:
        summary = (runs.sweep.study.tables(runs) or {}).get("summary")
        if summary is None or COUNT not in summary:
            summary = over_seeds(runs.table, runs.settings, *runs.metrics)
        params = runs.table[
            [n for n in runs.table if n in runs.sweep.study.params_class.model_fields]
        ]
        constants = _as_text(params.loc[:, params.nunique(dropna=False) == 1].head(1))
        return cls(runs.sweep.name, _as_text(summary), dict(constants.iloc[0]), runs)

    @property
    def keys(self) -> list[str]:
        means = [name[5:] for name in self.summary.columns if name.startswith("mean_")]
        counts = {count_column(self.summary, metric) for metric in means}
        return [n for n in self.summary.columns if not STATISTIC.fullmatch(n) and n not in counts]

    @property
    def metrics(self) -> list[str]:
        means = [name[5:] for name in self.summary.columns if name.startswith("mean_")]
        return [name for name in means if f"std_{name}" in self.summary]


@dataclass(frozen=True)
class Comparison:
    metric: str
    table: pd.DataFrame
    """A row for each pair of cells, with both sides' numbers, `p` and the `verdict`."""
    only_in_a: int
    only_in_b: int
    remarks: Sequence[str] = ()

    @property
    def differing(self) -> int:
        return int(self.table["verdict"].isin([HIGHER, LOWER]).sum())

    @property
    def expected_by_chance(self) -> float:
        """How many cells would be expected to differ, at most, if the two sides were the same."""
        return SIGNIFICANCE * int(self.table["verdict"].isin([HIGHER, LOWER, WITHIN]).sum())

    @property
    def incomplete(self) -> int:
        """How many cells get no verdict, since a mean lacks some of its runs."""
        return int((self.table["verdict"] == INCOMPLETE).sum())


def compare_sides(a: Side, b: Side, metric: str | None = None) -> Comparison:
    """Pair the cells that agree in the columns that both sides have, and test each pair."""
    common = [name for name in a.metrics if name in b.metrics]
    if not common:
        raise InputError(f"{a.name} and {b.name} share no columns mean_METRIC and std_METRIC")
    if (metric := metric or common[0]) not in common:
        raise InputError(f"{metric} is not a metric of both sides; {suggestion(metric, common)}")
    first, second = (_cells(own, other, metric) for own, other in ((a, b), (b, a)))
    keys = [
        name
        for name in first.columns
        if name in second and not STATISTIC.fullmatch(name) and name != MEASURED
    ]
    first["match"], second["match"] = _matches(first[keys], second[keys])
    pairs = first.merge(second.drop(columns=keys), on="match", suffixes=("_a", "_b"))
    if pairs.empty:
        raise InputError(f"{a.name} and {b.name} have no cell in common, by {', '.join(keys)}")
    labels = [
        name
        for name in pairs.columns
        if not STATISTIC.fullmatch(name) and not name.startswith(COUNT)
    ]
    labels = [name for name in labels if name != "match" and not name.startswith(MEASURED)]
    table = pairs[labels].join(_tested(pairs))
    # The user compares the two sweeps on purpose, whatever problem or code each has.
    rivals = list(zip(pairs[f"{MEASURED}_a"], pairs[f"{MEASURED}_b"], strict=True))
    problems = [name for pair in rivals for run in chain(*pair) for name, _ in run.problem]
    unlike = [differences(pair, [*problems, VERSION]) for pair in rivals]
    is_unlike = pd.Series(map(bool, unlike), table.index)
    table = table.assign(
        p=table["p"].mask(is_unlike), verdict=table["verdict"].mask(is_unlike, UNLIKE)
    )
    remarks = []
    if is_unlike.any():
        example = int(is_unlike.argmax())
        pair, aspects = rivals[example], unlike[example]
        own = describe_rivals(zip((a.name, b.name), pair, strict=True), aspects)
        cells = count(int(is_unlike.sum()), "cell")
        remarks.append(f"Not judged, since the runs differ in {listed(aspects)} ({own}): {cells}.")
    if fixed := "; ".join(fixed_differently((side.runs for side in (a, b) if side.runs), keys)):
        remarks.append(f"The sweeps differ in {fixed}.")
    return Comparison(
        metric=metric,
        table=table,
        remarks=remarks,
        only_in_a=int((~first["match"].isin(second["match"])).sum()),
        only_in_b=int((~second["match"].isin(first["match"])).sum()),
    )


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table as `read_summary` would read it from a CSV file."""
    cells = table.to_numpy(dtype=object, na_value="")
    lines = range(2, len(table) + 2)
    return pd.DataFrame(cells, index=lines, columns=table.columns, dtype=object).map(str)


def _cells(own: Side, other: Side, metric: str) -> pd.DataFrame:
    """Return each cell's keys, its mean and std, and how many runs the mean holds and lacks.

    A cell with an empty mean is left out.
    """
    is_empty = own.summary[f"mean_{metric}"] == ""
    if lines := list(map(str, own.summary.index[is_empty])):
        warn(f"{own.name} has no mean_{metric}, and is not compared, at line {first_few(lines)}")
    summary = own.summary[~is_empty]
    if own.keys and (repeats := summary.duplicated(own.keys)).any():
        raise InputError(f"{own.name}:{repeats.idxmax()}: an earlier row has the same parameters")
    added = {n: own.constants[n] for n in other.keys if n in own.constants and n not in own.keys}
    cells = summary[own.keys].assign(**added)

    def numbers(name: str, least: "float | pd.Series[float]") -> "pd.Series[float]":
        values = summary[name].map(as_number).astype(float)
        if (is_bad := ~(values >= least)).any():
            line = is_bad.idxmax()
            raise InputError(f'{own.name}:{line}: {name} cannot be "{summary.at[line, name]!s}"')
        return values

    cells["mean_"], cells["std_"] = numbers(f"mean_{metric}", -np.inf), numbers(f"std_{metric}", 0)
    cells[COUNT] = numbers(count_column(summary, metric), 1)
    cells[LOST] = numbers(COUNT, cells[COUNT]) - cells[COUNT]
    if lost := int(cells[LOST].sum()):
        warn(
            f"{own.name} has {count(lost, 'run')} with no {metric}, perhaps from diverging; "
            "its means cover only the other runs, and may look too good"
        )
    cells[MEASURED] = pd.Series([frozenset()] * len(cells), cells.index, object)
    if own.runs and metric in own.runs.metrics:
        _describe_runs(cells, own.runs, [n for n in own.keys if n in own.runs.parameters], metric)
    return cells


def _describe_runs(cells: pd.DataFrame, runs: Runs, keys: list[str], metric: str) -> None:
    """Fill in how each cell was measured, and count as one the runs that are not independent."""
    values, measured, origin_of = runs.table[metric], measurements(runs, metric), origins(runs)
    of_cells, of_runs = _matches(cells[keys], _as_text(runs.table[keys]))
    rows_of: dict[str, list[int]] = {}
    for row in values.dropna().index:
        rows_of.setdefault(of_runs[row], []).append(row)
    rivals = []
    for line, key in zip(cells.index, of_cells, strict=True):
        rows, seeds = rows_of.get(key, []), Seeds()
        rivals.append(frozenset(measured[row] for row in rows))
        for row in rows:
            seeds.setdefault(origin_of[row], {}).setdefault(key, []).append(row)
        copies = repeated(runs, seeds)
        means = [values[seeds[seed][key]].mean() for seed in seeds if seed not in copies]
        if len(means) < len(rows) == cells.at[line, COUNT]:
            cells.loc[line, ["mean_", "std_", COUNT]] = [np.mean(means), np.std(means), len(means)]
    cells[MEASURED] = pd.Series(rivals, cells.index, object)


def _matches(first: pd.DataFrame, second: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return a key for each row of each side, in which `TRUE` equals `1`, and `0,001` `1e-3`."""
    sides = first.copy(), second.copy()
    for name in first:
        read = [
            side[name].map(lambda text: repr(n) if (n := as_number(text)) is not None else text)
            for side in sides
        ]
        # Unless a side tells them apart, as it may `1e5` and `100000` in a parameter of text.
        if all(
            each.nunique() == side[name].nunique() for each, side in zip(read, sides, strict=True)
        ):
            sides[0][name], sides[1][name] = read
    of_first, of_second = ([repr(row) for row in side.to_numpy().tolist()] for side in sides)
    return of_first, of_second


def _tested(pairs: pd.DataFrame) -> pd.DataFrame:
    """Run Welch's test on each pair. A side with a single run is given the other side's std."""
    numbers = {
        f"{name}_{side}": pairs[f"{column}_{side}"].to_numpy()
        for side in "ab"
        for name, column in (("mean", "mean_"), ("std", "std_"), ("n", COUNT))
    }
    mean_a, std_a, n_a, mean_b, std_b, n_b = numbers.values()
    # The tables hold population standard deviations.
    own_a, own_b = (s * np.sqrt(n / np.maximum(n - 1, 1)) for s, n in ((std_a, n_a), (std_b, n_b)))
    with np.errstate(divide="ignore", invalid="ignore"):
        welch, pooled = (
            stats.ttest_ind_from_stats(
                mean_a, own_a, n_a, mean_b, own_b, n_b, equal_var=same
            ).pvalue
            for same in (False, True)
        )
    p = np.where(np.minimum(n_a, n_b) > 1, welch, pooled)
    p = np.where(np.maximum(n_a, n_b) > 1, np.where(mean_a == mean_b, 1, p), np.nan)
    verdict = np.where(p < SIGNIFICANCE, np.where(mean_a > mean_b, HIGHER, LOWER), WITHIN)
    verdict = np.where(np.isnan(p), UNKNOWN, verdict)
    lost_a, lost_b = (pairs[f"{LOST}_{side}"].to_numpy(dtype=int) for side in "ab")
    # The runs that are left are no random sample, so the test cannot rank the sides.
    verdict = np.where(lost_a + lost_b > 0, INCOMPLETE, verdict)
    table = pd.DataFrame(numbers).astype({"n_a": int, "n_b": int})
    table["std_a"], table["std_b"] = (
        np.where(n_a > 1, own_a, np.nan),
        np.where(n_b > 1, own_b, np.nan),
    )
    return table.assign(
        difference=mean_a - mean_b, p=p, verdict=verdict, left_out_a=lost_a, left_out_b=lost_b
    )
