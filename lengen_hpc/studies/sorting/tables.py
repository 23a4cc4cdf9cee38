"""`summary.csv` and `min_k_thresholds.csv`, in the published columns and formats."""

from collections.abc import Sequence

import pandas as pd

from lengen_hpc.report.statistics import over_seeds, smallest_passing
from lengen_hpc.sweep.search import DECIMALS, DEFAULT_THRESHOLD

CONFIGURATION = ["n_layers", "use_mlp", "use_layernorm", "length_mode", "training"]
STATISTICS = ["mean_gen_em", "std_gen_em", "n_runs"]


def extra_parameters(varying: Sequence[str]) -> list[str]:
    """Swept parameters that the published columns lack, and that must not be averaged over."""
    published = {*CONFIGURATION, "regime", "train_max_k", "seed"}
    return [name for name in varying if name not in published]


def with_published_columns(runs: pd.DataFrame) -> pd.DataFrame:
    training = ["fixed" if regime == "fixed" else "dynamic" for regime in runs["regime"]]
    return runs.assign(length_mode=runs["regime"], training=training)


def summarize(runs: pd.DataFrame, extras: Sequence[str]) -> pd.DataFrame:
    summary = over_seeds(
        with_published_columns(runs), [*CONFIGURATION, "train_max_k", *extras], "gen_em"
    )
    # Every run has a score, so the published `n_runs` is the count.
    del summary["n_gen_em"]
    # Rounded here, so that the thresholds agree with the means as they are printed.
    return summary.round({"mean_gen_em": DECIMALS, "std_gen_em": DECIMALS})


def min_k_thresholds(summary: pd.DataFrame, threshold: float = DEFAULT_THRESHOLD) -> pd.DataFrame:
    """The smallest max K whose mean reaches the threshold, for each configuration of a summary."""
    groups = [name for name in summary.columns if name not in ("train_max_k", *STATISTICS)]
    passing = summary["mean_gen_em"] >= threshold
    table = smallest_passing(summary, groups, "train_max_k", passing)
    table = table.astype({"use_mlp": bool, "use_layernorm": bool})
    return table.rename(columns={"train_max_k": f"min_k_at_{threshold}"})


def published_tables(
    runs: pd.DataFrame, varying: Sequence[str], threshold: float = DEFAULT_THRESHOLD
) -> dict[str, pd.DataFrame]:
    summary = summarize(runs, extra_parameters(varying))
    printed = summary.astype({"use_mlp": int, "use_layernorm": int})
    for column in ("mean_gen_em", "std_gen_em"):
        printed[column] = [f"{value:.{DECIMALS}f}" for value in summary[column]]
    return {"summary": printed, "min_k_thresholds": min_k_thresholds(summary, threshold)}
