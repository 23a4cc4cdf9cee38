"""Plans, tasks and analyses, as text for a person."""

import textwrap
from collections.abc import Iterator

from lengen_hpc.cli.json_output import task_json
from lengen_hpc.cli.text import search_lines, settings, tally
from lengen_hpc.cluster.estimates import Estimate
from lengen_hpc.cluster.lookup import CheckpointName
from lengen_hpc.cluster.plan import Plan
from lengen_hpc.cluster.status import TaskStatus
from lengen_hpc.formatting import by_reason, count, duration, rounded, size, task_list
from lengen_hpc.report.analysis import Analysis
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Attempt
from lengen_hpc.sweep.values import format_value

MAX_TABLE_ROWS = 24


def describe_plan(plan: Plan) -> str:
    lines = [f"{plan.sweep.name}: {tally(plan.survey.statuses)}", *search_lines(plan.survey)]
    if plan.dropped:
        lines.append(
            f"This change drops {count(len(plan.dropped), 'finished task')} from the tables "
            f"({task_list(plan.dropped)}). They stay on disk, and return if the spec holds them "
            "again; a trial run should take another --name."
        )
    for action, verb in (("train", "train"), ("score", "score again, without training")):
        if tasks := [each.task for each in plan.to_send.values() if each.action == action]:
            lines.append(f"To {verb}: {len(tasks)} ({task_list(tasks)})")
    if remedied := by_reason(_remedies(plan)):
        lines += ["With a remedy:", *remedied]
    if plan.terms and not plan.pool and plan.nodes_to_avoid:
        lines.append(f"Avoiding {', '.join(plan.nodes_to_avoid)}")
    jobs = sum(len(group.packs) for group in plan.groups)
    if not jobs:
        lines.append("Nothing to send.")
    elif plan.pool:
        workers = count(min(jobs, len(plan.pool.gpus)), "worker")
        lines.append(f"On this machine's {'GPUs' if any(plan.pool.gpus) else 'cores'}: {workers}")
    else:
        at_once = max(group.resources.tasks_per_gpu for group in plan.groups)
        sharing = f", with up to {at_once} tasks at once on a GPU" if at_once > 1 else ""
        arrays = count(len(plan.groups), "array")
        lines.append(f"On SLURM: {count(jobs, 'job')} in {arrays}{sharing}")
    if plan.terms:
        lines += _estimate_lines(plan.estimate)
    if plan.terms and plan.survey.searches:
        lines.append("That is this round of the search alone; the next ones follow by themselves.")
    return "\n".join(lines)


def _estimate_lines(estimate: Estimate) -> list[str]:
    disk = "how much they leave on disk is unknown until a task has finished"
    if estimate.disk_bytes is not None:
        disk = f"all leave about {size(estimate.disk_bytes)} on disk"
    if estimate.hours is None or estimate.longest_task_seconds is None:
        return [
            f"The {estimate.unit}-hours are unknown until a task has finished on such hardware",
            disk[0].upper() + disk[1:],
        ]
    if estimate.measured_tasks:
        basis = f"by {count(estimate.measured_tasks, 'task')} finished on such hardware"
    elif estimate.unit == "GPU":
        basis = "a guess until a task has finished on such a GPU"
    else:
        basis = "by the study's model until a task has finished on such cores"
    return [
        f"About {rounded(estimate.hours)} {estimate.unit}-hours ({basis})",
        f"The longest task takes about {duration(estimate.longest_task_seconds)}, and {disk}",
    ]


def _remedies(plan: Plan) -> Iterator[tuple[Task, str]]:
    for number, terms in plan.terms.items():
        if terms.mem and not plan.pool:
            yield plan.to_send[number].task, f"at least {terms.mem} of memory"
        if terms.needs_own_gpu:
            yield plan.to_send[number].task, "a GPU to itself"
        if terms.gpu_savings:
            yield plan.to_send[number].task, f"1/{2**terms.gpu_savings} of the GPU memory"


def describe_name(name: CheckpointName) -> str:
    fields = " ".join(f"{key}={format_value(value)}" for key, value in name.fields.items())
    text = textwrap.fill(fields, 88, initial_indent="  ", subsequent_indent="  ")
    return f"{name.name}\n  a checkpoint of the {name.study} study, in no sweep here\n{text}"


def describe_task(sweep: Sweep, status: TaskStatus) -> str:
    task = status.task
    content = task_json(sweep, status, with_files=True)
    metrics = {
        name: value for name, value in (content["metrics"] or {}).items() if value is not None
    }
    fields = {
        "cause": status.cause or "",
        "params": textwrap.fill(settings(task, content["params"]), 88, break_long_words=False),
        "scores": " ".join(
            f"{name}={format_value(round(value, 4))}" for name, value in metrics.items()
        ),
        "dir": content["dir"],
        "files": "\n".join(path.rpartition("/")[2] for path in content["files"]),
        "job": content["job"] or "",
        "log": content["log"] or "",
        "tries": "\n".join(_attempt_line(Attempt(**each)) for each in content["attempts"]),
    }
    notes = {
        status.state: True,
        "held back": status.is_owed,
        "not needed by the search": status.is_spare,
        "diverged": content["diverged"],
        "no longer in the spec": not task.in_spec,
    }
    lines = [f"{task.id}  {', '.join(note for note, applies in notes.items() if applies)}"]
    for label, text in fields.items():
        if text:
            lines.append(f"  {label:<7} {textwrap.indent(text, ' ' * 10).lstrip()}")
    return "\n".join(lines)


def _attempt_line(attempt: Attempt) -> str:
    where = f"job {attempt.job} on {attempt.host} ({attempt.device}), code {attempt.code}"
    when = f"{attempt.started.astimezone():%Y-%m-%d %H:%M} for {duration(attempt.seconds)}"
    ending = attempt.fault or attempt.ending or "last seen"
    return f"{when}, {where}: {ending} at step {attempt.step}"


def describe_analysis(analysis: Analysis) -> str:
    sweep = analysis.sweep
    if analysis.files:
        done = len(analysis.finished)
        runs = f"{done} of {count(done + len(analysis.missing), 'run')}"
        lines = [f"Tables, figures and report.html from {runs} are in {sweep.folder.analysis}"]
    else:
        lines = [f'"{sweep.name}" has no finished run, so no table or figure was written.']
        if sweep.folder.analysis.exists():
            lines.append(f"Those in {sweep.folder.analysis} are of an earlier spec.")
    lines += analysis.notes
    for text, command in analysis.findings:
        lines += [f"- {text}", *([command] if command else [])]
    return "\n".join(lines)


def short_summary(analysis: Analysis) -> str | None:
    """The study's first table, if it fits a screen."""
    table = next(iter(analysis.tables.values()), None)
    if table is None or len(table) > MAX_TABLE_ROWS or len(analysis.tables) == 1:
        return None
    return table.astype(object).where(table.notna(), "").to_string(index=False)
