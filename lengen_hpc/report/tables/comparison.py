"""`lengen compare A B`: testing whether two sweeps' means differ, configuration by configuration.

Each side is a sweep or a CSV file such as `summary.csv`. A cell is one row of a side's summary:
one configuration, with its mean and standard deviation over seeds.
"""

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
    """One of the two sweeps or CSV files that are compared."""

    name: str
    summary: pd.DataFrame
    """The table of means, with every value as text, indexed by its line in the CSV file."""
    constants: dict[str, str] = field(default_factory=dict)
    """The parameters that have one value in all runs, and that the other side may sweep."""
    runs: Runs | None = None
    """The sweep's runs. None for a file, which does not tell how its runs were measured."""

    @classmethod
    def of_file(cls, path: Path) -> Self:
        return cls(str(path), read_summary(path))

    @classmethod
    def of_runs(cls, runs: Runs) -> Self:
        summary = (runs.sweep.study.tables(runs) or {}).get("summary")
        if summary is None or COUNT not in summary:
            summary = over_seeds(runs.table, runs.settings, *runs.metrics)
        fields = runs.sweep.parameter_names
        params = runs.table[[name for name in runs.table if name in fields]]
        constants = _as_text(params.loc[:, params.nunique(dropna=False) == 1].head(1))
        return cls(runs.sweep.name, _as_text(summary), dict(constants.iloc[0]), runs)

    @property
    def keys(self) -> list[str]:
        """The columns that hold parameters, and not statistics."""
        counts = {count_column(self.summary, metric) for metric in self._metrics_with_mean}
        names = self.summary.columns
        return [name for name in names if not STATISTIC.fullmatch(name) and name not in counts]

    @property
    def metrics(self) -> list[str]:
        """The metrics that have both a `mean_` and a `std_` column."""
        return [name for name in self._metrics_with_mean if f"std_{name}" in self.summary]

    @property
    def _metrics_with_mean(self) -> list[str]:
        names = self.summary.columns
        return [name.removeprefix("mean_") for name in names if name.startswith("mean_")]


@dataclass(frozen=True)
class Comparison:
    """The result of comparing two sweeps or CSV files, with a test for each configuration."""

    metric: str
    table: pd.DataFrame
    """A row for each shared configuration, with both sides' numbers, `p` and the `verdict`."""
    only_in_a: int
    only_in_b: int
    remarks: Sequence[str] = ()

    @property
    def differing(self) -> int:
        """The number of configurations whose means differ significantly."""
        return int(self.table["verdict"].isin([HIGHER, LOWER]).sum())

    @property
    def expected_by_chance(self) -> float:
        """How many significant differences chance alone would give on average, at most."""
        return SIGNIFICANCE * int(self.table["verdict"].isin([HIGHER, LOWER, WITHIN]).sum())

    @property
    def incomplete(self) -> int:
        """The number of configurations with no verdict, since a mean lacks some of its runs."""
        return int((self.table["verdict"] == INCOMPLETE).sum())


def compare_sides(a: Side, b: Side, metric: str | None = None) -> Comparison:
    """Match the two sides' rows by their shared parameters, and test whether the means differ."""
    common = [name for name in a.metrics if name in b.metrics]
    if not common:
        raise InputError(
            f"{a.name} and {b.name} share no columns mean_METRIC and std_METRIC, so they have no "
            "metric to compare"
        )
    if (metric := metric or common[0]) not in common:
        raise InputError(f"{metric} is not a metric of both sides; {suggestion(metric, common)}")
    first, second = _cells(a, b, metric), _cells(b, a, metric)
    keys = [
        name
        for name in first.columns
        if name in second and not STATISTIC.fullmatch(name) and name != MEASURED
    ]
    first["match"], second["match"] = _matches(first[keys], second[keys])
    pairs = first.merge(second.drop(columns=keys), on="match", suffixes=("_a", "_b"))
    if pairs.empty:
        raise InputError(
            f"{a.name} and {b.name} have no cell in common: no row of the first matches a row of "
            f"the second in {', '.join(keys)}"
        )
    labels = [
        name
        for name in pairs.columns
        if not (STATISTIC.fullmatch(name) or name.startswith((COUNT, MEASURED)) or name == "match")
    ]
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
        details = describe_rivals(zip((a.name, b.name), pair, strict=True), aspects)
        cells = count(int(is_unlike.sum()), "cell")
        remarks.append(
            f"No verdict is given for {cells}, since the runs differ in {listed(aspects)} "
            f"({details})."
        )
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


