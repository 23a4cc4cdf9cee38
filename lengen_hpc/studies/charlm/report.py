"""The character model's `report.md`. Every sentence of its conclusion comes from the numbers."""

from collections.abc import Iterator

import pandas as pd

from lengen_hpc.formatting import count
from lengen_hpc.report.files import bullets, configuration_table, document, number, table
from lengen_hpc.report.runs import Runs, labels
from lengen_hpc.report.statistics import partial_counts
from lengen_hpc.studies.charlm.tables import (
    DIVERGED,
    EXTRAPOLATES,
    FAILS,
    MAX_DEGRADATION,
    configuration,
    summarize,
)
from lengen_hpc.sweep.study import Finding

SHOWN_PARAMETERS = [
    *("corpus", "corpus_sha256", "position", "train_length", "test_lengths", "n_layers", "n_heads"),
    *("n_embd", "max_iters", "batch_size", "lr", "weight_decay", "seed", "eval_samples"),
]
# What a configuration may differ in from the learned positions that it is held against.
ENCODING = ["position", "randomize_positions", "max_positions", "fire_threshold"]


def charlm_findings(runs: Runs) -> Iterator[Finding]:
    _, tested = _named_summary(runs)
    return map(Finding, [*_against_bigram(runs), *_findings(tested)])


def charlm_report(runs: Runs) -> str:
    summary, tested = _named_summary(runs)
    advantages = _advantages(tested, [name for name in configuration(runs) if name not in ENCODING])
    return document(
        "Length generalization of a character language model",
        f"{len(runs.table)} of {count(runs.tasks, 'run')}. Figures are means over seeds, ± their "
        "standard deviation. Degradation is how far perplexity rises from the training length.",
        {
            "Configuration": configuration_table(runs, SHOWN_PARAMETERS),
            "Results": _results(tested),
            "Loss and perplexity": _losses(summary),
            "Advantage over learned positions": _advantage_table(advantages),
            "Conclusion": bullets(finding.text for finding in charlm_findings(runs)),
        },
    )


def _named_summary(runs: Runs) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The summary; and its rows at test lengths, each with the training length's as `..._own`."""
    summary, cell = summarize(runs), configuration(runs)
    others = [name for name in runs.distinguishing if name != "position"]
    summary["name"] = [
        f"{position} ({rest})" if rest else position
        for position, rest in zip(summary["position"], labels(summary, others, ""), strict=True)
    ]
    is_own = summary["length"] == summary["train_length"]
    return summary, summary[~is_own].merge(summary[is_own], on=cell, suffixes=("", "_own"))


def _with_spread(rows: pd.DataFrame, column: str, form: str, suffix: str = "") -> list[str]:
    means, spreads = (rows[f"{kind}_{column}{suffix}"] for kind in ("mean", "std"))
    counts = partial_counts(rows, column + suffix)
    return [
        number(mean, form)
        + (f" ± {spread:{form.lstrip('+')}}" if spread > 0 else "")
        + (f" ({partial})" if partial else "")
        for mean, spread, partial in zip(means, spreads, counts, strict=True)
    ]


def _results(tested: pd.DataFrame) -> str:
    return table(
        {
            "Encoding": tested["name"],
            "Lengths": tested["train_length"].astype(str) + " → " + tested["length"].astype(str),
            "Perplexity, as trained": _with_spread(tested, "ppl", ".2f", "_own"),
            "Perplexity, as tested": _with_spread(tested, "ppl", ".2f"),
            "Degradation, %": _with_spread(tested, "degradation", "+.1f"),
            "Status": tested["status"].fillna(""),
        },
        "No length but the training length was tested.",
    )


def _losses(summary: pd.DataFrame) -> str:
    return table(
        {
            "Encoding": summary["name"],
            "Length": summary["length"],
            "Loss": _with_spread(summary, "loss", ".4f"),
            "Perplexity": _with_spread(summary, "ppl", ".2f"),
            "Runs": summary["n_runs"],
        }
    )


def _advantages(tested: pd.DataFrame, shared: list[str]) -> pd.DataFrame:
    sound = tested[tested["status"] != DIVERGED]
    is_learned = sound["position"] == "learned"
    return sound[~is_learned].merge(
        sound[is_learned], on=[*shared, "length"], suffixes=("", "_learned")
    )


def _advantage_table(pairs: pd.DataFrame) -> str:
    points = pairs["mean_degradation_learned"] - pairs["mean_degradation"]
    return table(
        {
            "Encoding": pairs["name"],
            "Against": pairs["name_learned"],
            "Length": pairs["length"],
            "Less degradation, in percentage points": [number(each, "+.1f") for each in points],
        },
        "No runs differ in learned positions alone.",
    )


def _against_bigram(runs: Runs) -> Iterator[str]:
    bigram, beats = runs.table["bigram_ppl"], runs.table["ppl"] < runs.table["bigram_ppl"]
    baseline = "an add-one bigram" + (f" ({bigram.iloc[0]:.2f})" if bigram.nunique() == 1 else "")
    share = f"{beats.sum()} of {count(len(beats), 'run')}"
    warning = "" if beats.all() else " The others have learned too little to say much of length."
    yield f"At the training length, {share} have a lower perplexity than {baseline}.{warning}"


def _findings(tested: pd.DataFrame) -> Iterator[str]:
    for length, rows in tested[tested["status"].notna()].groupby("length"):
        verdicts = {
            EXTRAPOLATES: f"degradation is under {MAX_DEGRADATION} % for",
            FAILS: f"degradation is {MAX_DEGRADATION} % or more for",
            DIVERGED: "a run diverged for",
        }
        for status, verdict in verdicts.items():
            if names := list(rows.loc[rows["status"] == status, "name"]):
                yield f"At {length}, {verdict} {', '.join(names)}."
        sound = rows[rows["status"] != DIVERGED].sort_values("mean_degradation")
        if len(sound) > 1:
            yield f"At {length}, {_ranking(sound)}"


def _ranking(ranked: pd.DataFrame) -> str:
    (_, first), (_, second) = ranked.head(2).iterrows()
    last, lowest = ranked.iloc[-1], ranked.sort_values("mean_ppl").iloc[0]
    gap = second["mean_degradation"] - first["mean_degradation"]
    if min(first["n_runs"], second["n_runs"]) == 1:
        doubt = " One seed cannot show whether that order is chance."
    elif gap <= first["std_degradation"] + second["std_degradation"]:
        doubt = f" Its lead over {second['name']} is within the spread of the seeds."
    else:
        doubt = ""
    return (
        f"{first['name']} degrades least ({first['mean_degradation']:+.1f} %), and {last['name']} "
        f"most ({last['mean_degradation']:+.1f} %).{doubt} "
        f"The lowest perplexity there is that of {lowest['name']} ({lowest['mean_ppl']:.2f})."
    )
