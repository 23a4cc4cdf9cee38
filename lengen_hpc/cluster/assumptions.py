"""What is said, before anything is sent, of tasks that are older than one of their parameters."""

from dataclasses import replace

from lengen_hpc.cluster.survey import survey
from lengen_hpc.errors import InputError, warn
from lengen_hpc.store.saved_states import saved_states
from lengen_hpc.store.sweep import Sweep, assumed_defaults
from lengen_hpc.sweep.params import Role, role_of
from lengen_hpc.sweep.spec import Spec
from lengen_hpc.wording import numbers


def without_idle_assumptions(sweep: Sweep) -> Sweep:
    """Nothing is assumed of a task that has made nothing yet: it will run with what is stored."""
    older = [task for task in sweep.all_tasks if task.assumed]
    if not older:
        return sweep
    idle = {
        each.task.number
        for each in survey(sweep, older).statuses
        if not (each.is_alive or each.result or saved_states(sweep.path_of(each.task)))
    }
    tasks = [replace(task, assumed={}) if task.number in idle else task for task in sweep.all_tasks]
    return replace(sweep, all_tasks=tasks, is_amended=sweep.is_amended or bool(idle))


def check_assumptions(stored: Sweep, spec: Spec) -> None:
    """Say what such tasks are taken to have had. Refuse to guess at a parameter that is swept."""
    refusals = []
    for (name, value), tasks in assumed_defaults(stored.all_tasks).items():
        fact = f"{name} is new: the study had no such parameter for {numbers(tasks)}."
        flag = f"`submit --assume {name}=VALUE`"
        if name in spec.swept():
            refusals.append(
                f"{fact} The spec sweeps it, so say which value gives what the code did then, "
                f"with {flag}. Its default, {value}, may never have been run."
            )
        elif role_of(stored.study.params_class, name) is Role.EVALUATION:
            warn(f"{fact} Their scores are taken to be those of its default, {value}.")
        else:
            warn(
                f"{fact} They are taken to have had its default, {value}. Confirm or correct that "
                f"with {flag}."
            )
    if refusals:
        raise InputError("\n".join(refusals))