def _cells(side: Side, other: Side, metric: str) -> pd.DataFrame:
    """Return the rows of one sweep or CSV file, in the form that the comparison needs.

    The columns are the parameters, the mean, the standard deviation, and the counts of runs with
    and without a value. Rows with no mean are left out. If `other` sweeps a parameter that `side`
    holds constant, the constant becomes a column too.
    """
    is_empty = side.summary[f"mean_{metric}"] == ""
    if lines := list(map(str, side.summary.index[is_empty])):
        warn(f"{side.name} has no mean_{metric} at line {first_few(lines)}, which is not compared")
    summary = side.summary[~is_empty]
    if side.keys and (repeats := summary.duplicated(side.keys)).any():
        raise InputError(f"{side.name}:{repeats.idxmax()}: an earlier row has the same parameters")
    added = {
        name: side.constants[name]
        for name in other.keys
        if name in side.constants and name not in side.keys
    }
    cells = summary[side.keys].assign(**added)

    def numbers(name: str, least: "float | pd.Series[float]") -> "pd.Series[float]":
        values = summary[name].map(as_number).astype(float)
        if (is_bad := ~(values >= least)).any():
            line = is_bad.idxmax()
            raise InputError(f'{side.name}:{line}: {name} cannot be "{summary.at[line, name]!s}"')
        return values

    cells["mean_"], cells["std_"] = numbers(f"mean_{metric}", -np.inf), numbers(f"std_{metric}", 0)
    cells[COUNT] = numbers(count_column(summary, metric), 1)
    cells[LOST] = numbers(COUNT, cells[COUNT]) - cells[COUNT]
    if lost := int(cells[LOST].sum()):
        warn(
            f"{side.name} has {count(lost, 'run')} with no {metric}, perhaps from diverging; "
            "its means cover only the other runs, and may look too good"
        )
    cells[MEASURED] = pd.Series([frozenset() for _ in cells.index], cells.index, object)
    if side.runs and metric in side.runs.metrics:
        parameters = [name for name in side.keys if name in side.runs.parameters]
        _describe_runs(cells, side.runs, parameters, metric)
    return cells


def _describe_runs(cells: pd.DataFrame, runs: Runs, keys: list[str], metric: str) -> None:
    """Add a column to `cells`, in place, with the test settings of each row's runs.

    Runs that share a seed or have identical scores are not independent. They are merged into one
    sample, and the row's mean, standard deviation and count are computed again.
    """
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
    """Return a join key for each row of two tables of text. Rows with equal values get one key.

    Numbers match however they are spelled: `TRUE` matches `1`, and `0,001` matches `1e-3`.
    """
    first, second = first.copy(), second.copy()
    for name in first:
        new_first, new_second = first[name].map(_normal_number), second[name].map(_normal_number)
        # Keep the spellings if one side uses two for a number, such as `1e5` and `100000`.
        pairs = (first[name], new_first), (second[name], new_second)
        if all(old.nunique() == new.nunique() for old, new in pairs):
            first[name], second[name] = new_first, new_second
    return list(map(repr, first.to_numpy().tolist())), list(map(repr, second.to_numpy().tolist()))


def _normal_number(text: str) -> str:
    number = as_number(text)
    return text if number is None else repr(number)


def _tested(pairs: pd.DataFrame) -> pd.DataFrame:
    """Run Welch's t-test on the two means in each row.

    A mean of only one run has no standard deviation, so the other mean's is used for both.
    """
    numbers = {
        f"{name}_{side}": pairs[f"{column}_{side}"].to_numpy()
        for side in "ab"
        for name, column in (("mean", "mean_"), ("std", "std_"), ("n", COUNT))
    }
    mean_a, population_std_a, n_a, mean_b, population_std_b, n_b = numbers.values()
    std_a = population_std_a * np.sqrt(n_a / np.maximum(n_a - 1, 1))
    std_b = population_std_b * np.sqrt(n_b / np.maximum(n_b - 1, 1))
    samples = mean_a, std_a, n_a, mean_b, std_b, n_b
    with np.errstate(divide="ignore", invalid="ignore"):
        welch = stats.ttest_ind_from_stats(*samples, equal_var=False).pvalue
        pooled = stats.ttest_ind_from_stats(*samples, equal_var=True).pvalue
    p = np.where(np.minimum(n_a, n_b) > 1, welch, pooled)
    p = np.where(mean_a == mean_b, 1, p)
    p = np.where(np.maximum(n_a, n_b) > 1, p, np.nan)
    verdict = np.where(p < SIGNIFICANCE, np.where(mean_a > mean_b, HIGHER, LOWER), WITHIN)
    verdict = np.where(np.isnan(p), UNKNOWN, verdict)
    lost_a, lost_b = (pairs[f"{LOST}_{side}"].to_numpy(dtype=int) for side in "ab")
    # The runs that are left are no random sample, so the test cannot rank the sides.
    verdict = np.where(lost_a + lost_b > 0, INCOMPLETE, verdict)
    table = pd.DataFrame(numbers).astype({"n_a": int, "n_b": int})
    return table.assign(
        std_a=np.where(n_a > 1, std_a, np.nan),
        std_b=np.where(n_b > 1, std_b, np.nan),
        difference=mean_a - mean_b,
        p=p,
        verdict=verdict,
        left_out_a=lost_a,
        left_out_b=lost_b,
    )
