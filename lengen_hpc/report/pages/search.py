"""The table and findings of a sweep's search: its answers, and how far to trust them."""

from collections.abc import Iterator
from statistics import fmean

import pandas as pd

from lengen_hpc.formatting import count, decimal, first_few, task_list
from lengen_hpc.policies.bisection import falls, smallest_passing, uncertain_values
from lengen_hpc.policies.configurations import grid_settings, versions_shown
from lengen_hpc.policies.search import Searched, out_of_range_text, score_of, searches
from lengen_hpc.report.advice import Advice, command_for_seeds, more_seeds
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
    """Return each configuration's search, and a table with a row for each."""
    results = {task.number: result for task, result in runs.finished}
    scores = {n: score for n in results if (score := score_of(results[n], block)) is not None}
    searched = searches(runs.sweep, results, versions_shown(runs.sweep, results))
    return searched, table_of([each.settings | _row(each, block, scores) for each in searched])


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
        f"{count(len(table), 'threshold')}: {states}. Each is the smallest {block.axis} whose mean "
        f"{block.metric} reaches {block.threshold}. It assumes that the score rises up to one "
        "peak. It gives up after low scores at the middle and the largest value, and does not look "
        "above one that passes."
    )
    empty = [
        task
        for task, result in runs.finished
        if result.metrics.get(block.metric) is None and score_of(result, block) == 0
    ]
    if empty:
        yield Finding(
            f"The search counts a run with no {block.metric} as 0, so its means are lower than the "
            f"summary's, which leave such a run out: {task_list(empty)}."
        )
    if not (contradicted := table.dropna(subset="contradiction")).empty:
        cases = contradicted["name"] + " (" + contradicted["contradiction"] + ")"
        yield Finding(f"The score falls again, so a larger value may fail, for {first_few(cases)}.")
    uncertain = table[table["in_doubt"].notna() & (table["search"] != SEARCHING)]
    if not uncertain.empty:
        yield Advice(
            "Add seeds, which the search runs only where needed. All seeds are used, and the "
            f"answer is still uncertain, for {first_few(uncertain['name'])}.",
            command_for_seeds(
                runs, [*runs.sweep.spec.grid.get("seed", []), *more_seeds(runs.sweep)]
            ),
        )


def _row(searched: Searched, block: Search, scores: dict[int, float]) -> dict[str, object]:
    """Summarize one configuration from all its runs, also those that the search did not ask for."""
    rows = {value: [t.number for t in tasks] for value, tasks in searched.tasks.items()}
    known = {value: [scores[n] for n in row if n in scores] for value, row in rows.items()}
    known = {value: each for value, each in known.items() if each}
    runs, known = sum(map(len, known.values())), {} if searched.has_stopped else known
    answer = smallest_passing(known, block.threshold)
    ending = FOUND if answer is not None else GAVE_UP if len(known) < len(rows) else NONE_PASSES
    state = ending if searched.has_ended else SEARCHING
    if searched.has_stopped:
        state = SPLIT if searched.is_split else OUT_OF_RANGE
    drops = [
        f"{decimal(fmean(known[value]), 3)} at {value} "
        f"after {decimal(fmean(known[smaller]), 3)} at {smaller}"
        for value, smaller in falls(known)
    ]
    return {
        f"min_{block.axis}": answer,
        "search": state,
        "runs": runs,
        "in_doubt": " ".join(map(str, uncertain_values(known, block.threshold))) or None,
        "contradiction": "; ".join(drops) or None,
    }
