"""Text summaries of a plan, a task, a checkpoint name, a problem and an analysis."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lengen_hpc.cli.base import say
from lengen_hpc.cli.json_output import task_json
from lengen_hpc.cli.policy_text import progress_lines
from lengen_hpc.cli.status_text import (
    format_counts,
    format_params,
    obstacle_text,
    spare_text,
)
from lengen_hpc.cluster.estimates import Estimate
from lengen_hpc.cluster.lookup import DecodedName
from lengen_hpc.cluster.plan import Plan
from lengen_hpc.cluster.status import TaskStatus
from lengen_hpc.formatting import (
    by_reason,
    count,
    duration,
    format_value,
    printable,
    rounded,
    size,
    task_list,
)
from lengen_hpc.report.aggregate import NOTES, Analysis
from lengen_hpc.store.folder import SET_ASIDE
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Attempt

if TYPE_CHECKING:
    from lengen_hpc.problems.descriptions import ProblemDescription

MOST_NOTES = 8
IN_COMMAND = ("command", "command_spelling")


def describe_plan(plan: Plan) -> str:
    return "\n".join(_plan_lines(plan))


def describe_task(sweep: Sweep, status: TaskStatus) -> str:
    task = status.task
    content = task_json(sweep, status, with_files=True)
    metrics = {
        name: value for name, value in (content["metrics"] or {}).items() if value is not None
    }
    names = [name for name in content["params"] if not (sweep.spec.program and name in IN_COMMAND)]
    fields = {
        "cause": status.cause or obstacle_text(status) or "",
        "after": content["parent"] or "",
        "stale": "\n".join(status.stale),
        "params": textwrap.fill(format_params(task, names), 88, break_long_words=False),
        "command": printable(sweep.command_of(task) or ""),
        "scores": " ".join(
            f"{name}={round(value, 4) if abs(value) >= 0.1 else format(value, '.4g')}"
            for name, value in metrics.items()
        ),
        "imports": textwrap.fill(", ".join(map(" ".join, content["libraries"].items())), 88),
        "env": textwrap.fill(printable(", ".join(map("=".join, content["variables"].items()))), 88),
        "dir": content["dir"],
        "files": "\n".join(path.rpartition("/")[2] for path in content["files"]),
        "job": content["job"] or "",
        "log": content["log"] or "",
        "tries": "\n".join(_attempt_line(Attempt(**each)) for each in content["attempts"]),
    }
    notes = {
        status.state: True,
        "held back": status.is_held_back and not status.waits_for,
        "waiting for an earlier stage": status.waits_for,
        spare_text(sweep): status.is_spare,
        "diverged": content["diverged"],
        "no longer in the spec": not task.in_spec,
    }
    lines = [f"{task.id}  {', '.join(note for note, applies in notes.items() if applies)}"]
    for label, text in fields.items():
        if text:
            lines.append(f"  {label:<7} {textwrap.indent(text, ' ' * 10).lstrip()}")
    return "\n".join(lines)


def describe_name(name: DecodedName) -> str:
    fields = " ".join(f"{key}={format_value(value)}" for key, value in name.fields.items())
    text = textwrap.fill(fields, 88, initial_indent="  ", subsequent_indent="  ")
    return (
        f"{name.name}\n  a checkpoint of the {name.study} study, not part of any sweep here\n{text}"
    )


def describe_problem(problem: ProblemDescription) -> str:
    facts = [count(problem.vocab_size, "symbol"), f"lengths {problem.lengths}"]
    facts += [f"{name}={format_value(value)}" for name, value in problem.parameters.items()]
    title = f"{problem.name}: {problem.summary}" if problem.summary else problem.name
    example = f"at length {problem.length}: {problem.prompt}  ->  {problem.answer or '(empty)'}"
    return "\n  ".join([title, "; ".join(facts), example])


def print_analysis(analysis: Analysis, *, with_table: bool) -> None:
    """Print the end of a run, which fits one screen. Only the table goes to stdout."""
    sweep, notes, folder = analysis.sweep, analysis.notes, analysis.sweep.folder.analysis
    if not analysis.files:
        earlier = [f"Those in {folder} are from an earlier spec."] * folder.exists()
        empty = f'"{sweep.name}" has no finished run, so no table or figure was written.'
        return say("\n".join([empty, *earlier, *notes]))
    if with_table and analysis.main_table:
        say("")
        print("\n".join(analysis.main_table), flush=True)
    if len(notes) > MOST_NOTES:
        notes = [*notes[: MOST_NOTES - 1], f"... and more in {folder / NOTES}"]
    done = len(analysis.finished)
    runs = f"{done} of {count(done + len(analysis.missing), 'run')}"
    where = f"Tables, figures and the report from {runs}: {folder / 'report.html'}"
    return say("\n".join(["", *notes, *analysis.brief_findings, where]))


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
            f"The study cannot score without training, so the new test settings run "
            f"{count(len(retested), 'finished task')} again ({task_list(retested)}). The earlier "
            f"results and files move to {SET_ASIDE}/."
        )
    if later := [each.task for each in plan.later_stages]:
        yield f"To train once their earlier stages have ended: {len(later)} ({task_list(later)})"
    if not plan.to_submit:
        yield f"Nothing to submit{' yet' * bool(later)}."
        return
    for action, verb in (("train", "train"), ("score", "score again, without training")):
        if tasks := [each.task for each in plan.to_submit.values() if each.action == action]:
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
    if (asked := plan.survey.wanted).searches or not all(it.has_ended for it in asked.tunings):
        subject = "search" if asked.searches else "tuning"
        yield f"This covers one round of the {subject}; later rounds are submitted automatically."


def _retry_changes(plan: Plan) -> Iterator[tuple[Task, str]]:
    """Yield each way in which a retried task gets other resources than the spec gives."""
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
        yield f"The {estimate.unit}-hours are unknown until such a task has run on this hardware"
    else:
        yield f"About {rounded(estimate.hours)} {estimate.unit}-hours ({_basis(estimate)})"
        yield f"The longest task takes about {duration(estimate.longest_task_seconds)}"
    if estimate.disk_bytes is None:
        yield "The space needed on disk is unknown until a task has finished"
    else:
        yield f"The results take about {size(estimate.disk_bytes)} on disk"


def _basis(estimate: Estimate) -> str:
    if estimate.measured_tasks:
        measured = f"from {count(estimate.measured_tasks, 'task')} that ran on this hardware"
        if not estimate.guessed_tasks:
            return measured
        return f"{measured}; a guess for {estimate.guessed_tasks} with no finished seed"
    if estimate.unit == "GPU":
        return "a guess until a task has run on this kind of GPU"
    return "from the study's cost model, until a task has run on this hardware"


def _attempt_line(attempt: Attempt) -> str:
    where = f"job {attempt.job} on {attempt.host} ({attempt.device}), code {attempt.code}"
    when = f"{attempt.started.astimezone():%Y-%m-%d %H:%M} for {duration(attempt.seconds)}"
    ending = attempt.fault or attempt.ending or "last seen"
    return f"{when}, {where}: {ending} at step {attempt.step}"
