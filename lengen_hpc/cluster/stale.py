"""What `submit` and `resume` do about stale tasks: refuse, run them again, or keep them.

A task is stale if code or data that it used has changed since it ran. The user decides with
`--redo` or `--keep`, and that choice is recorded with the sweep.
"""

import importlib
import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from lengen_hpc.cluster.clean import set_aside
from lengen_hpc.cluster.scope import SubmitOptions
from lengen_hpc.cluster.status import Survey, TaskStatus, with_policies
from lengen_hpc.errors import InputError, warn
from lengen_hpc.formatting import MAX_NAMED, count, first_few, listed, printable, rounded, task_list
from lengen_hpc.snapshot.assembly import submitted_tree
from lengen_hpc.snapshot.diffs import first_lines
from lengen_hpc.snapshot.edits import changed_files
from lengen_hpc.snapshot.frozen import Layout
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.sources import store_sources
from lengen_hpc.snapshot.stale import Staleness
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store.allocation import Allocation
from lengen_hpc.store.folder import LAYOUT
from lengen_hpc.store.provenance import Change, Choice, record_choice
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import read_attempts
from lengen_hpc.sweep.own_code import is_import_path, load_own

Changes = dict[int, list[Change]]
"""The changes that make each stale task stale, by task number."""


@dataclass(frozen=True)
class Decision:
    """What a command is going to do about tasks whose code or data has changed since they ran."""

    choices: Sequence[Choice] = ()
    redone: Mapping[int, Task] = field(default_factory=dict)
    """The tasks that start again from the beginning, by number."""
    project: Tree | None = None
    """The user's project as it is now, from which the kept files are stored."""
    retested: Sequence[Task] = ()
    """The tasks that are redone only because their study cannot score again without training."""


def with_stale(current: Survey) -> Survey:
    """Return the survey with each stale task marked by the files that have changed.

    The returned survey also has notes on anything that could not be checked for changes.
    """
    staleness = Staleness(current.sweep)
    marked = _marked(current, _changes(staleness, current.statuses))
    staleness.remember()
    return replace(marked, unchecked_notes=staleness.unchecked_notes())


def decide(
    options: SubmitOptions, full_survey: Survey, tasks: Sequence[Task]
) -> tuple[Survey, Decision]:
    """Decide what `--redo`, `--keep` and `--assume` do to the stale tasks among `tasks`.

    Return the sweep's status as it will be afterwards, and the decision. Raise InputError if
    tasks are stale and no flag says what to do. This writes nothing.
    """
    sweep, layout = full_survey.sweep, options.snapshot and options.snapshot.layout
    staleness = Staleness(sweep, Path.cwd(), layout.modules if layout else {})
    in_spec = [status for status in full_survey.statuses if status.task.in_spec]
    changes = _changes(staleness, in_spec if full_survey.journal.entries else [])
    if not (changes or options.on_stale == "keep"):
        return full_survey, Decision()

    selected, choices, redone = full_survey.subset(tasks).statuses, [], {}
    if options.assume and options.on_stale != "redo":
        # `--assume` explains the edit that added the parameter, so that edit is kept.
        files = {staleness.tree.name(path) for path in _files_with_new_parameters(sweep, options)}
        explained, changes = _split_by_file(changes, files)
        choices += _choice("keep", explained, in_spec)
    stale = [status for status in selected if changes.get(status.task.number)]
    if stale and options.on_stale == "refuse":
        raise InputError(_refusal(sweep, staleness, selected, changes))

    settled = {status.task.number: changes.pop(status.task.number) for status in stale}
    if options.on_stale == "keep":
        for number, differences in _between_versions(staleness, selected).items():
            settled[number] = [*settled.get(number, ()), *differences]
        choices += _choice("keep", settled, selected)
    elif stale:
        choices += _choice("redo", settled, stale)
        edits = [change for change in choices[-1].changes if change.kind != "earlier stage"]
        waiting = _queued_with_old_files(sweep, selected, edits)
        redone = {status.task.number: status.task for status in (*stale, *waiting)}
    if still_stale := [status.task for status in in_spec if changes.get(status.task.number)]:
        warn(
            f"These tasks stay stale, since --where does not select them: {task_list(still_stale)}"
        )
    decision = Decision(choices, redone, staleness.tree)
    return _as_new(_marked(full_survey, changes), decision), decision


