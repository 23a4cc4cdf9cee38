"""The table and findings of a `search`, which bisects for a parameter's lowest passing value."""

from collections.abc import Iterator
from statistics import fmean

import pandas as pd

from lengen_hpc.formatting import count, decimal, first_few, task_list
from lengen_hpc.policies.bisection import falls, smallest_passing, uncertain_values
from lengen_hpc.policies.configurations import grid_settings, versions_shown
from lengen_hpc.policies.search import Searched, out_of_range_text, score_of, searches
from lengen_hpc.report.advice import Advice, add_seeds
from lengen_hpc.report.columns import table_of
from lengen_hpc.report.runs import Runs
from lengen_hpc.spec.search import Search
from lengen_hpc.sweep.study import Finding

FOUND, NONE_PASSES, GAVE_UP, SEARCHING = "found", "none passes", "gave up", "searching"
SPLIT, OUT_OF_RANGE = "split by versions", "scores out of range"


def search_tables(runs: Runs) -> dict[str, pd.DataFrame]:
    if (block := runs.sweep.spec.search) is None:
        return {}
    return {"search": _replayed(runs, block)[1]}


def _replayed(runs: Runs, block: Search) -> tuple[list[Searched], pd.DataFrame]:
    """Replay a search on the stored results.

    Return the search's state for each configuration, and the table of `search.csv`.
    """
    results = {task.number: result for task, result in runs.finished}
    all_scores = {number: score_of(result, block) for number, result in results.items()}
    scores = {number: score for number, score in all_scores.items() if score is not None}
    searched = searches(runs.sweep, results, versions_shown(runs.sweep, results))
    rows = [search.settings | _row(search, block, scores) for search in searched]
    return searched, table_of(rows)


def search_findings(runs: Runs) -> Iterator[Finding]:
    if (block := runs.sweep.spec.search) is None:
        return
    searched, table = _replayed(runs, block)
    if reason := out_of_range_text(searched, block):
        yield Finding(reason)
        return
    names = grid_settings(runs.sweep, [block.axis])
    table["name"] = runs.labels.rows(table, [name for name in runs.settings if name in names])
    states = ", ".join(
        f"{number} {state}" for state, number in table["search"].value_counts().items()
    )
    yield Finding(
        f"The search has run {len(runs.finished)} of {len(runs.sweep.tasks)} tasks, for "
        f"{count(len(table), 'threshold')}: {states}. A threshold is the smallest {block.axis} "
        f"whose mean {block.metric} reaches {block.threshold}. The search assumes that the score "
        "rises to a single peak. It gives up if both the middle value and the largest value score "
        "low. Once a value passes, larger values are not tried."
    )
    empty = [
        task
        for task, result in runs.finished
        if result.metrics.get(block.metric) is None and score_of(result, block) == 0
    ]
    if empty:
        yield Finding(
            f"The search counts a run with no {block.metric} as 0, while the summary leaves the "
            f"run out, so the search's means are lower. This affects {task_list(empty)}."
        )
    if not (contradicted := table.dropna(subset="contradiction")).empty:
        cases = contradicted["name"] + " (" + contradicted["contradiction"] + ")"
        yield Finding(
            f"The score falls again as {block.axis} grows, so a larger value may fail. This "
            f"affects {first_few(cases)}."
        )
    uncertain = table[table["in_doubt"].notna() & (table["search"] != SEARCHING)]
    if not uncertain.empty:
        text = (
            "Add seeds, so that the search can settle its answer. The search has used all its "
            f"seeds, and is still uncertain for {first_few(uncertain['name'])}. New seeds run only "
            "where they are needed."
        )
        has_seeds = "seed" in runs.sweep.spec.grid
        yield add_seeds(text, runs.sweep, "seed") if has_seeds else Advice(text)


def _row(searched: Searched, block: Search, scores: dict[int, float]) -> dict[str, object]:
    """Return one configuration's row of `search.csv`. `scores` has each task's score by number.

    All finished runs count, even those that the search did not ask for.
    """
    by_value = {}
    for value, tasks in searched.tasks.items():
        if of_value := [scores[task.number] for task in tasks if task.number in scores]:
            by_value[value] = of_value
    runs = sum(map(len, by_value.values()))
    if searched.has_stopped:
        by_value = {}
    answer = smallest_passing(by_value, block.threshold)
    if searched.has_stopped:
        state = SPLIT if searched.is_split else OUT_OF_RANGE
    elif not searched.has_ended:
        state = SEARCHING
    elif answer is not None:
        state = FOUND
    else:
        state = GAVE_UP if len(by_value) < len(searched.tasks) else NONE_PASSES
    drops = [
        f"{decimal(fmean(by_value[value]), 3)} at {value} "
        f"after {decimal(fmean(by_value[smaller]), 3)} at {smaller}"
        for value, smaller in falls(by_value)
    ]
    return {
        f"min_{block.axis}": answer,
        "search": state,
        "runs": runs,
        "in_doubt": " ".join(map(str, uncertain_values(by_value, block.threshold))) or None,
        "contradiction": "; ".join(drops) or None,
    }
