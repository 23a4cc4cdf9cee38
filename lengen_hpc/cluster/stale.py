"""What `submit` and `resume` do about stale tasks: refuse, run them again, or keep them."""

import importlib
import inspect
import re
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
from lengen_hpc.snapshot.edits import EARLIER_STAGE, EFFECT, SPELLING, changed_files
from lengen_hpc.snapshot.frozen import Layout
from lengen_hpc.snapshot.names import OWN_SOURCE
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.sources import store_sources
from lengen_hpc.snapshot.stale import Staleness
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store.folder import LAYOUT
from lengen_hpc.store.provenance import Change, Choice, record_choice
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import read_attempts
from lengen_hpc.sweep.own_code import is_import_path, load_own

Changes = dict[int, list[Change]]
"""What makes each stale task stale, by its number."""


@dataclass(frozen=True)
class Decision:
    """What a command is going to do about the edits since tasks ran."""

    choices: Sequence[Choice] = ()
    redone: Mapping[int, Task] = field(default_factory=dict)
    """The tasks that start again, by number."""
    project: Tree | None = None
    retested: Sequence[Task] = ()
    """Those of them that start again since their study cannot score without training."""


def with_stale(found: Survey) -> Survey:
    """Return the survey with each task's `stale` filled in."""
    staleness = Staleness(found.sweep)
    marked = _marked(found, _changes(staleness, found.statuses))
    staleness.remember()
    return replace(marked, doubts=staleness.doubts())


def decide(options: SubmitOptions, whole: Survey, tasks: Sequence[Task]) -> tuple[Survey, Decision]:
    """Apply `--redo`, `--keep` and `--assume` to the stale ones of `tasks`, or raise InputError.

    Return the survey as it is once that is done. This writes nothing.
    """
    sweep, layout = whole.sweep, options.snapshot and options.snapshot.layout
    staleness = Staleness(sweep, Path.cwd(), layout.modules if layout else {})
    everyone = [each for each in whole.statuses if each.task.in_spec]
    changes = _changes(staleness, everyone if whole.journal.entries else [])
    if not (changes or options.on_stale == "keep"):
        return whole, Decision()
    selected, choices, redone = whole.subset(tasks).statuses, [], {}
    if options.assume and options.on_stale != "redo":
        files = {staleness.tree.name(path) for path in _files_with_new_parameters(sweep, options)}
        assumed = {n: [it for it in each if it.name in files] for n, each in changes.items()}
        choices += _choice("keep", assumed, everyone)
        changes = {n: [it for it in each if it.name not in files] for n, each in changes.items()}
    stale = [each for each in selected if changes.get(each.task.number)]
    if stale and options.on_stale == "refuse":
        raise InputError(_refusal(sweep, staleness, selected, changes))
    settled = {each.task.number: changes.pop(each.task.number) for each in stale}
    if options.on_stale == "keep":
        for number, unlike in _between_versions(staleness, selected).items():
            settled[number] = [*settled.get(number, ()), *unlike]
        choices += _choice("keep", settled, selected)
    elif stale:
        choices += _choice("redo", settled, stale)
        edits = [change for change in choices[-1].changes if change.name != EARLIER_STAGE]
        waiting = _queued_with_old_files(sweep, selected, edits)
        redone = {each.task.number: each.task for each in (*stale, *waiting)}
    if left := [each.task for each in everyone if changes.get(each.task.number)]:
        warn(f"Outside --where, and still stale: {task_list(left)}")
    decision = Decision(choices, redone, staleness.tree)
    return _as_new(_marked(whole, changes), decision), decision


def with_retests(
    whole: Survey, decision: Decision, tasks: Sequence[Task]
) -> tuple[Survey, Decision]:
    """Also start again the tasks that only a new run can score with their new test settings."""
    if whole.sweep.study.can_score_again:
        return whole, decision
    retested = [status.task for status in whole.subset(tasks).statuses if status.action == "score"]
    redone = {**decision.redone, **{task.number: task for task in retested}}
    decision = replace(decision, redone=redone, retested=retested)
    return _as_new(whole, decision) if retested else whole, decision


def _as_new(whole: Survey, decision: Decision) -> Survey:
    statuses = [
        TaskStatus(status.task, "new") if status.task.number in decision.redone else status
        for status in whole.statuses
    ]
    return with_policies(replace(whole, statuses=statuses), decision.choices)


def carry_out(decision: Decision, sweep: Sweep) -> None:
    """Record the choices, and set aside what is redone. Its jobs must have been stopped."""
    for choice in decision.choices:
        if choice.action == "keep" and decision.project:
            # Later edits are compared with the kept version too.
            kept = {change.name: change.new for change in choice.changes}
            store_sources(sweep.folder, decision.project, kept)
        record_choice(sweep.folder, choice)
    if started := [task for task in decision.redone.values() if sweep.path_of(task).exists()]:
        set_aside(sweep, started)


def code_begun_with(sweep: Sweep, statuses: Sequence[TaskStatus], newest: str) -> dict[int, str]:
    """Return the snapshot of each of these tasks that would be stale under the newest one."""
    older = [each for each in statuses if each.slot and each.slot.submission.code != newest]
    snapshot = sweep.folder.code(newest)
    if not older:
        return {}
    staleness = Staleness(sweep)
    if layout := Layout.read(snapshot / LAYOUT):
        staleness.tree = submitted_tree(sweep.folder, snapshot, layout)
    elif sweep.spec.names_own_code:
        return {}
    else:
        staleness.tree = Tree.empty(staleness.workdir, snapshot / PACKAGE.name)
    stale = _changes(staleness, older)
    return {
        s.task.number: s.slot.submission.code for s in older if s.slot and s.task.number in stale
    }