def with_retests(
    full_survey: Survey, decision: Decision, tasks: Sequence[Task]
) -> tuple[Survey, Decision]:
    """Mark tasks to be run again from the start if their evaluation settings have changed.

    This applies only to a study that cannot score a task without training it again. Return the
    updated survey and decision.
    """
    if full_survey.sweep.study.can_score_again:
        return full_survey, decision
    retested = [
        status.task for status in full_survey.subset(tasks).statuses if status.action == "score"
    ]
    redone = {**decision.redone, **{task.number: task for task in retested}}
    decision = replace(decision, redone=redone, retested=retested)
    if retested:
        full_survey = _as_new(full_survey, decision)
    return full_survey, decision


def _as_new(full_survey: Survey, decision: Decision) -> Survey:
    """Return the survey with each task that is going to be redone shown as new."""
    statuses = [
        TaskStatus(status.task, "new") if status.task.number in decision.redone else status
        for status in full_survey.statuses
    ]
    return with_policies(replace(full_survey, statuses=statuses), decision.choices)


def carry_out(decision: Decision, sweep: Sweep) -> None:
    """Record the `--keep` or `--redo`, and set aside the folders of the tasks that start again.

    The caller must first stop the jobs of the tasks that start again.
    """
    for choice in decision.choices:
        if choice.action == "keep" and decision.project:
            # Store the kept version, since later edits are compared with it too.
            kept = {change.name: change.new for change in choice.changes}
            store_sources(sweep.folder, decision.project, kept)
        record_choice(sweep.folder, choice)
    if started := [task for task in decision.redone.values() if sweep.path_of(task).exists()]:
        set_aside(sweep, started)


def code_begun_with(sweep: Sweep, statuses: Sequence[TaskStatus], newest: str) -> dict[int, str]:
    """Return the code versions that automatic retries must keep using, by task number.

    A task is listed if the code version `newest` would make it stale. The task's retry then runs
    the version that the task was last submitted with.
    """
    code_of = {
        status.task.number: status.slot.submission.code for status in statuses if status.slot
    }
    older = [status for status in statuses if code_of.get(status.task.number, newest) != newest]
    if not older:
        return {}
    snapshot = sweep.folder.code(newest)
    staleness = Staleness(sweep)
    if layout := Layout.read(snapshot / LAYOUT):
        staleness.tree = submitted_tree(sweep.folder, snapshot, layout)
    elif sweep.spec.names_own_code:
        return {}
    else:
        staleness.tree = Tree.empty(staleness.workdir, snapshot / PACKAGE.name)
    return {number: code_of[number] for number in _changes(staleness, older)}


def _changes(staleness: Staleness, statuses: Iterable[TaskStatus]) -> Changes:
    started = (status for status in statuses if status.slot or status.result)
    return {
        status.task.number: changes
        for status in started
        if (changes := staleness.changes(status.task, status.result))
    }


def _split_by_file(changes: Changes, files: set[str]) -> tuple[Changes, Changes]:
    """Split each task's changes in two: the changes to `files`, and all other changes."""
    inside: Changes = {}
    outside: Changes = {}
    for number, of_task in changes.items():
        inside[number] = [change for change in of_task if change.name in files]
        outside[number] = [change for change in of_task if change.name not in files]
    return inside, outside


def _between_versions(staleness: Staleness, statuses: Sequence[TaskStatus]) -> Changes:
    """Return the differences between the code versions that the finished tasks ran with.

    The result maps a task's number to all these differences. It lists only the tasks that ran with
    an earlier version.
    """
    runs = [(status.task, status.result) for status in statuses if status.result]
    versions, differences = staleness.differences(runs)
    distinct = list(dict.fromkeys(differences))
    with_versions = zip(runs, versions, strict=True)
    return {task.number: distinct for (task, _), version in with_versions if version}


def _marked(current: Survey, changes: Changes) -> Survey:
    """Return the survey with the names of the changed files in each stale task's status."""
    if not changes:
        return current
    # Many tasks share one list of changes, so each list is converted only once.
    distinct = {id(of_task): of_task for of_task in changes.values()}
    files = {key: changed_files(of_task) for key, of_task in distinct.items()}
    statuses = []
    for status in current.statuses:
        of_task = changes.get(status.task.number)
        statuses.append(replace(status, stale=files[id(of_task)]) if of_task else status)
    return replace(current, statuses=statuses)


def _choice(
    action: Literal["keep", "redo"], changes: Changes, covered: Iterable[TaskStatus]
) -> list[Choice]:
    """Return `[choice]`, the record of a `--keep` or `--redo`, or `[]` if nothing has changed."""
    distinct = list(dict.fromkeys(change for of_task in changes.values() for change in of_task))
    choice = Choice(
        action=action,
        stale=[number for number in changes if changes[number]],
        tasks=[status.task.number for status in covered],
        changes=distinct,
        files=changed_files(distinct),
    )
    return [choice] if distinct else []


