"""Reading and filtering the runs that `plot`, `table` or `compare --by` is asked about."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import count
from lengen_hpc.report.filtering import filtered
from lengen_hpc.report.fixed_settings import fixed_differently
from lengen_hpc.report.labels import asked_labels
from lengen_hpc.report.results import dropped_runs, read_results
from lengen_hpc.report.run_table import parameter_table
from lengen_hpc.report.runs import SWEEP, Runs, collect_runs
from lengen_hpc.report.shown import Shown, as_shown
from lengen_hpc.report.single_run import UNFINISHED
from lengen_hpc.report.tables.joined import joined
from lengen_hpc.report.tables.reach import add_reach
from lengen_hpc.report.tuned import asks_about_tuning, chosen_runs
from lengen_hpc.report.unfolding import unfolded_if_named
from lengen_hpc.spec.conditions import Condition
from lengen_hpc.store.metrics_log import latest_numbers
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import METRICS, Result, read_result
from lengen_hpc.sweep.metrics import split_goal
from lengen_hpc.sweep.reserved_names import our_name


def load_runs(
    sweeps: Sequence[Sweep],
    where: Sequence[str],
    named: Sequence[str],
    labels: Mapping[str, str] | Sequence[str] = (),
    *,
    with_all: bool = False,
) -> Runs:
    """Return the runs of these sweeps that meet the `--where` conditions, joined into one table.

    `named` lists the parameters and metrics that occur in the command's other flags. Unfinished
    runs are included only if `named` or `where` mentions `step`, as in `plot --x step`. A test's
    second axis becomes a parameter if they mention it.

    `with_all` adds the runs that have left the spec, and those that a tuning did not choose.
    """
    named = [*named, *(Condition.read(text).key for text in where)]
    loaded = []
    for sweep in {sweep.name: sweep for sweep in sweeps}.values():
        step = our_name("step", sweep.study.params_class.model_fields)
        shown, unfinished = _read_sweep(sweep, with_unfinished=step in named, with_all=with_all)
        loaded.append((collect_runs(shown.sweep, shown.finished, shown.missing), shown, unfinished))
    asked = _asked_labels([runs for runs, _, _ in loaded], named, labels) if labels else {}
    has_several = len(sweeps) > 1
    parts, remarks = [], []
    for runs, shown, unfinished in loaded:
        sweep, withheld = runs.sweep, runs.withheld
        runs = replace(runs, asked_labels=asked)
        if not runs.metrics or any(name.endswith("reach") for name in named):
            add_reach(runs)  # Only if needed, since this reads every result again.
        runs = runs.reportable
        if not (with_all or asks_about_tuning(sweep, named)):
            runs = chosen_runs(runs)
        parts.append(runs)
        name, prefix = (sweep.name, f"{sweep.name}: ") if has_several else ("The sweep", "")
        remarks += [prefix + remark for remark in (*shown.remarks(), *runs.remarks)]
        if unfinished:
            remarks.append(
                f"{name} has {count(unfinished, 'unfinished run')}, counted up to the last logged "
                "step."
            )
        if runs.missing:
            remarks.append(f"{name} lacks {len(runs.missing)} of its {count(runs.tasks, 'run')}.")
        remarks += [f"{reason}." for metric, reason in withheld.items() if metric in named]
    runs = replace(joined(*parts, with_lost=True), remarks=remarks)
    runs = filtered(unfolded_if_named(runs, named), where)
    if fixed := "; ".join(fixed_differently([runs], named)):
        runs = replace(runs, remarks=[f"The sweeps also differ in {fixed}.", *runs.remarks])
    return runs


def _asked_labels(
    parts: Sequence[Runs], named: Sequence[str], labels: Mapping[str, str] | Sequence[str]
) -> dict[str, str]:
    """Parse the `--label` flags, checking each key against the names and values of these runs."""
    names = [split_goal(name)[1] for name in named] + [SWEEP, "loss"]
    tables = []
    for runs in parts:
        names += [runs.sweep.name, runs.length, runs.step, *runs.metrics, *runs.length_metrics]
        names += [*runs.labels.defaults, *(word for test in runs.tests for word in test.split("."))]
        for axis in runs.second_axes:
            names += [axis.test, axis.parameter]
        tables.append(parameter_table(runs.sweep, runs.sweep.tasks, runs.sweep.swept()))
    return asked_labels(labels, tables, names)


def _read_sweep(sweep: Sweep, *, with_unfinished: bool, with_all: bool) -> tuple[Shown, int]:
    """Return a sweep's results, and the number of unfinished runs that are included among them."""
    finished, missing = read_results(sweep)
    if with_all and (dropped := dropped_runs(sweep)):
        finished += dropped
        sweep = sweep.with_dropped({task.number for task, _ in dropped})
    placeholders: dict[int, Result] = {}
    if with_unfinished:
        begun = {task.number for task, _ in finished}
        for task, _ in missing:
            latest = latest_numbers(sweep.path_of(task) / METRICS)
            # A stage that has not begun still carries the curve of its earlier stages.
            if latest or (task.parent and task.parent.number in begun):
                placeholders[task.number] = _placeholder(sweep, task, latest)
                finished.append((task, placeholders[task.number]))
                begun.add(task.number)
    if not finished:
        hint = "" if with_unfinished else "; `plot --x step` draws the runs that are in progress"
        raise InputError(f'"{sweep.name}" has no finished run{hint}')
    finished.sort(key=lambda pair: pair[0].number)
    missing = [(task, reason) for task, reason in missing if task.number not in placeholders]
    return as_shown(sweep, finished, missing), len(placeholders)


def _placeholder(sweep: Sweep, task: Task, latest: Mapping[str, float]) -> Result:
    """Return a placeholder result for an unfinished task, with its latest logged metrics."""
    # A task that only waits to be scored again has a result, which says how its log was made.
    earlier = read_result(sweep.path_of(task))
    return Result(
        task=task.id,
        metrics={**latest},
        evaluation=task.params.evaluation(),
        log_evaluation=earlier.logged_with if earlier else None,
        submission=UNFINISHED,
        seconds=0,
    )
