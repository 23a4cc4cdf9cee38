"""The findings and the `report.md` of the RoPE scaling study."""

from collections.abc import Iterator

import pandas as pd

from lengen_hpc.formatting import count
from lengen_hpc.report.pages.markdown import bullets, configuration_table, document, number, table
from lengen_hpc.report.runs import Runs
from lengen_hpc.studies.rope.params import MIN_KEY_TOKENS
from lengen_hpc.studies.rope.tables import best_of_each, correlations, grouped, name_of, scores

SHOWN_PARAMETERS = [
    *("model", "revision", "dtype", "documents", "documents_sha256", "passages", "passkey_trials"),
    *("evaluator", "evaluator_revision", "short_context", "short_stride"),
]
HEADINGS = {
    "ppl": "Perplexity",
    "longppl": "LongPPL",
    "passkey": "Passkey",
    "n_runs": "Runs",
    "n_ppl": "Runs with perplexity",
    "n_longppl": "Runs with LongPPL",
    "n_passkey": "Runs with passkey",
    "mean_ppl": "Mean perplexity",
    "std_ppl": "Std",
    "best_ppl": "Best",
    "worst_ppl": "Worst",
    "mean_longppl": "Mean LongPPL",
    "mean_passkey": "Mean passkey",
    "best_context": "At context",
}
TOP = 10
FEW_KEYS = 100
RUN_COLUMNS = ["method", "settings", "context", "ppl", "longppl", "key_tokens", "passkey"]


def conclusions(runs: Runs) -> list[str]:
    results = scores(runs)
    ranked = _ranked(results)
    return [*_methods(results), *_growth(ranked), *_cautions(results)]


def markdown(runs: Runs) -> str:
    results = scores(runs)
    ranked = _ranked(results)
    best_by_context = ranked.drop_duplicates("context").sort_values("context")
    return document(
        "RoPE scaling of a pretrained model",
        "Configurations are ranked by perplexity. A run with a longer context is scored on more of "
        "the text, so it is fairest to compare runs with the same context length.",
        {
            "Totals": bullets(_totals(runs, results)),
            "Configuration": configuration_table(runs, SHOWN_PARAMETERS),
            "Best configuration": "\n\n".join(
                [bullets(_best(ranked)), _table(best_by_context[RUN_COLUMNS])]
            ),
            "By method": _table(grouped(results, ["method"]).sort_values("mean_ppl")),
            "By context": _table(grouped(results, ["context"])),
            "Correlations between the metrics": _table(correlations(results)),
            "Top ten": _table(ranked.head(TOP)[RUN_COLUMNS]),
            "Key findings": bullets(conclusions(runs)),
        },
    )


def _ranked(results: pd.DataFrame) -> pd.DataFrame:
    return results.dropna(subset="ppl").sort_values("ppl", kind="stable")


def _table(rows: pd.DataFrame) -> str:
    columns = {}
    for name in rows.columns:
        heading = HEADINGS.get(name, name.replace("_", " ").capitalize())
        form = ".2f" if rows[name].dtype.kind == "f" else ""
        columns[heading] = [number(value, form) for value in rows[name]]
    return table(columns)


def _totals(runs: Runs, results: pd.DataFrame) -> Iterator[str]:
    yield f"{len(results)} of {count(runs.tasks, 'run')} finished."
    if broken := int(results["ppl"].isna().sum()):
        yield f"{count(broken, 'run')} gave no finite perplexity. The means leave such runs out."
    configurations = count(len(set(name_of(results))), "configuration")
    methods, contexts = results["method"].nunique(), results["context"].nunique()
    yield f"{configurations} of {count(methods, 'method')}, at {count(contexts, 'context')}."


def _best(ranked: pd.DataFrame) -> Iterator[str]:
    for name, run in zip(name_of(ranked.head(1)), ranked.itertuples(), strict=False):
        yield f"{name} has the lowest perplexity of all: {run.ppl:.2f}, at {run.context} tokens."


def _methods(results: pd.DataFrame) -> Iterator[str]:
    """Yield findings that rank the methods, at the context lengths where every method has a run."""
    ranked = _ranked(results)
    if ranked.empty:
        return
    best = best_of_each(ranked).pivot(index="context", columns="method", values="ppl").dropna()
    if best.empty:
        yield "No context length has a run of every method, so the methods are not ranked."
        return
    means, longest = best.mean().sort_values(), best.iloc[-1].sort_values()
    contexts = ", ".join(map(str, best.index))
    yield (
        f"The best method is {means.index[0]}, with a mean perplexity of {means.iloc[0]:.2f}. The "
        f"mean is over the method's best run at each of the context lengths {contexts}."
    )
    unscaled = ""
    if "none" in longest.index and longest.index[0] != "none":
        unscaled = f", against {longest['none']:.2f} unscaled"
    yield (
        f"At {best.index[-1]} tokens, {longest.index[0]} is best, with a perplexity of "
        f"{longest.iloc[0]:.2f}{unscaled}."
    )
    by_method = grouped(results[results["context"].isin(best.index)], ["method"])
    # A method that diverges could look consistent in its remaining runs.
    for row in by_method.query("n_ppl == n_runs > 1").nsmallest(1, "std_ppl").itertuples():
        yield (
            f"The most consistent method is {row.method}, with a perplexity of "
            f"{row.mean_ppl:.2f} ± {row.std_ppl:.2f} over its runs at the context lengths that "
            "all methods share."
        )


def _growth(ranked: pd.DataFrame) -> Iterator[str]:
    for method, line in best_of_each(ranked).groupby("method", sort=False):
        if len(line) > 1:
            first, last = line.iloc[0], line.iloc[-1]
            yield (
                f"From {first['context']} to {last['context']} tokens, the best perplexity of "
                f"{method} goes from {first['ppl']:.2f} to {last['ppl']:.2f} "
                f"({last['ppl'] / first['ppl'] - 1:+.0%})."
            )


def _cautions(results: pd.DataFrame) -> Iterator[str]:
    for method, runs in results.groupby("method")["ppl"]:
        if broken := runs.isna().sum():
            yield (
                f"{method} gave no finite perplexity in {broken} of {count(len(runs), 'run')}, "
                "so the method may be worse than its remaining runs suggest."
            )
    unscaled = results[results["method"] == "none"].nsmallest(1, "context")
    if unscaled.empty:
        yield "The sweep has no unscaled run (method none) to compare with."
    for run in unscaled[unscaled["passkey"] < 0.5].itertuples():
        yield (
            f"Even without scaling and at {run.context} tokens, the model finds only "
            f"{run.passkey:.0%} of the passkeys, so the passkey test says little about the methods."
        )
    keys = results["key_tokens"].dropna()
    is_shown = results.loc[keys.index, "longppl"].notna()
    if withheld := int(keys[~is_shown].between(1, MIN_KEY_TOKENS - 1).sum()):
        yield (
            f"LongPPL is withheld for {count(withheld, 'run')} with fewer than {MIN_KEY_TOKENS} "
            "key tokens (the tokens that LongPPL scores). To get more key tokens, raise the "
            "parameter passages. The CSV files still have the values."
        )
    fewest = min(keys[is_shown], default=FEW_KEYS)
    if fewest < FEW_KEYS:
        yield (
            f"LongPPL rests on as few as {count(fewest, 'key token')} in a run. To get more key "
            "tokens, raise the parameter passages."
        )
    if keyless := int(keys.eq(0).sum()):
        yield f"LongPPL is undefined in {count(keyless, 'run')}, whose text has no key token."
