"""The text that describes a submission before it starts: its tasks, its jobs and its cost."""

from collections.abc import Iterator

from lengen_hpc.cli.policy_text import progress_lines
from lengen_hpc.cli.status_text import format_counts
from lengen_hpc.cluster.estimates import Estimate
from lengen_hpc.cluster.plan import Plan
from lengen_hpc.formatting import by_reason, count, duration, rounded, size, task_list
from lengen_hpc.store.folder import SET_ASIDE
from lengen_hpc.store.sweep import Task


def describe_plan(plan: Plan) -> str:
    return "\n".join(_plan_lines(plan))


def _plan_lines(plan: Plan) -> Iterator[str]:
    yield f"{plan.sweep.name}: {format_counts(plan.survey)}"
    yield from progress_lines(plan.survey)
    for choice in plan.decision.choices:
        yield choice.describe()
    if plan.dropped:
        yield (
            f"This change drops {count(len(plan.dropped), 'finished task')} from the tables "
            f"({task_list(plan.dropped)}). They stay on disk, and return if the spec includes them "
            "again. For a trial run, use another --name."
        )
    if retested := plan.decision.retested:
        yield (
            f"The study cannot score without training, so it must run "
            f"{count(len(retested), 'finished task')} again ({task_list(retested)}) for the new "
            f"test settings. The earlier results and files move to {SET_ASIDE}/."
        )
    if later := [status.task for status in plan.later_stages]:
        yield f"To train once their earlier stages have ended: {len(later)} ({task_list(later)})"
    if not plan.to_submit:
        yield "Nothing to submit yet." if later else "Nothing to submit."
        return
    for action, verb in (("train", "train"), ("score", "score again, without training")):
        if tasks := [status.task for status in plan.to_submit.values() if status.action == action]:
            yield f"To {verb}: {len(tasks)} ({task_list(tasks)})"
    if changes := by_reason(_retry_changes(plan)):
        yield "Retried with:"
        yield from changes
    if not plan.pool and plan.nodes_to_avoid:
        yield f"Avoiding {', '.join(plan.nodes_to_avoid)}"
    if plan.pool and plan.pool.why_no_gpu:
        yield plan.pool.why_no_gpu
    yield _jobs_line(plan)
    yield from _estimate_lines(plan.estimate)
    wanted = plan.survey.wanted
    if wanted.searches or not all(tuning.has_ended for tuning in wanted.tunings):
        subject = "search" if wanted.searches else "tuning"
        yield f"This covers one round of the {subject}; later rounds are submitted automatically."


def _retry_changes(plan: Plan) -> Iterator[tuple[Task, str]]:
    """Yield (task, text) for each resource that a retry changes, as in `a GPU to itself`."""
    for number, status in plan.to_submit.items():
        task, retry = status.task, plan.retry_states[number]
        if retry.mem and not plan.pool:
            yield task, f"at least {retry.mem} of memory"
        if retry.needs_own_gpu:
            yield task, "a GPU to itself"
        if retry.gpu_memory_halvings:
            yield task, f"1/{2**retry.gpu_memory_halvings} of the GPU memory"


def _jobs_line(plan: Plan) -> str:
    jobs = sum(len(group.packs) for group in plan.groups)
    if plan.pool:
        workers = count(min(jobs, len(plan.pool.gpus)), "worker")
        return f"On this machine's {'GPUs' if any(plan.pool.gpus) else 'cores'}: {workers}"
    at_once = max(group.resources.tasks_per_gpu for group in plan.groups)
    sharing = f", with up to {at_once} tasks at once on a GPU" if at_once > 1 else ""
    return f"On SLURM: {count(jobs, 'job')} in {count(len(plan.groups), 'array')}{sharing}"


def _estimate_lines(estimate: Estimate) -> Iterator[str]:
    if estimate.hours is None or estimate.longest_task_seconds is None:
        yield f"The {estimate.unit}-hours are unknown until a similar task has run on this hardware"
    else:
        yield f"About {rounded(estimate.hours)} {estimate.unit}-hours ({_basis(estimate)})"
        yield f"The longest task takes about {duration(estimate.longest_task_seconds)}"
    if estimate.disk_bytes is None:
        yield "The space needed on disk is unknown until a task has finished"
    else:
        yield f"The results take about {size(estimate.disk_bytes)} on disk"


def _basis(estimate: Estimate) -> str:
    """Say what a time estimate is based on: measured tasks, a cost model or a guess."""
    if estimate.measured_tasks:
        measured = f"from {count(estimate.measured_tasks, 'task')} that ran on this hardware"
        if not estimate.guessed_tasks:
            return measured
        guessed = count(estimate.guessed_tasks, "task")
        return f"{measured}; a guess for {guessed} with untried settings"
    if estimate.unit == "GPU":
        return "a guess until a task has run on this kind of GPU"
    return "from the study's cost model, until a task has run on this hardware"
