"""Building a task's result.json from the study's outcome and the records of the task's attempts."""

from lengen_hpc.store.files import now
from lengen_hpc.store.git_state import GitState
from lengen_hpc.store.manifest import StoredTask, task_id
from lengen_hpc.store.secrets import masked_details
from lengen_hpc.store.task_files import (
    Attempt,
    FullResult,
    Result,
    attempts_since_exception,
    first_useful_attempt,
)
from lengen_hpc.sweep.json_values import json_value
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.task_runner import Outcome


def make_result(
    task: StoredTask,
    params: Params,
    outcome: Outcome,
    old: Result | None,
    attempts: list[Attempt],
) -> FullResult:
    """Return the result of a task whose last attempt has just produced `outcome`.

    If the task was only scored again, `old` is its previous result. The new result then keeps the
    old one's facts about training, such as its time and hardware.
    """
    *earlier, last = attempts
    useful = [attempt for attempt in earlier if attempt.was_useful]
    seconds = sum(attempt.seconds for attempt in useful) + (now() - last.started).total_seconds()
    versions = old.code if old else [attempt.code for attempt in useful]
    hardware = {old.hardware} if old else {attempt.hardware for attempt in [*useful, last]}
    return FullResult(
        format=last.format,
        metrics=outcome.metrics,
        details=masked_details(json_value(outcome.details)),
        diverged=outcome.diverged,
        task=task_id(task.number),
        params=params.model_dump(mode="json"),
        evaluation=params.evaluation(),
        submission=last.submission,
        seconds=old.seconds if old else round(seconds, 3),
        steps=old.steps if old else (last.step or None),
        step_seconds=old.step_seconds if old else _step_seconds([*useful, last]),
        hardware=(old or last).hardware if len(hardware) == 1 else None,
        allocation=(old or last).allocation if len(hardware) == 1 else None,
        code=list(dict.fromkeys([*versions, last.code])),
        git=old.git if old else _git_state([*useful, last]),
        dependencies=old.dependencies if old else None,
        own_source=(old and old.own_source) or last.own_source,
        spelling=(old or attempts_since_exception(attempts)[0]).spelling,
        began=old.began if old else attempts[0].started.isoformat(),
        parent_run=(old or first_useful_attempt(attempts)).parent_run,
    )


def _git_state(attempts: list[Attempt]) -> GitState | None:
    """Return the last attempt's commit. It is not clean if an earlier attempt ran other code."""
    last = attempts[-1]
    if last.git and any(attempt.code != last.code for attempt in attempts):
        return last.git.model_copy(update={"is_clean": False})
    return last.git


def _step_seconds(attempts: list[Attempt]) -> float | None:
    """Return the mean time of a step over the attempts that have measured one."""
    steps, seconds = 0, 0.0
    for attempt in attempts:
        if attempt.steps_per_second:
            steps += attempt.step - attempt.first_step
            seconds += (attempt.step - attempt.first_step) / attempt.steps_per_second
    return seconds / steps if steps > 0 else None
