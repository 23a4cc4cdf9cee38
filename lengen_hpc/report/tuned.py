"""How a sweep with a `tune` block is reported: the chosen runs, the remarks, and `tune.csv`.

Tuning compares candidate values in rounds. Each round has a larger budget, such as more training
steps, and only the best candidates go on to the next round.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, cast

import pandas as pd

from lengen_hpc.formatting import first_few, format_value, listed
from lengen_hpc.policies.configurations import grid_settings, versions_shown
from lengen_hpc.policies.tune import Tuned, tuning_score, tunings
from lengen_hpc.policies.wanted import with_later_stages
from lengen_hpc.report.choices import choices_text, edge_remarks
from lengen_hpc.report.columns import independent_columns, table_of
from lengen_hpc.report.goals import Goal
from lengen_hpc.report.run_table import parameter_table
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.single_run import UNFINISHED, Selection
from lengen_hpc.spec.tune import Tune
from lengen_hpc.store.sweep import Sweep
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.metrics import split_goal
from lengen_hpc.sweep.reserved_names import our_name


def chosen_runs(runs: Runs) -> Runs:
    """Keep only the runs that tuning chose: the winning values at the largest budget.

    The later stages of those runs are kept too. If the sweep has no `tune`, or tuning has chosen
    nothing yet, all runs are kept.
    """
    if (block := runs.sweep.spec.tune) is None:
        return runs
    results = _results(runs)
    tuned = tunings(runs.sweep, results, versions_shown(runs.sweep, results))
    selections = {
        number: Selection(split_goal(block.by)[1], tuning.candidates)
        for tuning in tuned
        for number in with_later_stages(runs.sweep, tuning.chosen_tasks)
    }
    is_kept = [run.task.number in selections for run in runs.rows]
    if not any(is_kept):
        remark = f"The tuning has not chosen {listed(block.over)} yet, so all runs are shown."
        return replace(runs, remarks=[*runs.remarks, remark], before_tuning=runs)
    return replace(
        runs.with_choices([selections.get(run.task.number) for run in runs.rows]).take(is_kept),
        missing=[(task, reason) for task, reason in runs.missing if task.number in selections],
        left_out=0,
        remarks=[*runs.remarks, *_remarks(runs, block, tuned)],
        before_tuning=runs,
    )


def asks_about_tuning(sweep: Sweep, named: Sequence[str]) -> bool:
    """Return whether `named` includes a parameter that `tune` varies, the budget included.

    A table or plot by that parameter needs all runs, and not only the runs that tuning chose.
    """
    tuned = sweep.spec.tune.names if sweep.spec.tune else []
    overridden = [name for name in sweep.stage_columns if name.partition(".")[2] in tuned]
    return not {*tuned, *overridden}.isdisjoint(named)


def tune_table(runs: Runs) -> pd.DataFrame:
    """Return `tune.csv`: a row for each candidate value in each round of tuning, the best first."""
    sweep, block, results = runs.sweep, cast(Tune, runs.sweep.spec.tune), _results(runs)
    names = [*grid_settings(sweep, block.names), block.budget, *block.over]
    tasks, rows = [], []
    for tuning in tunings(sweep, results, versions_shown(sweep, results)):
        for number, (budget, candidates, is_complete) in enumerate(tuning.rounds, start=1):
            if number < len(tuning.rounds):
                kept, outcome_if_kept = tuning.rounds[number].candidates, "goes on"
            else:
                kept, outcome_if_kept = candidates[:1], "chosen"
            for rank, candidate in enumerate(candidates, start=1):
                seeds = tuning.tasks[budget][candidate]
                finished = [results[task.number] for task in seeds if task.number in results]
                all_scores = (tuning_score(result, block) for result in finished)
                scores = [score for score in all_scores if score is not None]
                outcome = outcome_if_kept if candidate in kept else "dropped"
                row: dict[str, Any] = {
                    "round": number,
                    f"mean_{split_goal(block.by)[1]}": fmean(scores) if scores else None,
                    "n": len(scores),
                    "n_runs": len(seeds),
                    "rank": rank if is_complete else None,
                    "outcome": outcome if is_complete else None,
                }
                tasks.append(seeds[0])
                rows.append({our_name(column, names): value for column, value in row.items()})
    return pd.concat([parameter_table(sweep, tasks, names)[names], table_of(rows)], axis="columns")


def _results(runs: Runs) -> dict[int, Result]:
    return {
        task.number: result for task, result in runs.finished if result.submission != UNFINISHED
    }


def _remarks(runs: Runs, block: Tune, tuned: Sequence[Tuned]) -> Iterator[str]:
    """Yield the sentences for a caption that say what the tuning chose, and by which metric."""
    sweep, labels, (_, metric) = runs.sweep, runs.labels, split_goal(block.by)
    names = grid_settings(sweep, block.names)
    examples = [(tuning.chosen_tasks or tuning.all_tasks)[0] for tuning in tuned]
    table = parameter_table(sweep, examples, [*names, *block.over])
    has_choice = pd.Series([bool(tuning.chosen_tasks) for tuning in tuned])
    shown, chosen = independent_columns(table, names), table[has_choice]
    opening = f"For each {labels.names(shown)}, the" if shown else "The"
    budgets = listed(map(format_value, sorted(set(chosen[block.budget].tolist()))))
    goal = f"{Goal.read(block.by, runs).superlative} mean {labels.name(metric)}"
    stages = ", with their later stages" if sweep.spec.stages else ""
    yield (
        f"{opening} {labels.names(block.over)} is tuned by the {goal}: "
        f"{choices_text(chosen, shown, block.over, labels)}. Only the chosen runs are shown, at "
        f"{labels.name(block.budget)} = {budgets}{stages}."
    )
    candidates = [task for tuning in tuned for task in tuning.all_tasks]
    yield from edge_remarks(
        chosen, parameter_table(sweep, candidates, names), shown, block.over, labels
    )
    if runs.trained_metric and not runs.metric(metric).on_training_lengths:
        yield (
            f"{metric} is not measured on the training distribution alone, so tuning by it may "
            "flatter the test scores."
        )
    if waiting := labels.rows(table[~has_choice], shown):
        yield f"The tuning has not ended for {first_few(waiting)}."
