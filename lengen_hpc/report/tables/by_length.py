"""The tables of a sweep that is scored at several lengths: reach, intervals and thresholds.

A curve is one model's scores at all tested lengths. The reach is the longest length up to which all
the curve's scores pass. A curve usually comes from one run. If each run is tested at only one
length, several runs make up a curve.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple, cast

import pandas as pd

from lengen_hpc.report.columns import table_of
from lengen_hpc.report.labels import ONLY_CONFIGURATION
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.statistics import (
    POPULATION,
    by_cell,
    mean_intervals,
    over_seeds,
    share_interval,
)
from lengen_hpc.report.tables.thresholds import ShortestPassing, criterion_of, shortest_passing
from lengen_hpc.report.unfolding import with_axis_columns
from lengen_hpc.sweep.params import is_seed
from lengen_hpc.sweep.reserved_names import our_name
from lengen_hpc.sweep.scores import DECIMALS, reach


class Threshold(NamedTuple):
    """The shortest training length that passes, and the runs from which it was found.

    The runs differ only in training length and seed.
    """

    runs: pd.DataFrame
    lengths: pd.Series[int]
    """Each run's training length."""
    shortest: ShortestPassing


def length_tables(runs: Runs, ddof: int = POPULATION) -> LengthTables:
    """Return the study's own subclass of `LengthTables` for these runs, or else the base class."""
    return cast(type[LengthTables], runs.sweep.study.report_class() or LengthTables)(runs, ddof)


