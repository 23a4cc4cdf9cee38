"""A tuned sweep in its reports: the chosen runs, what chose them, and `tune.csv`."""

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
from lengen_hpc.report.columns import not_following, table_of
from lengen_hpc.report.goals import Goal
from lengen_hpc.report.runs import UNFINISHED, Runs, Selection, parameter_table
from lengen_hpc.spec.tune import Tune
from lengen_hpc.store.sweep import Sweep
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.metrics import split_goal


def chosen_runs(runs: Runs) -> Runs:
    """Return the runs of the chosen values at the full budget, with their later stages.

    Those of a sweep that is not tuned, or has no such run yet, are returned whole.
    """
    if (block := runs.sweep.spec.tune) is None:
        return runs
    results = _results(runs)
    tuned = tunings(runs.sweep, results, versions_shown(runs.sweep, results))
    chosen = with_later_stages(runs.sweep, (task for each in tuned for task in each.chosen_tasks))
    is_kept = [run.task.number in chosen for run in runs.rows]
    if not any(is_kept):
        remark = f"The tuning has chosen no {listed(block.over)} yet, so all its runs are shown."
        return replace(runs, remarks=[*runs.remarks, remark], before_tuning=runs)
    won = {
        number: Selection(split_goal(block.by)[1], tuning.candidates)
        for tuning in tuned
        for number in with_later_stages(runs.sweep, tuning.chosen_tasks)
    }
    return replace(
        runs.with_choices([won.get(run.task.number) for run in runs.rows]).take(is_kept),
        missing=[each for each in runs.missing if each[0].number in chosen],
        left_out=0,
        remarks=[*runs.remarks, *_remarks(runs, block, tuned)],
        before_tuning=runs,
    )


def names_tuned(sweep: Sweep, named: Sequence[str]) -> bool:
    """Whether the user asks about the candidates or the budgets, and so needs every run."""
    tuned = sweep.spec.tune.names if sweep.spec.tune else []
    overridden = [name for name in sweep.stage_columns if name.partition(".")[2] in tuned]
    return not {*tuned, *overridden}.isdisjoint(named)


def tune_table(runs: Runs) -> pd.DataFrame:
    """Return a row for each candidate of each round, the best first."""
    sweep, block, results = runs.sweep, cast(Tune, runs.sweep.spec.tune), _results(runs)
    names = [*_settings(sweep, block), block.budget, *block.over]
    tasks, rows = [], []
    for each in tunings(sweep, results, versions_shown(sweep, results)):
        for number, (budget, candidates, is_complete) in enumerate(each.rounds, start=1):
            later = each.rounds[number].candidates if each.rounds[number:] else candidates[:1]
            for rank, candidate in enumerate(candidates, start=1):
                seeds = each.tasks[budget][candidate]
                done = [results[task.number] for task in seeds if task.number in results]
                scores = [it for run in done if (it := tuning_score(run, block)) is not None]
                kept = "goes on" if each.rounds[number:] else "chosen"
                tasks.append(seeds[0])
                row: dict[str, Any] = {
                    "round": number,
                    f"mean_{split_goal(block.by)[1]}": fmean(scores) if scores else None,
                    "n": len(scores),
                    "n_runs": len(seeds),
                    "rank": rank if is_complete else None,
                    "outcome": (kept if candidate in later else "dropped") if is_complete else None,
                }
                rows.append({f"run_{k}" if k in names else k: it for k, it in row.items()})
    return pd.concat([parameter_table(sweep, tasks, names)[names], table_of(rows)], axis="columns")


def _results(runs: Runs) -> dict[int, Result]:
    return {task.number: it for task, it in runs.finished if it.submission != UNFINISHED}


def _settings(sweep: Sweep, block: Tune) -> list[str]:
    return grid_settings(sweep, block.names)


def _remarks(runs: Runs, block: Tune, tuned: Sequence[Tuned]) -> Iterator[str]:
    sweep, (_, metric) = runs.sweep, split_goal(block.by)
    names = _settings(sweep, block)
    examples = [(each.chosen_tasks or each.all_tasks)[0] for each in tuned]
    table = parameter_table(sweep, examples, [*names, *block.over])
    shown, has_choice = not_following(table, names), [bool(each.chosen_tasks) for each in tuned]
    chosen, labels = table[has_choice], runs.labels
    each = f"For each {labels.names(shown)}, the" if shown else "The"
    budgets = listed(map(format_value, sorted(set(chosen[block.budget].tolist()))))
    goal = f"{Goal.read(block.by, runs).superlative} mean {labels.name(metric)}"
    yield (
        f"{each} {labels.names(block.over)} is tuned by the {goal}"
        f"{choices_text(chosen, shown, block.over, labels)}. Only those runs are shown, at "
        f"{labels.name(block.budget)} = {budgets}"
        f"{', with their later stages' * bool(sweep.spec.stages)}."
    )
    candidates = [task for each in tuned for task in each.all_tasks]
    yield from edge_remarks(
        chosen, parameter_table(sweep, candidates, names), shown, block.over, labels
    )
    if runs.trained_metric and not runs.metric(metric).on_training_lengths:
        yield f"{metric} is not of the training distribution alone, so the choice may flatter."
    if waiting := labels.rows(table[[not it for it in has_choice]], shown):
        yield f"The tuning has not ended for {first_few(waiting)}."
