"""What `submit` does about tasks that were created before their study gained a parameter.

The manifest has no value of the new parameter for these older tasks. We assume that they ran with
the parameter's default, unless `submit --assume NAME=VALUE` gives the true value.
"""

from dataclasses import replace

from lengen_hpc.cluster.status import Survey, TaskStatus
from lengen_hpc.errors import InputError, warn
from lengen_hpc.formatting import task_list
from lengen_hpc.store.sweep import Sweep, assumed_defaults
from lengen_hpc.store.task_files import saved_states
from lengen_hpc.sweep.params import Role, role_of


def drop_needless_assumptions(full_survey: Survey, next_revision: int) -> Survey:
    """Clear the list of assumed parameter values for each task that has not started.

    Such a task will really run with the new parameter's default, so nothing needs to be assumed.
    `full_survey` must cover all tasks. If any task changes, the sweep's revision becomes
    `next_revision`.
    """
    sweep = full_survey.sweep
    cleared = {
        status.task.number: replace(status, task=replace(status.task, assumed={}))
        for status in full_survey.statuses
        if status.task.assumed and not _has_started(sweep, status)
    }
    if not cleared:
        return full_survey
    statuses = [cleared.get(status.task.number, status) for status in full_survey.statuses]
    revised = replace(
        sweep,
        all_tasks=[status.task for status in statuses],
        version=sweep.version._replace(revision=next_revision),
    )
    return replace(full_survey, sweep=revised, statuses=statuses)


def check_assumptions(sweep: Sweep) -> None:
    """Warn about each parameter that the study gained after some tasks had started.

    The warning says that we assume the default value for the older tasks. If the spec sweeps the
    parameter, raise InputError instead.
    """
    errors = []
    for (name, value), tasks in assumed_defaults(sweep.all_tasks).items():
        fact = f"{name} is new: the study had no such parameter for {task_list(tasks)}."
        flag = f"`submit --assume {name}=VALUE`"
        if name in sweep.spec.swept():
            errors.append(
                f"{fact} The spec sweeps {name}, so use {flag} to give the value that matches the "
                f"old code. That value may differ from the default, {value}."
            )
        elif role_of(sweep.study.params_class, name) is Role.EVALUATION:
            warn(f"{fact} Scoring is assumed to have used the default, {value}.")
        else:
            warn(
                f"{fact} The old code is assumed to match the default, {value}. Confirm or "
                f"correct that with {flag}."
            )
    if errors:
        raise InputError("\n".join(errors))


def _has_started(sweep: Sweep, status: TaskStatus) -> bool:
    has_saved = status.state != "new" and saved_states(sweep.path_of(status.task))
    return bool(status.is_alive or status.result or has_saved)