class LengthTables:
    """The tables of a sweep whose runs are scored at several lengths."""

    leading: ClassVar[tuple[str, ...]] = ()
    """Parameters that the tables show first, even if they are not swept."""

    def __init__(self, runs: Runs, ddof: int = POPULATION) -> None:
        """Prepare the tables of these runs.

        `own_tables` has population standard deviations if `ddof` is 0, and sample ones if it is 1.
        """
        self.runs, self.axis, self.criterion = runs, runs.axis, criterion_of(runs)
        self.ddof = ddof

    # What a study extends.

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = self.own_tables() | {"reach": self.reach_table()}
        tables["intervals"] = self.intervals_table()
        if self.axis.train_length in self.runs.settings:
            tables["thresholds"] = self.thresholds_table(f"min_{self.axis.train_length}")
        return tables | {"by_length": self.by_length_table()}

    def own_tables(self) -> dict[str, pd.DataFrame]:
        """Return the study's own tables by file stem. By default, only a summary over seeds."""
        summary = over_seeds(self.table, self.cell, *self.runs.metrics, ddof=self.ddof)
        return {"summary": summary.round(DECIMALS)}

    @cached_property
    def table(self) -> pd.DataFrame:
        """The table of runs, to which a subclass may add derived columns."""
        return self.runs.table

    @cached_property
    def cell(self) -> list[str]:
        """The columns of `table` that identify a configuration. Means are grouped by them."""
        return self.parameters

    @cached_property
    def trained_lengths(self) -> pd.Series[int]:
        """Each run's longest training length over all its stages, or 0 if it has not trained.

        Stages of self-training do not count.
        """
        lengths = (run.sweep.study.longest_trained(run.task.params) for run in self.runs.rows)
        longest = pd.Series(lengths, self.runs.table.index, float)
        if self.axis.train_length:
            longest = longest.fillna(self.runs.table[self.axis.train_length])
        return longest.fillna(0).astype(int)

    def reach_points(self) -> pd.DataFrame:
        """Return the scores by length that decide a run's reach: how far the run keeps passing."""
        return self.points

    # What is derived from the above.

    @cached_property
    def parameters(self) -> list[str]:
        """The parameters that the tables show: `leading`, then the swept ones except seeds."""
        return list(dict.fromkeys([*self.leading, *self.runs.settings]))

    @cached_property
    def seeds(self) -> list[str]:
        """The parameters that tell the runs of one configuration apart."""
        study = self.runs.sweep.study
        names = self.runs.sweep.parameter_names
        seeds = [name for name in names if is_seed(name) and name in self.table]
        return seeds + [name for name in study.replicates if name in self.runs.varying]

    @cached_property
    def _curve_columns(self) -> list[str]:
        """The parameters and seeds that identify one model, whose scores by length form a curve."""
        return [name for name in (*self.parameters, *self.seeds) if name != self.axis.test_length]

    @cached_property
    def _threshold_columns(self) -> list[str]:
        """The parameters that identify a configuration, apart from its training length."""
        return [name for name in self.cell if name != self.axis.train_length]

    @cached_property
    def points(self) -> pd.DataFrame:
        """The study's main metric at each length, as the columns `run`, `length` and `value`."""
        scores = self.runs.by_length
        return scores.loc[scores["metric"] == self.axis.metric, ["run", "length", "value"]]

    @cached_property
    def curve_of_run(self) -> pd.Series[int]:
        """For each run, a number that identifies the run's curve of scores by length.

        The number is the run's own row number. If each run is tested at only one length, several
        runs form one curve, and all get the row number of the first.
        """
        rows = self.table.index.to_series()
        if self.axis.test_length is None:
            return rows
        return by_cell(self.table.assign(_row=rows), self._curve_columns)["_row"].transform("min")

    @cached_property
    def reaches(self) -> pd.DataFrame:
        """A table, indexed by run, of `reach` (how far the scores pass) and `fails_at`.

        `fails_at` is the first length that fails.
        """
        return self.reaches_of(self.reach_points())

    def reaches_of(self, points: pd.DataFrame) -> pd.DataFrame:
        """Return each model's `reach` (how far it passes) and `fails_at`, from scores by length."""
        lengths, passes = points["length"].to_numpy(), self.criterion.passes(points["value"])
        curves = points.groupby(points["run"].map(self.curve_of_run)).indices
        reaches = {
            curve: reach(zip(lengths[rows].tolist(), passes[rows].tolist(), strict=True))
            for curve, rows in sorted(curves.items())
        }
        return pd.DataFrame(reaches.values(), list(reaches), ["reach", "fails_at"], dtype="Int64")

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The table of runs with two more columns, `reach` and `passes`.

        `reach` is the longest length up to which the run passes. `passes` is 1 or 0, or NaN if the
        run was not tested beyond its training lengths. A run whose score is undefined at some
        length, as after diverging, gets 0.
        """
        scores = self.table[self.axis.score].astype(float)
        failed = self.points["run"][self.points["value"].isna()]
        has_verdict = scores.notna() | scores.index.isin(failed)
        passes = pd.Series(self.criterion.passes(scores), dtype=float).where(has_verdict)
        reaches = self.reaches["reach"].astype(float).reindex(self.curve_of_run).to_numpy()
        return self.table.assign(**{self.axis.score: scores}, passes=passes, reach=reaches)

    @cached_property
    def thresholds(self) -> list[Threshold]:
        """The shortest passing training length, for each combination of the other parameters."""
        thresholds = []
        for _, runs in by_cell(self.scores.dropna(subset="passes"), self._threshold_columns):
            lengths = self.trained_lengths[runs.index]
            scores: dict[float, list[float]] = {
                length: runs[self.axis.score][lengths == length].tolist() for length in set(lengths)
            }
            thresholds.append(Threshold(runs, lengths, shortest_passing(scores, self.criterion)))
        return thresholds

    def by_length_table(self) -> pd.DataFrame:
        """Return `by_length.csv`: a row for each run, length and metric."""
        scores = self.runs.by_length
        if not scores["samples"].all():
            samples = scores["samples"].astype("Int64").where(scores["samples"] > 0)
            scores = scores.assign(samples=samples)
        runs = self.table[[self.table.columns[0], *self.parameters, *self.seeds]]
        # As categories, so that a text is stored once and not in each of its run's rows.
        texts = runs.select_dtypes(exclude=["number", "bool"])
        runs = runs.astype(dict.fromkeys(texts, "category"))
        table = _side_by_side(runs.iloc[scores["run"]], scores.drop(columns="run"))
        return with_axis_columns(table, self.runs)

    def reach_table(self) -> pd.DataFrame:
        """Return the table of `reach.csv`, which says up to which length each model passes.

        The columns are `reach`, its `ratio` to the training length, and the first failing length,
        `fails_at`.
        """
        names = self._curve_columns
        runs = self.table.loc[self.reaches.index].sort_values(names)
        reaches = self.reaches.loc[runs.index]
        if self.axis.train_length:
            reaches.insert(
                1, "ratio", (reaches["reach"] / self.trained_lengths[runs.index]).round(2)
            )
        return _side_by_side(runs[names if self.axis.test_length else ["task", *names]], reaches)

    def intervals_table(self) -> pd.DataFrame:
        """Return the 95 % intervals of each configuration's mean score, pass rate and reach.

        The reach is the longest length up to which a run passes.
        """
        score = self.axis.score
        cells = mean_intervals(self.scores, self.cell, score, "passes", "reach")
        share, judged = cells["mean_passes"], cells["n_passes"]
        low_share, high_share = share_interval((share * judged).round(), judged)
        highest = math.inf if self.criterion.is_ratio else 1
        numbers = {
            f"mean_{score}": cells[f"mean_{score}"],
            f"low_{score}": cells[f"low_{score}"].clip(0, highest),
            f"high_{score}": cells[f"high_{score}"].clip(0, highest),
            "share_passing": share,
            "low_share": pd.Series(low_share).where(share.notna()),
            "high_share": pd.Series(high_share).where(share.notna()),
            "mean_reach": cells["mean_reach"],
            "low_reach": cells["low_reach"].clip(lower=0),
            "high_reach": cells["high_reach"],
            f"n_{score}": cells[f"n_{score}"],
        }
        return cells[[*self.cell, "n_runs"]].join(pd.DataFrame(numbers).round(DECIMALS))

    def thresholds_table(self, name: str) -> pd.DataFrame:
        """Return a table of the shortest training lengths that pass, in the column `name`."""
        first_runs = [threshold.runs.index[0] for threshold in self.thresholds]
        rows = [_threshold_row(threshold.shortest, name) for threshold in self.thresholds]
        return _side_by_side(self.table.loc[first_runs, self._threshold_columns], table_of(rows))

    def labels(self, names: Sequence[str], if_none: str = ONLY_CONFIGURATION) -> pd.Series[str]:
        """Return a label for each run, made of its values in the columns `names`."""
        cells = by_cell(self.table, names).ngroup()
        distinct = cells.drop_duplicates()
        texts = self.runs.labels.rows(self.table.loc[distinct.index], names, if_none)
        return cells.map(dict(zip(distinct, texts, strict=True)))


def _threshold_row(shortest: ShortestPassing, name: str) -> dict[str, object]:
    length, low, high = (
        int(value) if math.isfinite(value) else None
        for value in (shortest.length, shortest.low, shortest.high)
    )
    return {
        name: length,
        "confidence": shortest.confidence,
        f"low_{name}": low,
        f"high_{name}": high,
        "falls_again_at": " ".join(map(str, shortest.falls_again_at)) or None,
    }


def _side_by_side(parameters: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Join two tables row by row. A result column named like a parameter becomes `run_NAME`."""
    results = results.rename(columns=lambda name: our_name(name, parameters))
    return pd.concat([table.reset_index(drop=True) for table in (parameters, results)], axis=1)
