"""Which of a sweep's tasks are stale, and which of its results come from the same code and data.

A task is stale if something that it depended on has changed since it ran.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import cast

from lengen_hpc.formatting import count, first_few, format_value, printable
from lengen_hpc.snapshot.dependency_lists import DependencyLists
from lengen_hpc.snapshot.edits import Edits, TaskDependencies, changed_files
from lengen_hpc.snapshot.saved_work import awaits_fix
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.snapshot.versions import Versions, group_by_fingerprints, split_by_staleness
from lengen_hpc.store.checks import LastCheck, PulledVersions
from lengen_hpc.store.dependency_names import absolute, decode_name
from lengen_hpc.store.manifest import Parent
from lengen_hpc.store.provenance import Change, Choice, Dependencies
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import (
    Attempt,
    Result,
    attempts_since_exception,
    first_useful_attempt,
    read_attempts,
    read_result,
)
from lengen_hpc.store.upgrade.parameters import once_ignored
from lengen_hpc.sweep.command import CommandParams, changed_spellings
from lengen_hpc.sweep.loader import runs_own_code

FinishedRuns = Sequence[tuple[Task, Result]]


class Staleness:
    """Finds what has changed in the user's project since a sweep's tasks ran.

    Each file is read at most once. If the project is not available, as for a sweep that was pulled
    from a cluster, the answers come from the last check that was stored.
    """

    def __init__(
        self,
        sweep: Sweep,
        workdir: Path | None = None,
        modules: Mapping[str, list[str]] = {},
        choices: Sequence[Choice] = (),
    ) -> None:
        """Prepare to compare tasks with the project in `workdir` (default: the sweep's workdir).

        `modules` gives the current location of each module that the spec names. `choices` holds
        further `--keep` choices, beyond those that the sweep has recorded.
        """
        self._sweep, self._modules = sweep, modules
        self.workdir = workdir or absolute(sweep.workdir or ".", sweep.folder.root)
        self._is_pulled = workdir is None and not sweep.folder.journal.exists()
        self._has_own_code = sweep.spec.names_own_code
        self._is_project_gone = self._has_own_code and not self.workdir.is_dir()
        self._lists = DependencyLists(sweep.folder, self.workdir, sweep.spec.study)
        self._edits = Edits(sweep.folder, self._lists, choices)
        self._compared_lists: dict[tuple[int, int], tuple[Dependencies, list[Change]]] = {}
        """By a list's `id` and a group of kept edits. Holding the list keeps its `id` unique."""
        self._checked_runs: dict[int, tuple[str, list[Change]]] = {}
        """The ID of each checked run and the changes of its files, by task number."""
        self._checked_tasks: dict[int, tuple[Result | None, list[Change]]] = {}

    @cached_property
    def tree(self) -> Tree:
        """The listing of the project that tasks are compared with. A caller may replace it."""
        if not self._has_own_code:
            return Tree.empty(self.workdir)
        tree = Tree.present(self._sweep.folder, self.workdir, self._sweep.spec)
        tree.modules = self._modules
        return tree

    def changes(self, task: Task, result: Result | None) -> list[Change]:
        """Return the changes that make a task stale, including those of its earlier stages.

        Tasks that are stale for the same files get the same list object.
        """
        changes = self.own_changes(task, result)
        if task.parent and (inherited := self._inherited_changes(task, result)):
            changes = list(dict.fromkeys([*changes, *inherited]))
        self._checked_tasks[task.number] = result, changes
        return changes

    def own_changes(self, task: Task, result: Result | None) -> list[Change]:
        """Return the changes to a task's code, data and parameters, ignoring its earlier stages."""
        changes = self._file_changes(task, result)
        if result and result.code:
            self._checked_runs[task.number] = result.run_id, changes
        if parameter_changes := self._parameter_changes(task, result):
            changes = [*changes, *parameter_changes]
        if changes and not result and awaits_fix(self._sweep.path_of(task)):
            return []
        return changes

    def unchecked_notes(self) -> list[str]:
        """Return sentences that tell the user which inputs could not be checked for changes."""
        if self._is_pulled or not self._checked_tasks:
            return []
        if self._is_project_gone:
            return [
                f"The project is no longer at {printable(str(self.workdir))}, so it cannot be "
                "checked for changes."
            ]
        if self._compared_lists and self.tree.unchecked:
            names = sorted(map(printable, self.tree.unchecked))
            return [
                f"{count(len(names), 'input')} outside the project cannot be checked for changes, "
                f"because files are missing there: {first_few(names)}."
            ]
        return []

    def remember(self) -> None:
        """Store which of the checked runs are stale, for use where the project is not available."""
        if not (self._is_pulled or self._is_project_gone):
            self.last_check.update(self._sweep.folder, self._checked_runs)

    def versions(self, runs: FinishedRuns) -> tuple[list[int], list[str]]:
        """Group finished runs into versions, by the code and data that they used.

        Return a version number for each run (0 is the newest), and the names of the files that
        differ between versions.
        """
        pulled = PulledVersions.of(self._sweep.folder) if self._is_pulled else None
        if pulled and all(task.number in pulled.numbers for task, _ in runs):
            numbers = [pulled.numbers[task.number] for task, _ in runs]
            return (numbers, pulled.differing) if len(set(numbers)) > 1 else ([0] * len(runs), [])
        numbers, differences = self.differences(runs)
        return numbers, changed_files(differences) if any(numbers) else []

    def recorded_versions(self, runs: FinishedRuns) -> PulledVersions:
        """Return the runs' versions, for a copy of the sweep that lacks the project."""
        numbers, differing = self.versions(runs)
        by_task = {task.number: number for (task, _), number in zip(runs, numbers, strict=True)}
        return PulledVersions(numbers=by_task, differing=differing)

    def differences(self, runs: FinishedRuns) -> Versions:
        """Group finished runs by the code and data that they used, and list the differences."""
        lists = [
            TaskDependencies(task.number, self.dependencies(task, result)) for task, result in runs
        ]
        submissions = [result.submission for _, result in runs]
        newest_first = sorted(range(len(runs)), key=lambda index: -submissions[index])
        versions = group_by_fingerprints(self._edits, lists, newest_first)
        versions = split_by_staleness(
            versions,
            lists,
            self.workdir,
            lambda index: self._file_changes(*runs[index]),
            submissions,
        )
        changes_by_run = [self._parameter_changes(task, result) for task, result in runs]
        all_changes = (change for changes in changes_by_run for change in changes)
        versions = versions.split(list(map(bool, changes_by_run)), all_changes)
        return self._split_by_ancestors(versions, runs) if self._sweep.stage_columns else versions

    def dependencies(self, task: Task, result: Result | None) -> Dependencies:
        """Return the fingerprint of everything that a task's work so far depends on."""
        has_list = result is not None and result.dependencies is not None
        has_project = self._has_own_code and (
            has_list or runs_own_code(self._sweep.spec.study, vars(task.params))
        )
        return self._lists.with_package_files(task.folder, result, has_project=has_project)

    def _split_by_ancestors(self, versions: Versions, runs: FinishedRuns) -> Versions:
        """Give stages different versions if their earlier stages used different code or data."""
        index_of_task = {task.number: index for index, (task, _) in enumerate(runs)}
        # By task number: the distinct versions from the first stage down to the task itself.
        lineages: dict[int, tuple[int, ...]] = {}
        rerun_parents: list[Change] = []
        for number, index in sorted(index_of_task.items()):
            (task, result), version = runs[index], versions.numbers[index]
            lineages[number] = (version,)
            if task.parent and task.parent.number in lineages and result.parent_run:
                _, parent_result = runs[index_of_task[task.parent.number]]
                change = Change("earlier stage", "", result.parent_run, parent_result.run_id)
                if change.old != change.new and self._edits.unkept(number, [change]):
                    rerun_parents.append(change)
                    # The replaced run's version is unknown, so the stage's submission stands in.
                    lineages[number] = (-result.submission - 1, version)
                else:
                    lineages[number] = tuple(
                        dict.fromkeys([*lineages[task.parent.number], version])
                    )
        return versions.split([lineages[task.number][:-1] for task, _ in runs], rerun_parents)

    def _inherited_changes(self, task: Task, result: Result | None) -> list[Change]:
        """Return the changes that make a stage stale because its parent is stale or was rerun."""
        built_on = self._parent_run(task, result)
        if built_on is None:
            return []
        # A loop from the first stage on, since recursion would go too deep in a long chain.
        unchecked = takewhile(
            lambda stage: stage.number not in self._checked_tasks, self._sweep.earlier_stages(task)
        )
        for stage in reversed(list(unchecked)):
            self.changes(stage, read_result(self._sweep.folder.path, stage.folder))
        parent_result, changes = self._checked_tasks[cast(Parent, task.parent).number]
        current_run = parent_result.run_id if parent_result else "no result"
        if built_on != current_run:
            changes = [*changes, Change("earlier stage", "", built_on, current_run)]
        return self._edits.unkept(task.number, changes) if changes else []

    def _parent_run(self, task: Task, result: Result | None) -> str | None:
        """Return the ID of the parent's run that a stage has built on.

        Return None if the stage has done no work yet.
        """
        if result:
            return result.parent_run
        attempts = read_attempts(self._sweep.path_of(task))
        return first_useful_attempt(attempts).parent_run if _has_work(attempts) else None

    @cached_property
    def last_check(self) -> LastCheck:
        return LastCheck.of(self._sweep.folder)

    def _file_changes(self, task: Task, result: Result | None) -> list[Change]:
        if self._is_pulled or self._is_project_gone:
            stored = self.last_check.changes_of(task.number, result.run_id) if result else []
            return self._edits.unkept(task.number, stored) if stored else []
        dependencies = self.dependencies(task, result)
        if not dependencies:
            return []
        key = id(dependencies), self._edits.kept_group(task.number)
        if key not in self._compared_lists:
            changes = self._edits.changes(task.number, dependencies, self.tree)
            self._compared_lists[key] = dependencies, changes
        return self._compared_lists[key][1]

    def _parameter_changes(self, task: Task, result: Result | None) -> list[Change]:
        """Return a change for each parameter whose value is the same but now acts differently."""
        changes = [*self._respellings(task, result), *self._new_effects(task)]
        return self._edits.unkept(task.number, changes) if changes else []

    def _respellings(self, task: Task, result: Result | None) -> list[Change]:
        """Return a change for each value that the command line now spells differently.

        For example, the task's program received `1`, and would now receive `1.0`.
        """
        if not self._sweep.study.runs_program:
            return []
        if result and result.code:
            spelling = result.spelling
        elif attempts := attempts_since_exception(read_attempts(self._sweep.path_of(task))):
            spelling = attempts[0].spelling
        else:
            return []
        literals = changed_spellings(cast(CommandParams, task.params), spelling)
        return [Change("spelling", name, old, new) for name, (old, new) in literals.items()]

    def _new_effects(self, task: Task) -> list[Change]:
        """Return a change for each parameter that had no effect when the task ran, but has now.

        This happens when a field of the user's subclass shares its name with a parameter of ours.
        """
        values = once_ignored(task.params, self._sweep.folder.path, task.folder)
        return [
            Change("effect", name, "ignored", format_value(value)) for name, value in values.items()
        ]


def environment_of(sweep: Sweep, task: Task, result: Result | None) -> dict[str, dict[str, str]]:
    """Return the library versions and the hashed environment variables that a task has used."""
    libraries, variables = {}, {}
    for name, fingerprint in sorted(Staleness(sweep).dependencies(task, result).items()):
        kind, subject = decode_name(name)
        if kind == "library":
            libraries[subject] = fingerprint
        elif kind == "variable":
            variables[subject] = fingerprint
    return {"libraries": libraries, "variables": variables}


def _has_work(attempts: Sequence[Attempt]) -> bool:
    """Return whether an unfinished task has saved anything, or may still be running."""
    may_be_running = bool(attempts) and not attempts[-1].ending
    return may_be_running or any(attempt.was_useful for attempt in attempts)
