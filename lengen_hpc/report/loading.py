"""Reading the runs that a plot or a table needs, and no more of them than it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import count
from lengen_hpc.report.aggregate import read_results
from lengen_hpc.report.filtering import filtered
from lengen_hpc.report.fixed_settings import fixed_differently
from lengen_hpc.report.labels import asked_labels
from lengen_hpc.report.runs import UNFINISHED, Runs, collect_runs, parameter_table
from lengen_hpc.report.shown import Shown, as_shown
from lengen_hpc.report.tables.joined import joined
from lengen_hpc.report.tables.reach import add_reach
from lengen_hpc.report.tuned import chosen_runs, names_tuned
from lengen_hpc.spec.conditions import Condition
from lengen_hpc.store.metrics_log import latest_numbers
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import METRICS, Result, read_result
from lengen_hpc.sweep.metrics import split_goal


def load_runs(
    sweeps: Sequence[Sweep],
    where: Sequence[str],
    named: Sequence[str],
    labels: Mapping[str, str] | Sequence[str] = (),
) -> Runs:
    """`named` has the columns and metrics that the user has asked for, beside those of `where`."""
    named = [*named, *(Condition.read(text).key for text in where)]
    read, parts, remarks = [], [], []
    for sweep in {sweep.name: sweep for sweep in sweeps}.values():
        step = "run_step" if "step" in sweep.study.params_class.model_fields else "step"
        shown, unfinished = _runs_of(sweep, with_unfinished=step in named)
        read.append((collect_runs(shown.sweep, shown.finished, shown.missing), shown, unfinished))
    asked = _asked_labels([runs for runs, *_ in read], named, labels) if labels else {}
    for runs, shown, unfinished in read:
        sweep, withheld, runs = runs.sweep, runs.withheld, replace(runs, asked_labels=asked)
        if not runs.metrics or any(name.endswith("reach") for name in named):
            add_reach(runs)  # It reads every result again.
        runs = runs.reportable if names_tuned(sweep, named) else chosen_runs(runs.reportable)
        parts.append(runs)
        name = sweep.name if sweeps[1:] else "The sweep"
        remarks += [
            f"{sweep.name}: {it}" if sweeps[1:] else it for it in (*shown.remarks(), *runs.remarks)
        ]
        if unfinished:
            remarks.append(f"{name} has {count(unfinished, 'unfinished run')}, counted so far.")
        if runs.missing:
            remarks.append(f"{name} lacks {len(runs.missing)} of its {count(runs.tasks, 'run')}.")
        remarks += [f"{reason}." for metric, reason in withheld.items() if metric in named]
    runs = filtered(replace(joined(*parts, with_lost=True), remarks=remarks), where)
    if fixed := "; ".join(fixed_differently([runs], named)):
        runs = replace(runs, remarks=[f"The sweeps also differ in {fixed}.", *runs.remarks])
    return runs


def _asked_labels(
    parts: Sequence[Runs], named: Sequence[str], given: Mapping[str, str] | Sequence[str]
) -> dict[str, str]:
    names = [split_goal(name)[1] for name in named] + ["sweep", "loss"]
    for runs in parts:
        names += [runs.sweep.name, runs.length, runs.step, *runs.metrics, *runs.length_metrics]
        names += [*runs.labels.defaults, *(it for test in runs.tests for it in test.split("."))]
    tables = [parameter_table(it.sweep, it.sweep.tasks, it.sweep.swept()) for it in parts]
    return asked_labels(given, tables, names)


def _runs_of(sweep: Sweep, *, with_unfinished: bool) -> tuple[Shown, int]:
    """Return the runs, and how many are unfinished. Those have their latest logged metrics."""
    finished, missing = read_results(sweep)
    logged: dict[int, Result] = {}
    begun = {task.number for task, _ in finished}
    for task, _ in missing if with_unfinished else ():
        latest = latest_numbers(sweep.path_of(task) / METRICS)
        # A stage that has not begun still ends the curve of its chain.
        if latest or (task.parent and task.parent.number in begun):
            logged[task.number] = _stand_in(sweep, task, latest)
            begun.add(task.number)
    finished += [(task, logged[task.number]) for task, _ in missing if task.number in logged]
    if not finished:
        hint = "" if with_unfinished else "; `plot --x step` draws those that are running"
        raise InputError(f'"{sweep.name}" has no finished run{hint}')
    finished.sort(key=lambda pair: pair[0].number)
    missing = [each for each in missing if each[0].number not in logged]
    return as_shown(sweep, finished, missing), len(logged)


def _stand_in(sweep: Sweep, task: Task, latest: Mapping[str, float]) -> Result:
    """Return a result for an unfinished task. It may only be waiting to be scored again."""
    earlier = read_result(sweep.path_of(task))
    logged_with = earlier.logged_with if earlier else None
    return Result(
        task=task.id,
        metrics={**latest},
        evaluation=task.params.evaluation(),
        log_evaluation=logged_with,
        submission=UNFINISHED,
        seconds=0,
    )
