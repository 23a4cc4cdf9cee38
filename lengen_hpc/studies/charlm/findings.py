"""The findings and the `report.md` of the character language model study.

*Degradation* is the rise in perplexity from the training length to a test length, in percent.
"""

from collections.abc import Iterator

import pandas as pd

from lengen_hpc.formatting import count
from lengen_hpc.report.pages.markdown import bullets, configuration_table, document, number, table
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.statistics import partial_counts, sample_std
from lengen_hpc.report.tables.thresholds import criterion_of

EXTRAPOLATES, FAILS, DIVERGED = "extrapolates", "fails", "diverged"
SHOWN_PARAMETERS = [
    *("corpus", "corpus_sha256", "position", "train_length", "test_lengths", "n_layers", "n_heads"),
    *("n_embd", "max_iters", "batch_size", "lr", "weight_decay", "seed", "eval_samples"),
]
# An encoding is compared with those runs of learned positions that differ only in these parameters.
ENCODING = [
    *("position", "randomize_positions", "random_offset", "max_positions"),
    *("fire_threshold", "rope_base", "hard_alibi_heads"),
]
TRAINED = "longest_trained"
"""The column with each run's longest training length, earlier stages included."""


def max_degradation(runs: Runs) -> float:
    """Return the limit, in percent, on how far perplexity may rise beyond the training length.

    A model that reaches the limit fails to extrapolate. `--threshold` sets the limit as a ratio:
    1.5 means 50 %.
    """
    return round(100 * (criterion_of(runs).threshold - 1), 10)


def conclusions(runs: Runs, summary: pd.DataFrame, cell: list[str]) -> list[str]:
    _, tested = _named_summary(runs, summary, cell)
    return [*_against_bigram(runs), *_findings(tested, max_degradation(runs))]


def markdown(runs: Runs, summary: pd.DataFrame, cell: list[str]) -> str:
    named, tested = _named_summary(runs, summary, cell)
    shared = [name for name in cell if name.split(".")[0] not in ENCODING]
    advantages = _advantages(tested, shared)
    return document(
        "Length generalization of a character language model",
        f"{len(runs.table)} of {count(runs.tasks, 'run')}. Values are means over seeds, ± the "
        "sample standard deviation. Degradation is the rise in perplexity from the training length "
        "to a test length.",
        {
            "Configuration": configuration_table(runs, SHOWN_PARAMETERS),
            "Results": _results(tested),
            "Loss and perplexity": _losses(named),
            "Advantage over learned positions": _advantage_table(advantages),
            "Conclusion": bullets(conclusions(runs, summary, cell)),
        },
    )


