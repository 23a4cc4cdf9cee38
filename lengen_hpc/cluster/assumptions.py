"""What `submit` does about tasks that are older than one of their study's parameters.

Such a task has no stored value for the parameter, so it is assumed to have had the default.
"""

from dataclasses import replace

from lengen_hpc.cluster.status import Survey, TaskStatus
from lengen_hpc.errors import InputError, warn
from lengen_hpc.formatting import task_list
from lengen_hpc.store.sweep import Sweep, assumed_defaults
from lengen_hpc.store.task_files import saved_states
from lengen_hpc.sweep.params import Role, role_of


def drop_needless_assumptions(found: Survey, next_revision: int) -> Survey:
    """Clear the assumptions of tasks that have not started, since they run with today's values.

    `found` must cover all tasks. If any task changes, the sweep becomes `next_revision`.
    """
    sweep = found.sweep
    cleared = {
        each.task.number: replace(each, task=replace(each.task, assumed={}))
        for each in found.statuses
        if each.task.assumed and not _has_started(sweep, each)
    }
    if not cleared:
        return found
    statuses = [cleared.get(each.task.number, each) for each in found.statuses]
    revised = replace(
        sweep,
        all_tasks=[each.task for each in statuses],
        version=sweep.version._replace(revision=next_revision),
    )
    return replace(found, sweep=revised, statuses=statuses)


def check_assumptions(sweep: Sweep) -> None:
    """Warn of each assumed default, and raise InputError if the spec sweeps such a parameter."""
    errors = []
    for (name, value), tasks in assumed_defaults(sweep.all_tasks).items():
        fact = f"{name} is new: the study had no such parameter for {task_list(tasks)}."
        flag = f"`submit --assume {name}=VALUE`"
        if name in sweep.spec.swept():
            errors.append(
                f"{fact} The spec sweeps it, so use {flag} to give the value that matches the old "
                f"code. That need not be its default, {value}."
            )
        elif role_of(sweep.study.params_class, name) is Role.EVALUATION:
            warn(f"{fact} They are assumed to have been scored with its default, {value}.")
        else:
            warn(
                f"{fact} They are assumed to have had its default, {value}. Confirm or correct "
                f"that with {flag}."
            )
    if errors:
        raise InputError("\n".join(errors))


def _has_started(sweep: Sweep, status: TaskStatus) -> bool:
    has_saved = status.state != "new" and saved_states(sweep.path_of(status.task))
    return bool(status.is_alive or status.result or has_saved)
