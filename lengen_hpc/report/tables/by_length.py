"""The tables by length: reach, intervals and thresholds, from `Runs.by_length`."""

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
from lengen_hpc.sweep.params import is_seed
from lengen_hpc.sweep.scores import DECIMALS, reach


class Threshold(NamedTuple):
    """The runs that differ only in training length and seed, and the shortest that passes."""

    runs: pd.DataFrame
    lengths: pd.Series[int]
    """Each run's training length."""
    shortest: ShortestPassing


def length_tables(runs: Runs, ddof: int = POPULATION) -> LengthTables:
    """Return the tables of the study's own report, or else those that know only `em`."""
    return cast(type[LengthTables], runs.sweep.study.report_class() or LengthTables)(runs, ddof)


class LengthTables:
    """The tables of a sweep whose runs are scored at several lengths."""

    leading: ClassVar[tuple[str, ...]] = ()
    """Parameters that the tables show first, even if they are not swept."""

    def __init__(self, runs: Runs, ddof: int = POPULATION) -> None:
        """`ddof` is for the standard deviations in `own_tables`."""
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
        summary = over_seeds(self.table, self.cell, *self.runs.metrics, ddof=self.ddof)
        return {"summary": summary.round(DECIMALS)}

    @cached_property
    def table(self) -> pd.DataFrame:
        """`runs.csv`, with any columns that the study derives from it."""
        return self.runs.table

    @cached_property
    def cell(self) -> list[str]:
        """The columns of `table` in which the runs of one configuration agree."""
        return self.parameters

    @cached_property
    def trained_lengths(self) -> pd.Series[int]:
        """Each run's longest length with true answers, in any stage. 0 if it has none."""
        lengths = (run.sweep.study.longest_trained(run.task.params) for run in self.runs.rows)
        known = pd.Series(lengths, self.runs.table.index, float)
        if self.axis.train_length:
            known = known.fillna(self.runs.table[self.axis.train_length])
        return known.fillna(0).astype(int)

    def reach_points(self) -> pd.DataFrame:
        """Return the rows of `points` that decide the reach, with values for `criterion`."""
        return self.points

    # What follows from those.

    @cached_property
    def parameters(self) -> list[str]:
        """The leading and the swept parameters, without seeds."""
        return list(dict.fromkeys([*self.leading, *self.runs.settings]))

    @cached_property
    def seeds(self) -> list[str]:
        """The parameters that tell the runs of one configuration apart."""
        study = self.runs.sweep.study
        seeds = [n for n in study.params_class.model_fields if is_seed(n) and n in self.table]
        return seeds + [name for name in study.replicates if name in self.runs.varying]

    @cached_property
    def _curve_columns(self) -> list[str]:
        """The columns in which the runs of one curve agree."""
        return [name for name in (*self.parameters, *self.seeds) if name != self.axis.test_length]

    @cached_property
    def _threshold_columns(self) -> list[str]:
        """The columns in which the runs of one `Threshold` agree."""
        return [name for name in self.cell if name != self.axis.train_length]

    @cached_property
    def points(self) -> pd.DataFrame:
        """The rows of `Runs.by_length` that hold `metric`."""
        scores = self.runs.by_length
        return scores.loc[scores["metric"] == self.axis.metric, ["run", "length", "value"]]

    @cached_property
    def curve_of_run(self) -> pd.Series[int]:
        """For each run, the first run of its curve: itself, unless a curve takes several runs."""
        rows = self.table.index.to_series()
        if self.axis.test_length is None:
            return rows
        return by_cell(self.table.assign(_row=rows), self._curve_columns)["_row"].transform("min")

    @cached_property
    def reaches(self) -> pd.DataFrame:
        """Each curve's `reach` and `fails_at`, indexed by its first run."""
        return self.reaches_of(self.reach_points())

    def reaches_of(self, points: pd.DataFrame) -> pd.DataFrame:
        lengths, passes = points["length"].to_numpy(), self.criterion.passes(points["value"])
        curves = points.groupby(points["run"].map(self.curve_of_run)).indices
        found = {
            curve: reach(zip(lengths[rows].tolist(), passes[rows].tolist(), strict=True))
            for curve, rows in sorted(curves.items())
        }
        return pd.DataFrame(found.values(), list(found), ["reach", "fails_at"], dtype="Int64")

    @cached_property
    def scores(self) -> pd.DataFrame:
        """`table`, with each run's `reach` and whether its `score` `passes`, as 0 or 1.

        A run with an undefined value, as after diverging, has failed. Any other run with no score
        was not tested beyond its training lengths, and has no verdict.
        """
        scores = self.table[self.axis.score].astype(float)
        failed = self.points["run"][self.points["value"].isna()]
        has_verdict = scores.notna() | scores.index.isin(failed)
        passes = pd.Series(self.criterion.passes(scores), dtype=float).where(has_verdict)
        reaches = self.reaches["reach"].astype(float).reindex(self.curve_of_run).to_numpy()
        return self.table.assign(**{self.axis.score: scores}, passes=passes, reach=reaches)

    @cached_property
    def thresholds(self) -> list[Threshold]:
        """One for each configuration of all but the training length."""
        found = []
        for _, runs in by_cell(self.scores.dropna(subset="passes"), self._threshold_columns):
            lengths = self.trained_lengths[runs.index]
            scores: dict[float, list[float]] = {
                n: runs[self.axis.score][lengths == n].tolist() for n in set(lengths)
            }
            found.append(Threshold(runs, lengths, shortest_passing(scores, self.criterion)))
        return found

    def by_length_table(self) -> pd.DataFrame:
        """Return a row for each run, length and metric."""
        scores = self.runs.by_length
        if not scores["samples"].all():
            known = scores["samples"].astype("Int64").where(scores["samples"] > 0)
            scores = scores.assign(samples=known)
        runs = self.table[[self.table.columns[0], *self.parameters, *self.seeds]]
        # As categories, so that a text is stored once and not in each of its run's rows.
        texts = runs.select_dtypes(exclude=["number", "bool"])
        runs = runs.astype(dict.fromkeys(texts, "category"))
        return _side_by_side(runs.iloc[scores["run"]], scores.drop(columns="run"))

    def reach_table(self) -> pd.DataFrame:
        """Return a row a curve: its reach, that over its training length, and where it fails."""
        names = self._curve_columns
        runs = self.table.loc[self.reaches.index].sort_values(names)
        reaches = self.reaches.loc[runs.index]
        if self.axis.train_length:
            reaches.insert(
                1, "ratio", (reaches["reach"] / self.trained_lengths[runs.index]).round(2)
            )
        return _side_by_side(runs[names if self.axis.test_length else ["task", *names]], reaches)

    def intervals_table(self) -> pd.DataFrame:
        """Return a row a configuration: intervals of its score, passing share and reach."""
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
        """Return the shortest training length that passes, in the column `name`."""
        first_runs = [each.runs.index[0] for each in self.thresholds]
        rows = [_threshold_row(each.shortest, name) for each in self.thresholds]
        return _side_by_side(self.table.loc[first_runs, self._threshold_columns], table_of(rows))

    def labels(self, names: Sequence[str], if_none: str = ONLY_CONFIGURATION) -> pd.Series[str]:
        """Return a label for each run, made of these columns."""
        cells = by_cell(self.table, names).ngroup()
        distinct = cells.drop_duplicates()
        texts = self.runs.labels.rows(self.table.loc[distinct.index], names, if_none)
        return cells.map(dict(zip(distinct, texts, strict=True)))


def _threshold_row(shortest: ShortestPassing, name: str) -> dict[str, object]:
    length, low, high = (
        int(each) if math.isfinite(each) else None
        for each in (shortest.length, shortest.low, shortest.high)
    )
    return {
        name: length,
        "confidence": shortest.confidence,
        f"low_{name}": low,
        f"high_{name}": high,
        "falls_again_at": " ".join(map(str, shortest.falls_again_at)) or None,
    }


def _side_by_side(parameters: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Join two tables row by row. If a parameter has a result's name, that becomes `run_NAME`."""
    results = results.rename(columns={name: f"run_{name}" for name in parameters})
    return pd.concat([each.reset_index(drop=True) for each in (parameters, results)], axis=1)
