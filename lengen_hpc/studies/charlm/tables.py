"""The character model's tables."""

import numpy as np
import pandas as pd

from lengen_hpc.report.runs import Runs
from lengen_hpc.report.statistics import over_seeds

# The published rule: a perplexity that rises by less than this counts as extrapolating.
MAX_DEGRADATION = 50
EXTRAPOLATES, FAILS, DIVERGED = "extrapolates", "fails", "diverged"
DECIMALS = 4


def configuration(runs: Runs) -> list[str]:
    return list(dict.fromkeys(["position", "train_length", *runs.settings]))


def summarize(runs: Runs) -> pd.DataFrame:
    """A row for each configuration and length. Degradation is in percent, and taken run by run."""
    points = pd.DataFrame(
        [
            {"run": run, "length": int(length), "ppl": perplexity}
            for run, details in enumerate(runs.details)
            for length, perplexity in details["ppl_by_length"].items()
        ]
    ).set_index("run")
    cell = [*configuration(runs), "length"]
    points = runs.table[configuration(runs)].join(points.astype({"ppl": float}))
    points["loss"] = np.log(points["ppl"])
    points["degradation"] = 100 * (points["ppl"] / runs.table["ppl"].reindex(points.index) - 1)
    summary = over_seeds(points, cell, "loss", "ppl", "degradation").round(DECIMALS)

    status = summary["mean_degradation"].lt(MAX_DEGRADATION).map({True: EXTRAPOLATES, False: FAILS})
    status = status.where(summary["length"] > summary["train_length"])
    # A mean of the runs that are left would flatter a configuration that diverges.
    is_whole = summary["n_degradation"] == summary["n_runs"]
    summary.insert(list(summary).index("n_runs") + 1, "status", status.where(is_whole, DIVERGED))
    return summary


def loss_by_position(runs: Runs) -> pd.DataFrame:
    """In the longest windows. `context` is how many characters the model has read."""
    rows = [
        (run, context, loss)
        for run, details in enumerate(runs.details)
        for context, loss in enumerate(details["loss_by_position"], start=1)
    ]
    points = pd.DataFrame(rows, columns=["run", "context", "loss"]).astype({"loss": float})
    points = runs.table[configuration(runs)].join(points.set_index("run"), how="inner")
    return over_seeds(points, [*configuration(runs), "context"], "loss").round(DECIMALS)


def charlm_tables(runs: Runs) -> dict[str, pd.DataFrame]:
    return {"summary": summarize(runs), "loss_by_position": loss_by_position(runs)}