def _files_with_new_parameters(sweep: Sweep, options: SubmitOptions) -> set[Path]:
    """Return the user's source files that define the parameters which `--assume` names."""
    paths = set()
    for argument in options.assume:
        # In `model.width=8`, the parameter belongs to the component that `model` names.
        field_name = argument.partition("=")[0].strip().partition(".")[0]
        values = {getattr(task.params, field_name, None) for task in sweep.tasks if task.assumed}
        components = list(filter(is_import_path, values))
        for import_path in components or [sweep.spec.study]:
            if is_import_path(import_path):
                paths |= _source_files(str(import_path))
    return paths


def _source_files(import_path: str) -> set[Path]:
    """Return the file of the module in `module:name`, and the file that defines the object."""
    target = load_own("study", import_path, inspect.unwrap)
    defining = inspect.getmodule(target) or inspect.getmodule(type(target))
    named = importlib.import_module(import_path.partition(":")[0])
    modules = (defining, named)
    return {Path(module.__file__).absolute() for module in modules if module and module.__file__}


def _queued_with_old_files(
    sweep: Sweep, statuses: Sequence[TaskStatus], changes: Sequence[Change]
) -> list[TaskStatus]:
    """Return the queued tasks that would run code from before `changes`, and so end up stale."""
    queued = [
        (status, status.slot.submission.code)
        for status in statuses
        if status.slot and status.is_alive
    ]

    def is_old(version: str) -> bool:
        layout = Layout.read(sweep.folder.code(version) / LAYOUT)
        if not layout:
            return bool(changes)
        frozen = (change for change in changes if change.name in layout.entries)
        return any(layout.entries[change.name].fingerprint != change.new for change in frozen)

    old = {version for _, version in queued}
    if not any(change.kind in ("spelling", "effect", "package file") for change in changes):
        old = set(filter(is_old, old))
    return [status for status, version in queued if version in old and not status.attempt]


def _refusal(
    sweep: Sweep, staleness: Staleness, selected: Sequence[TaskStatus], changes: Changes
) -> str:
    """Return the error message that lists what has changed, and offers `--redo` and `--keep`."""
    stale = [status for status in selected if changes.get(status.task.number)]
    distinct = sorted(
        {change for status in stale for change in changes[status.task.number]},
        key=lambda change: (change.name, change.old, change.new),
    )
    files = changed_files(distinct)
    explanations = {
        "spelling": "  {}: the program got {}, and would now get {}",
        "effect": "  {}: the value in your subclass was {}, and would now take effect as {}",
    }
    values = [
        printable(explanations[change.kind].format(change.subject, change.old, change.new))
        for change in distinct
        if change.kind in explanations
    ]
    latest = list({change.name: change for change in distinct}.values())[:MAX_NAMED]
    edits = [
        line for change in latest for line in first_lines(sweep.folder, staleness.tree, change)
    ]
    names = listed(files) if len(files) <= MAX_NAMED else first_few(files)
    verb = "have" if len(files) > 1 else "has"
    lines = [
        f"{names} {verb} changed since {count(len(stale), 'task')} ran ({_hours(sweep, stale)}).",
        *edits,
        *values[:MAX_NAMED],
        "  --redo   runs them again, and sets their results aside",
        "  --keep   keeps them: the change affects no result",
    ]
    by_task = _between_versions(staleness, selected)
    differences = {change for of_task in by_task.values() for change in of_task}
    if others := [name for name in changed_files(differences) if name not in files]:
        lines.append(f"           --keep also pools runs that differ in {first_few(others)}.")
    return "\n".join(lines)


def _hours(sweep: Sweep, statuses: Sequence[TaskStatus]) -> str:
    """Describe the time that the tasks have used, as in `12 GPU-hours` or `3.5 core-hours`."""
    hours = {"GPU": 0.0, "core": 0.0}
    one_core = Allocation(unit="core", amount=1)
    for status in statuses:
        for run in [status.result] if status.result else read_attempts(sweep.path_of(status.task)):
            allocation = run.allocation or one_core
            hours[allocation.unit] += allocation.hours(run.seconds)
    unit = "GPU" if hours["GPU"] else "core"
    return f"{rounded(hours[unit]) if hours[unit] >= 0.1 else 'under 0.1'} {unit}-hours"
