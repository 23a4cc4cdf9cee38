"""Reading a sweep's results, and saying why any of its tasks has none for the tables."""

from lengen_hpc.policies.wanted import wanted
from lengen_hpc.store.stages import blocked_stages
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import RESULT, Result, read_result, read_result_file
from lengen_hpc.store.upgrade import faults

NOT_FINISHED, BLOCKED = "not finished", "an earlier stage has diverged"
OTHER_SETTINGS = "scored with other evaluation settings"


def read_results(sweep: Sweep) -> tuple[list[tuple[Task, Result]], list[tuple[Task, str]]]:
    """Return a sweep's finished tasks with their results, and its missing tasks with the reasons.

    A task that the sweep's search or tuning does not need is not listed as missing.
    """
    finished, not_finished, unusable = [], [], {}
    for task in sweep.tasks:
        result, damage = read_result_file(sweep.path_of(task))
        if damage:
            unusable[task.number] = f"damaged {RESULT}"
        elif result is None:
            not_finished.append(task)
        elif not result.is_current(task.params):
            unusable[task.number] = faults.why_out_of_date(task, result) or OTHER_SETTINGS
        else:
            finished.append((task, result))
    diverged = (task.number for task, result in finished if result.diverged)
    blocked = blocked_stages(not_finished, diverged)
    spare = wanted(sweep, {task.number: result for task, result in finished}).spare
    reasons = unusable | {
        task.number: BLOCKED if task.number in blocked else NOT_FINISHED
        for task in not_finished
        if task.number not in spare
    }
    missing = [(task, reasons[task.number]) for task in sweep.tasks if task.number in reasons]
    return finished, missing


def dropped_runs(sweep: Sweep) -> list[tuple[Task, Result]]:
    """Return the finished tasks that the spec no longer has, with their results."""
    dropped = (task for task in sweep.all_tasks if not task.in_spec)
    results = ((task, read_result(sweep.path_of(task))) for task in dropped)
    return [(task, result) for task, result in results if result and result.is_current(task.params)]
