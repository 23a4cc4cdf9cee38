"""The RoPE study's tables, in which configurations are ranked by perplexity."""

from collections.abc import Sequence

import pandas as pd

from lengen_hpc.report.runs import Runs, labels
from lengen_hpc.report.statistics import SAMPLE, by_cell
from lengen_hpc.studies.rope.params import METHOD_PARAMETERS
from lengen_hpc.sweep.scores import DECIMALS

METRICS = ["ppl", "longppl", "passkey"]


def scores(runs: Runs) -> pd.DataFrame:
    """Return a table of each run's scores, with the same index as `runs.table`.

    The column `settings` describes the run's settings as text.
    """
    table = runs.table.astype(dict.fromkeys(METRICS, float))
    others = [
        name for name in runs.varying if name not in ("method", "context", *METHOD_PARAMETERS)
    ]
    table["settings"] = labels(table, [*METHOD_PARAMETERS, *others], "")
    table.loc[table["search_budget"].eq(0).fillna(False), "settings"] += " (unsearched)"
    columns = ["task", "method", "settings", "context", *METRICS, "key_tokens", "candidates"]
    return table[columns].round(DECIMALS)


def name_of(rows: pd.DataFrame) -> list[str]:
    pairs = zip(rows["method"], rows["settings"], strict=True)
    return [f"{method} ({settings})" if settings else method for method, settings in pairs]


def grouped(table: pd.DataFrame, cell: Sequence[str], ddof: int = SAMPLE) -> pd.DataFrame:
    """Group the runs by the columns in `cell`, and return a row of statistics for each group.

    Each row also names the group's best configuration, and says how many runs went into each mean.
    """
    ranked = table.assign(name=name_of(table), at=table["context"].astype("Int64"))
    ranked = ranked.sort_values("ppl", kind="stable")
    # A run with no perplexity is not the best, even in a group that has no other run.
    ranked.loc[ranked["ppl"].isna(), ["name", "at"]] = None
    statistics = by_cell(ranked, cell).agg(
        n_runs=("ppl", "size"),
        mean_ppl=("ppl", "mean"),
        std_ppl=("ppl", lambda values: values.std(ddof=ddof)),
        best_ppl=("ppl", "min"),
        worst_ppl=("ppl", "max"),
        mean_longppl=("longppl", "mean"),
        mean_passkey=("passkey", "mean"),
        best_configuration=("name", "first"),
        best_context=("at", "first"),
        **{f"n_{metric}": (metric, "count") for metric in METRICS},
    )
    if "context" in cell:
        del statistics["best_context"]
    return statistics.round(DECIMALS).reset_index()


def best_of_each(table: pd.DataFrame) -> pd.DataFrame:
    """Return the run with the lowest perplexity for each method and context."""
    best = table.sort_values("ppl", kind="stable").drop_duplicates(["method", "context"])
    return best.sort_values("context", kind="stable")


def correlations(table: pd.DataFrame) -> pd.DataFrame:
    """Return the Pearson and the Spearman correlation of each pair of metrics.

    Spearman's is included because it is robust to outliers.
    """
    rows = []
    for index, first in enumerate(METRICS):
        for second in METRICS[index + 1 :]:
            both = table[[first, second]].dropna()
            pearson = both.corr(min_periods=3).iloc[0, 1]
            spearman = both.rank().corr(min_periods=3).iloc[0, 1]
            rows.append((first, second, pearson, spearman, len(both)))
    columns = ["first", "second", "pearson", "spearman", "n_runs"]
    return pd.DataFrame(rows, columns=columns).round(DECIMALS)


def passkey_trials(runs: Runs) -> pd.DataFrame:
    """Return a table with one row for each passkey trial, indexed by the trial's run."""
    rows = [
        (run, trial["depth"], trial["correct"])
        for run, details in enumerate(runs.details)
        for trial in details["passkey"]
    ]
    trials = pd.DataFrame(rows, columns=["run", "depth", "correct"]).set_index("run")
    return scores(runs)[["task", "method", "settings", "context"]].join(trials, how="inner")
