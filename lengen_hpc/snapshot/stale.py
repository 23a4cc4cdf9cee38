"""Which of a sweep's tasks are stale, and which of its results come from the same code."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import cast

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.formatting import format_value
from lengen_hpc.snapshot.edits import (
    EARLIER_STAGE,
    EFFECT,
    SPELLING,
    Edits,
    awaits_fix,
    changed_files,
)
from lengen_hpc.snapshot.tree import Tree, absolute
from lengen_hpc.store.manifest import Parent
from lengen_hpc.store.provenance import Change, Dependencies
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import (
    Attempt,
    Result,
    first_that_counts,
    read_attempts,
    read_result,
    since_last_fix,
)
from lengen_hpc.sweep.command import CommandParams, respelled
from lengen_hpc.sweep.loader import runs_own_code
from lengen_hpc.sweep.overriding import IGNORING_VERSION, once_ignored


class Staleness:
    """Compares tasks with the project as it is now, of which it reads each file once at most."""

    def __init__(
        self, sweep: Sweep, workdir: Path | None = None, modules: Mapping[str, list[str]] = {}
    ) -> None:
        """`workdir` replaces the sweep's own, and `modules` says where the spec's are now."""
        self._sweep, self._modules = sweep, modules
        self.workdir = workdir or absolute(sweep.workdir or ".", sweep.folder.root)
        # A pulled copy has no project of its own to compare with.
        is_here = workdir is not None or sweep.folder.journal.exists()
        self._is_possible = sweep.spec.names_own_code
        self._has_project = self._is_possible and is_here and self.workdir.is_dir()
        self._edits = Edits(sweep.folder, self.workdir, sweep.spec.study)
        self._known: dict[tuple[int, int], tuple[Dependencies, list[Change]]] = {}
        self._judged: dict[int, tuple[Result | None, list[Change]]] = {}

    @cached_property
    def tree(self) -> Tree:
        tree = Tree.present(self._sweep.folder, self.workdir, self._sweep.spec.shared)
        tree.modules = self._modules
        return tree

    def changes(self, task: Task, result: Result | None) -> list[Change]:
        """Return what makes a task stale. Tasks that are stale alike get the same list."""
        changes = self.own_changes(task, result)
        if task.parent and (inherited := self._inherited_changes(task, result)):
            changes = list(dict.fromkeys([*changes, *inherited]))
        self._judged[task.number] = result, changes
        return changes

    def own_changes(self, task: Task, result: Result | None) -> list[Change]:
        """Return the changes to a task's own code, data and values."""
        changes = self._file_changes(task, result)
        if of_values := self._value_changes(task, result):
            changes = [*changes, *of_values]
        if changes and not result and awaits_fix(read_attempts(self._sweep.path_of(task))):
            return []
        return changes

    def versions(self, runs: Sequence[tuple[Task, Result]]) -> tuple[list[int], list[str]]:
        """Number the versions of the code and data that these runs have, from 0 for the newest.

        Return each run's number, and the files in which the versions differ.
        """
        numbers, differences = self._versions_of_files(runs)
        of_values = [self._value_changes(*run) for run in runs]
        if any(of_values) and not all(of_values):
            pairs = list(zip(map(bool, of_values), numbers, strict=True))
            numbers = list(map(sorted(set(pairs)).index, pairs))
            differences += [change for each in of_values for change in each]
        return numbers, changed_files(differences)

    def _inherited_changes(self, task: Task, result: Result | None) -> list[Change]:
        """A stage is stale if the task before it is, or has been run again."""
        attempts = [] if result else read_attempts(self._sweep.path_of(task))
        if result:
            built_on = result.parent_run
        else:
            built_on = first_that_counts(attempts).parent_run if _has_work(attempts) else None
        if built_on is None:
            return []
        # From the first stage on, since a long chain would take recursion too deep.
        unjudged = takewhile(
            lambda it: it.number not in self._judged, self._sweep.earlier_stages(task)
        )
        for earlier in reversed(list(unjudged)):
            self.changes(earlier, self._result_of(earlier))
        parent, changes = self._judged[cast(Parent, task.parent).number]
        if built_on != (now := parent.run_id if parent else "no result"):
            changes = [*changes, Change(EARLIER_STAGE, built_on, now)]
        return self._edits.unkept(task.number, changes) if changes else []

    def _result_of(self, task: Task) -> Result | None:
        with suppress(DamagedFileError):
            return read_result(self._sweep.folder.path, task.folder)
        return None

    def _file_changes(self, task: Task, result: Result | None) -> list[Change]:
        if not self._has_project or not (old := self._dependencies(task, result)):
            return []
        key = id(old), self._edits.kept_for(task.number)
        if key not in self._known:
            self._known[key] = old, self._edits.changes(task.number, old, self.tree)
        return self._known[key][1]

    def _value_changes(self, task: Task, result: Result | None) -> list[Change]:
        """Return the parameters that would now do something else, although they are the same."""
        changes = [*self._respellings(task, result), *self._new_effects(task)]
        return self._edits.unkept(task.number, changes) if changes else []

    def _respellings(self, task: Task, result: Result | None) -> list[Change]:
        if not self._sweep.study.runs_program:
            return []
        is_finished = result and result.code
        runs = [result] if is_finished else since_last_fix(read_attempts(self._sweep.path_of(task)))
        params = cast(CommandParams, task.params)
        found = respelled(params, runs[0].spelling) if runs and runs[0] else {}
        return [Change(SPELLING + name, *literals) for name, literals in found.items()]

    def _new_effects(self, task: Task) -> list[Change]:
        if not (values := once_ignored(task.params)):
            return []
        useful = (each for each in read_attempts(self._sweep.path_of(task)) if each.was_useful)
        if IGNORING_VERSION not in (each.packages.get("lengen_hpc") for each in useful):
            return []
        return [Change(EFFECT + name, "ignored", format_value(it)) for name, it in values.items()]

    def _versions_of_files(
        self, runs: Sequence[tuple[Task, Result]]
    ) -> tuple[list[int], list[Change]]:
        lists = [self._dependencies(*run) if self._is_possible else {} for run in runs]
        distinct = {id(each): each for each in lists}
        seen: dict[str, set[str]] = {}
        for name, fingerprint in (pair for each in distinct.values() for pair in each.items()):
            seen.setdefault(name, set()).add(fingerprint)
        if not (contested := [name for name in seen if len(seen[name]) > 1]):
            return [0] * len(runs), []
        views = {key: tuple(map(each.get, contested)) for key, each in distinct.items()}

        numbers, differences = [0] * len(runs), []
        known: dict[object, int] = {}
        groups: list[list[tuple[int, Dependencies]]] = []
        for index in sorted(range(len(runs)), key=lambda n: -runs[n][1].submission):
            run = runs[index][0].number, lists[index]
            if (key := (views[id(run[1])], self._edits.kept_for(run[0]))) not in known:
                for number, group in enumerate([*groups, []]):
                    found = [c for it in group for c in self._edits.differences(run, it, contested)]
                    differences += found
                    if not found:
                        known[key], groups[number : number + 1] = number, [[*group, run]]
                        break
            numbers[index] = known[key]
        return numbers, differences

    def _dependencies(self, task: Task, result: Result | None) -> Dependencies:
        is_recorded = result is not None and result.dependencies is not None
        if is_recorded or runs_own_code(self._sweep.spec.study, vars(task.params)):
            return self._edits.dependencies(task.folder, result)
        return {}


def _has_work(attempts: Sequence[Attempt]) -> bool:
    """Whether an unfinished task has saved anything, or may still be running."""
    return any(each.was_useful for each in attempts) or any(not it.ending for it in attempts[-1:])
