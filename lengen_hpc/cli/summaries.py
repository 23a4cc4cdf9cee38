"""The text that describes one task, a checkpoint's name, a problem or a sweep's results."""

from __future__ import annotations

import textwrap
from collections.abc import Collection
from typing import TYPE_CHECKING

from lengen_hpc.cli.base import say
from lengen_hpc.cli.json_output import task_json
from lengen_hpc.cli.status_text import (
    format_params,
    format_scores,
    obstacle_text,
    spare_text,
)
from lengen_hpc.cluster.lookup import DecodedName
from lengen_hpc.cluster.status import TaskStatus
from lengen_hpc.formatting import (
    count,
    duration,
    format_value,
    printable,
)
from lengen_hpc.report.aggregate import NOTES, Analysis
from lengen_hpc.store.sweep import Sweep
from lengen_hpc.store.task_files import Attempt
from lengen_hpc.store.weights import removed_weights

if TYPE_CHECKING:
    from lengen_hpc.problems.descriptions import ProblemDescription

MOST_NOTES = 8
IN_COMMAND = ("command", "command_spelling")
"""The parameters that `decode` shows as the task's command line, and not among its parameters."""


def describe_task(sweep: Sweep, status: TaskStatus, leading: Collection[str] | None) -> str:
    """Describe a task for `decode`, with the parameters `leading`, or with all if that is None."""
    task = status.task
    content = task_json(sweep, status, with_files=True)
    names = [name for name in content["params"] if not (sweep.spec.program and name in IN_COMMAND)]
    shown = names if leading is None else [name for name in leading if name in names]
    params = textwrap.fill(format_params(task, shown), 88, break_long_words=False)
    if hidden := len(set(names).difference(shown, task.params.unused())):
        params += f"\n(--all-params shows {hidden} more)"
    removed = removed_weights(sweep.path_of(task))
    rows = {
        "cause": status.cause or obstacle_text(status) or "",
        "after": content["parent"] or "",
        "stale": "\n".join(status.stale),
        "params": params.lstrip(),
        "command": printable(sweep.command_of(task) or ""),
        "scores": format_scores(content["metrics"] or {}),
        "commit": str(status.git or ""),
        "imports": textwrap.fill(", ".join(map(" ".join, content["libraries"].items())), 88),
        "env": textwrap.fill(printable(", ".join(map("=".join, content["variables"].items()))), 88),
        "dir": content["dir"],
        "files": "\n".join(path.rpartition("/")[2] for path in content["files"]),
        "weights": f"removed by `clean --weights` on {removed.time:%Y-%m-%d}" if removed else "",
        "job": content["job"] or "",
        "log": content["log"] or "",
        "tries": "\n".join(_attempt_line(Attempt(**fields)) for fields in content["attempts"]),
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
    for label, text in rows.items():
        if text:
            lines.append(f"  {label:<7} {textwrap.indent(text, ' ' * 10).lstrip()}")
    return "\n".join(lines)


def stated_parameters(sweep: Sweep) -> list[str]:
    """Return the parameters that a sweep varies or once varied, then those that its spec states."""
    has_dropped = len(sweep.tasks) < len(sweep.all_tasks)
    once_varied = sweep.differing(sweep.all_tasks) if has_dropped else []
    of_stages = (name for stage in sweep.spec.stages for name in stage)
    return list(dict.fromkeys([*sweep.swept(), *once_varied, *sweep.spec.params, *of_stages]))


def describe_name(name: DecodedName) -> str:
    fields = " ".join(f"{key}={format_value(value)}" for key, value in name.fields.items())
    text = textwrap.fill(fields, 88, initial_indent="  ", subsequent_indent="  ")
    return (
        f"{name.name}\n  a checkpoint of the {name.study} study, not part of any sweep here\n{text}"
    )


def describe_problem(problem: ProblemDescription) -> str:
    kind, prompt, answer = "text", repr(problem.prompt), repr(problem.answer)
    if problem.vocab_size is not None:
        kind, prompt, answer = count(problem.vocab_size, "symbol"), problem.prompt, problem.answer
    facts = [kind, f"lengths {problem.lengths}"]
    facts += [f"{name}={format_value(value)}" for name, value in problem.parameters.items()]
    title = f"{problem.name}: {problem.summary}" if problem.summary else problem.name
    example = f"at length {problem.length}: {prompt}  ->  {answer or '(empty)'}"
    return "\n  ".join([title, "; ".join(facts), example, *_input_lines(problem)])


def _input_lines(problem: ProblemDescription) -> list[str]:
    """Show each further input of the example, with a list's entries under their tokens."""
    rows, numbers = {"tokens": problem.tokens}, []
    for name, value in problem.inputs.items():
        if not isinstance(value, list):
            numbers.append(f"{name} = {value:.6g}")
        elif isinstance(value[0], list):
            for level, entries in enumerate(zip(*value, strict=True)):
                rows[f"{name}[{level}]"] = list(map(str, entries))
        else:
            rows[name] = [f"{entry:.6g}" for entry in value]
    if len(rows) == 1:
        return numbers
    table = [[f"{name}:", *cells] for name, cells in rows.items()]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [" ".join(map(str.rjust, row, widths)) for row in table] + numbers


def print_analysis(analysis: Analysis, *, with_table: bool) -> None:
    """Print a one-screen summary of a sweep's results: the table to stdout, the rest to stderr."""
    sweep, notes, folder = analysis.sweep, analysis.notes, analysis.sweep.folder.analysis
    if not analysis.files:
        lines = [f'"{sweep.name}" has no finished run, so no table or figure was written.']
        if folder.exists():
            lines.append(f"The tables and figures in {folder} are from an earlier spec.")
        say("\n".join([*lines, *notes]))
        return
    if with_table and analysis.main_table:
        say("")
        print("\n".join(analysis.main_table), flush=True)
    if len(notes) > MOST_NOTES:
        notes = [*notes[: MOST_NOTES - 1], f"... and more in {folder / NOTES}"]
    done = len(analysis.finished)
    runs = f"{done} of {count(done + len(analysis.missing), 'run')}"
    where = f"Tables, figures and the report from {runs}: {folder / 'report.html'}"
    say("\n".join(["", *notes, *analysis.brief_findings, where]))


def _attempt_line(attempt: Attempt) -> str:
    where = f"job {attempt.job} on {attempt.host} ({attempt.device}), code {attempt.code}"
    when = f"{attempt.started.astimezone():%Y-%m-%d %H:%M} for {duration(attempt.seconds)}"
    ending = attempt.fault or attempt.ending or "last seen"
    return f"{when}, {where}: {ending} at step {attempt.step}"