def _changes(staleness: Staleness, statuses: Iterable[TaskStatus]) -> Changes:
    started = (each for each in statuses if each.slot or each.result)
    found = ((each.task.number, staleness.changes(each.task, each.result)) for each in started)
    return {number: changes for number, changes in found if changes}


def _between_versions(staleness: Staleness, statuses: Sequence[TaskStatus]) -> Changes:
    """Return what sets the finished tasks of each earlier version apart from the later ones."""
    runs = [(each.task, each.result) for each in statuses if each.result]
    numbers, differences = staleness.differences(runs)
    distinct = list(dict.fromkeys(differences))
    return {task.number: distinct for (task, _), n in zip(runs, numbers, strict=True) if n}


def _marked(found: Survey, changes: Changes) -> Survey:
    if not changes:
        return found
    distinct = {id(each): each for each in changes.values()}
    files = {key: changed_files(each) for key, each in distinct.items()}
    statuses = [
        replace(each, stale=files[id(own)]) if (own := changes.get(each.task.number)) else each
        for each in found.statuses
    ]
    return replace(found, statuses=statuses)


def _choice(
    action: Literal["keep", "redo"], changes: Changes, covered: Iterable[TaskStatus]
) -> list[Choice]:
    """Return the record of a choice, unless it settles nothing."""
    distinct = list(dict.fromkeys(change for each in changes.values() for change in each))
    choice = Choice(
        action=action,
        stale=[number for number in changes if changes[number]],
        tasks=[each.task.number for each in covered],
        changes=distinct,
        files=changed_files(distinct),
    )
    return [choice] if distinct else []


def _files_with_new_parameters(sweep: Sweep, options: SubmitOptions) -> set[Path]:
    """Return the file of the study, or of the component, that each `--assume` is about."""
    paths = set()
    for field_name in (text.partition("=")[0].strip().partition(".")[0] for text in options.assume):
        named = {getattr(task.params, field_name, None) for task in sweep.tasks if task.assumed}
        for name in list(filter(is_import_path, named)) or [sweep.spec.study]:
            if is_import_path(name):
                target = load_own("study", str(name), inspect.unwrap)
                module = inspect.getmodule(target) or inspect.getmodule(type(target))
                own = importlib.import_module(str(name).partition(":")[0])
                paths |= {
                    Path(it.__file__).absolute() for it in (module, own) if it and it.__file__
                }
    return paths


def _queued_with_old_files(
    sweep: Sweep, statuses: Sequence[TaskStatus], changes: Sequence[Change]
) -> list[TaskStatus]:
    """Return the waiting tasks whose snapshot lacks these edits, and that would end up stale."""
    queued = [(each, each.slot.submission.code) for each in statuses if each.slot and each.is_alive]

    def is_old(version: str) -> bool:
        layout = Layout.read(sweep.folder.code(version) / LAYOUT)
        frozen = [it for it in changes if not layout or it.name in layout.entries]
        return any(not layout or layout.entries[it.name].fingerprint != it.new for it in frozen)

    old = {version for _, version in queued}
    if not any(each.name.startswith((SPELLING, EFFECT, OWN_SOURCE)) for each in changes):
        old = set(filter(is_old, old))
    return [each for each, version in queued if version in old and not each.attempt]


def _refusal(
    sweep: Sweep, staleness: Staleness, selected: Sequence[TaskStatus], changes: Changes
) -> str:
    stale = [each for each in selected if changes.get(each.task.number)]
    distinct = sorted({change for each in stale for change in changes[each.task.number]})
    files = changed_files(distinct)
    explanations = {
        SPELLING: "  {}: the program got {}, and would now get {}",
        EFFECT: "  {}: your subclass's field was {}, and would now set ours to {}",
    }
    values = [
        printable(line.format(name.removeprefix(prefix), old, new))
        for name, old, new in distinct
        for prefix, line in explanations.items()
        if name.startswith(prefix)
    ]
    latest = list({change.name: change for change in distinct}.values())[:MAX_NAMED]
    edits = [
        line for change in latest for line in first_lines(sweep.folder, staleness.tree, change)
    ]
    unlike = (
        change for found in _between_versions(staleness, selected).values() for change in found
    )
    others = [name for name in changed_files(set(unlike)) if name not in files]
    joins = (
        f"\n           It also joins the runs that differ in {first_few(others)}." if others else ""
    )
    names = listed(files) if len(files) <= MAX_NAMED else first_few(files)
    return (
        f"{names} {'have' if files[1:] else 'has'} changed since {count(len(stale), 'task')} ran "
        f"({_hours(sweep, stale)}).\n"
        + "".join(f"{line}\n" for line in (*edits, *values[:MAX_NAMED]))
        + "  --redo   runs them again, and sets their results aside\n"
        f"  --keep   keeps them: the change affects no result{joins}"
    )


def _hours(sweep: Sweep, statuses: Sequence[TaskStatus]) -> str:
    """Say what these tasks have cost, in hours of the GPUs that they had, or else of cores."""
    hours = {"GPU": 0.0, "core": 0.0}
    for status in statuses:
        for run in [status.result] if status.result else read_attempts(sweep.path_of(status.task)):
            given = re.search(r"(\d+) (GPU|core)s?(?: for (\d+) tasks)?$", run.hardware or "")
            number, unit, sharing = given.groups("1") if given else ("1", "core", "1")
            hours[unit] += run.seconds / 3600 * int(number) / int(sharing)
    unit = "GPU" if hours["GPU"] else "core"
    return f"{rounded(hours[unit]) if hours[unit] >= 0.1 else 'under 0.1'} {unit}-hours"