def _named_summary(
    runs: Runs, summary: pd.DataFrame, cell: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Add a `name` column to the summary, and return two tables: all rows, and the test rows.

    The test rows are the rows at any length other than the training length. Each test row also gets
    the scores at the training length, in columns whose names end in `_own`.
    """
    # Only the transformer has an encoding, so any other model goes by its own name.
    methods = summary["position"].astype(object)
    others = [name for name in runs.distinguishing if name != "position"]
    if methods.isna().any():
        methods = methods.fillna(summary["model"] if "model" in summary else runs.table["model"][0])
        others = [name for name in others if name != "model"]
    names = (runs.labels.value("position", method) for method in methods)
    pairs = zip(names, runs.labels.rows(summary, others, ""), strict=True)
    summary = summary.assign(name=[f"{name} ({rest})" if rest else name for name, rest in pairs])
    is_own = summary["length"] == summary[TRAINED]
    return summary, summary[~is_own].merge(summary[is_own], on=cell, suffixes=("", "_own"))


def _mean_and_std(rows: pd.DataFrame, column: str, form: str, suffix: str = "") -> list[str]:
    means, stds = rows[f"mean_{column}{suffix}"], sample_std(rows, column + suffix)
    counts = partial_counts(rows, column + suffix)
    cells = []
    for mean, std, partial in zip(means, stds, counts, strict=True):
        text = number(mean, form)
        if std > 0:
            text += f" ± {std:{form.lstrip('+')}}"
        if partial:
            text += f" ({partial})"
        cells.append(text)
    return cells


def _results(tested: pd.DataFrame) -> str:
    return table(
        {
            "Encoding": tested["name"],
            "Lengths": tested[TRAINED].astype(str) + " → " + tested["length"].astype(str),
            "Perplexity, as trained": _mean_and_std(tested, "ppl", ".2f", "_own"),
            "Perplexity, as tested": _mean_and_std(tested, "ppl", ".2f"),
            "Degradation, %": _mean_and_std(tested, "degradation", "+.1f"),
            "Status": tested["status"].fillna(""),
        },
        "Only the training length was tested.",
    )


def _losses(summary: pd.DataFrame) -> str:
    return table(
        {
            "Encoding": summary["name"],
            "Length": summary["length"],
            "Loss": _mean_and_std(summary, "loss", ".4f"),
            "Perplexity": _mean_and_std(summary, "ppl", ".2f"),
            "Runs": summary["n_runs"],
        }
    )


def _advantages(tested: pd.DataFrame, shared: list[str]) -> pd.DataFrame:
    finite = tested[tested["status"] != DIVERGED]
    is_learned = finite["position"] == "learned"
    return finite[~is_learned].merge(
        finite[is_learned], on=[*shared, "length"], suffixes=("", "_learned")
    )


def _advantage_table(pairs: pd.DataFrame) -> str:
    gains = pairs["mean_degradation_learned"] - pairs["mean_degradation"]
    return table(
        {
            "Encoding": pairs["name"],
            "Against": pairs["name_learned"],
            "Length": pairs["length"],
            "Less degradation, in percentage points": [number(gain, "+.1f") for gain in gains],
        },
        "No run has a counterpart with learned positions and otherwise equal settings.",
    )


def _against_bigram(runs: Runs) -> Iterator[str]:
    bigram = runs.table["bigram_ppl"]
    beats = runs.table["ppl"] < bigram
    baseline = "an add-one bigram"
    if bigram.nunique() == 1:
        baseline += f" ({bigram.iloc[0]:.2f})"
    share = f"{beats.sum()} of {count(len(beats), 'run')}"
    warning = ""
    if not beats.all():
        warning = " The other runs have learned too little for their scores by length to mean much."
    yield f"At the training length, {share} have a lower perplexity than {baseline}.{warning}"


def _findings(tested: pd.DataFrame, limit: float) -> Iterator[str]:
    for length, rows in tested[tested["status"].notna()].groupby("length"):
        verdicts = {
            EXTRAPOLATES: f"degradation is under {limit:g} % for",
            FAILS: f"degradation is {limit:g} % or more for",
            DIVERGED: "a run diverged for",
        }
        for status, verdict in verdicts.items():
            if names := list(rows.loc[rows["status"] == status, "name"]):
                yield f"At {length}, {verdict} {', '.join(names)}."
        finite = rows[rows["status"] != DIVERGED].sort_values("mean_degradation")
        if len(finite) > 1:
            yield f"At {length}, {_ranking(finite)}"


def _ranking(ranked: pd.DataFrame) -> str:
    (_, first), (_, second) = ranked.head(2).iterrows()
    last, lowest = ranked.iloc[-1], ranked.sort_values("mean_ppl").iloc[0]
    gap = second["mean_degradation"] - first["mean_degradation"]
    if min(first["n_runs"], second["n_runs"]) == 1:
        caveat = " With one seed, this ranking may be due to chance."
    elif gap <= sample_std(ranked.head(2), "degradation").sum():
        caveat = f" The gap to the next best, {second['name']}, is within the noise between seeds."
    else:
        caveat = ""
    return (
        f"{first['name']} degrades least ({first['mean_degradation']:+.1f} %), and {last['name']} "
        f"most ({last['mean_degradation']:+.1f} %).{caveat} "
        f"{lowest['name']} has the lowest perplexity ({lowest['mean_ppl']:.2f})."
    )
