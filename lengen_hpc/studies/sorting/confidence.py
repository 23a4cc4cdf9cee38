"""Beside the published tables: how sure each cell is, and each smallest K."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from lengen_hpc.report.runs import Runs, table_of
from lengen_hpc.report.statistics import (
    Sureness,
    by_cell,
    mean_interval,
    over_seeds,
    share_interval,
    sureness,
)
from lengen_hpc.studies.sorting.tables import (
    CONFIGURATION,
    extra_parameters,
    with_published_columns,
)
from lengen_hpc.sweep.search import DECIMALS, passes


class Curve(NamedTuple):
    """One configuration's runs."""

    runs: pd.DataFrame
    sureness: Sureness
    falls_again_at: list[int]


def curves(runs: Runs) -> Iterator[Curve]:
    for _, group in by_cell(with_published_columns(runs.table), _configuration(runs)):
        lengths = group["train_max_k"]
        scores = {k: group.loc[lengths == k, "gen_em"].tolist() for k in sorted(set(lengths))}
        sure = sureness(scores, runs.threshold)
        falls = [k for k in scores if k > sure.answer and not passes(scores[k], runs.threshold)]
        yield Curve(group, sure, falls)


def intervals(runs: Runs) -> pd.DataFrame:
    cell = [*CONFIGURATION, "train_max_k", *extra_parameters(runs.settings)]
    table = with_published_columns(runs.table)
    table["passes"] = table["gen_em"].round(DECIMALS) >= runs.threshold
    cells = over_seeds(table, cell, "gen_em", "passes")
    counts, share = cells["n_runs"], cells["mean_passes"]
    low, high = mean_interval(cells["mean_gen_em"], cells["std_gen_em"], counts)
    share_low, share_high = share_interval((share * counts).round(), counts)
    numbers = {
        "mean_gen_em": cells["mean_gen_em"],
        "low_gen_em": low.clip(0, 1),
        "high_gen_em": high.clip(0, 1),
        "share_passing": share,
        "low_share": share_low,
        "high_share": share_high,
    }
    return cells[[*cell, "n_runs"]].join(pd.DataFrame(numbers).round(DECIMALS))


def min_k_confidence(runs: Runs) -> pd.DataFrame:
    found = list(curves(runs))
    settings = pd.concat(each.runs[_configuration(runs)].head(1) for each in found)
    return settings.reset_index(drop=True).join(table_of(list(map(_row, found))))


def _configuration(runs: Runs) -> list[str]:
    return [*CONFIGURATION, *extra_parameters(runs.settings)]


def _row(curve: Curve) -> dict[str, object]:
    sure = curve.sureness
    answer, lowest, highest = (
        int(k) if math.isfinite(k) else None for k in (sure.answer, sure.lowest, sure.highest)
    )
    return {
        "min_k": answer,
        "confidence": sure.confidence,
        "low_min_k": lowest,
        "high_min_k": highest,
        "falls_again_at": " ".join(map(str, curve.falls_again_at)) or None,
    }
