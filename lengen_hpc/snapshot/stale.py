"""Which of a sweep's tasks are stale, and which of its results come from the same code."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import cast

from lengen_hpc.formatting import count, first_few, format_value, printable
from lengen_hpc.snapshot.edits import EARLIER_STAGE, EFFECT, SPELLING, Edits, changed_files
from lengen_hpc.snapshot.names import LIBRARY, VARIABLE, absolute
from lengen_hpc.snapshot.saved_work import awaits_fix
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.snapshot.versions import Versions, by_fingerprints, by_staleness
from lengen_hpc.store.checks import LastCheck, PulledVersions
from lengen_hpc.store.manifest import Parent
from lengen_hpc.store.provenance import Change, Choice, Dependencies
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import (
    Attempt,
    Result,
    first_that_counts,
    read_attempts,
    read_result,
    since_last_fix,
)
from lengen_hpc.store.upgrade.parameters import once_ignored
from lengen_hpc.sweep.command import CommandParams, respelled
from lengen_hpc.sweep.loader import runs_own_code

Runs = Sequence[tuple[Task, Result]]


class Staleness:
    """Compares tasks with the project as it is now, of which it reads each file once at most.

    Where there is no project, as in a pulled copy, it goes by what was last found.
    """

    def __init__(
        self,
        sweep: Sweep,
        workdir: Path | None = None,
        modules: Mapping[str, list[str]] = {},
        choices: Sequence[Choice] = (),
    ) -> None:
        """`workdir` replaces the sweep's own, and `modules` says where the spec's are now.

        `choices` count as if they had been recorded.
        """
        self._sweep, self._modules = sweep, modules
        self.workdir = workdir or absolute(sweep.workdir or ".", sweep.folder.root)
        self._is_pulled = workdir is None and not sweep.folder.journal.exists()
        self._has_own_code = sweep.spec.names_own_code
        self._is_gone = self._has_own_code and not self.workdir.is_dir()
        self._edits = Edits(sweep.folder, self.workdir, sweep.spec.study, choices)
        self._known: dict[tuple[int, int], tuple[Dependencies, list[Change]]] = {}
        self._found: dict[int, tuple[str, list[Change]]] = {}
        """The ID of each judged run, and the changes of its files."""
        self._judged: dict[int, tuple[Result | None, list[Change]]] = {}

    @cached_property
    def tree(self) -> Tree:
        if not self._has_own_code:
            return Tree.empty(self.workdir)
        tree = Tree.present(self._sweep.folder, self.workdir, self._sweep.spec)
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
        if result and result.code:
            self._found[task.number] = result.run_id, changes
        if of_values := self._value_changes(task, result):
            changes = [*changes, *of_values]
        if changes and not result and awaits_fix(self._sweep.path_of(task)):
            return []
        return changes

    def doubts(self) -> list[str]:
        """Say what could not be checked, for the tasks that have been judged."""
        if self._is_pulled or not self._judged:
            return []
        if self._is_gone:
            return [
                f"The project is no longer at {printable(str(self.workdir))}, so it cannot be "
                "checked for changes."
            ]
        if names := sorted(map(printable, self.tree.unchecked)) if self._known else []:
            return [
                f"{count(len(names), 'input')} outside the project cannot be checked, being gone "
                f"or partly gone: {first_few(names)}."
            ]
        return []

    def remember(self) -> None:
        """Store what has been found for the judged tasks, for a copy that is pulled later."""
        if not (self._is_pulled or self._is_gone):
            self._last_check.update(self._sweep.folder, self._found)

    def versions(self, runs: Runs) -> tuple[list[int], list[str]]:
        """Number the versions of the code and data that these runs have, from 0 for the newest.

        Return each run's number, and the files in which the versions differ.
        """
        pulled = PulledVersions.of(self._sweep.folder) if self._is_pulled else None
        if pulled and all(task.number in pulled.numbers for task, _ in runs):
            numbers = [pulled.numbers[task.number] for task, _ in runs]
            return (numbers, pulled.differing) if len(set(numbers)) > 1 else ([0] * len(runs), [])
        numbers, differences = self.differences(runs)
        return numbers, changed_files(differences) if any(numbers) else []

    def differences(self, runs: Runs) -> Versions:
        lists = [(task.number, self.dependencies(task, result)) for task, result in runs]
        submissions = [result.submission for _, result in runs]
        newest_first = sorted(range(len(runs)), key=lambda index: -submissions[index])
        found = by_fingerprints(self._edits, lists, newest_first)
        found = by_staleness(
            found, lists, self.workdir, lambda n: self._file_changes(*runs[n]), submissions
        )
        of_values = [self._value_changes(*run) for run in runs]
        found = found.split(list(map(bool, of_values)), (c for some in of_values for c in some))
        return self._with_ancestors(found, runs) if self._sweep.stage_columns else found

    def dependencies(self, task: Task, result: Result | None) -> Dependencies:
        is_recorded = result is not None and result.dependencies is not None
        has_project = self._has_own_code and (
            is_recorded or runs_own_code(self._sweep.spec.study, vars(task.params))
        )
        return self._edits.with_own_source(task.folder, result, has_project=has_project)

    def _with_ancestors(self, versions: Versions, runs: Runs) -> Versions:
        """A stage has the versions of the runs that it built on, as well as its own."""
        places = {task.number: index for index, (task, _) in enumerate(runs)}
        lines: dict[int, tuple[int, ...]] = {}
        replaced: list[Change] = []
        for number, index in sorted(places.items()):
            (task, result), own = runs[index], versions.numbers[index]
            lines[number] = (own,)
            if task.parent and task.parent.number in lines and result.parent_run:
                run_id = runs[places[task.parent.number]][1].run_id
                change = Change(EARLIER_STAGE, result.parent_run, run_id)
                if change.old != change.new and self._edits.unkept(number, [change]):
                    replaced.append(change)
                    # What it built on is known only by the submission that the stage came in.
                    lines[number] = (-result.submission - 1, own)
                else:
                    lines[number] = tuple(dict.fromkeys([*lines[task.parent.number], own]))
        return versions.split([lines[task.number][:-1] for task, _ in runs], replaced)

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
        return read_result(self._sweep.folder.path, task.folder)

    @cached_property
    def _last_check(self) -> LastCheck:
        return LastCheck.of(self._sweep.folder)

    def _file_changes(self, task: Task, result: Result | None) -> list[Change]:
        if self._is_pulled or self._is_gone:
            found = self._last_check.changes_of(task.number, result.run_id) if result else []
            return self._edits.unkept(task.number, found) if found else []
        if not (old := self.dependencies(task, result)):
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
        values = once_ignored(task.params, self._sweep.folder.path, task.folder)
        return [Change(EFFECT + name, "ignored", format_value(it)) for name, it in values.items()]


def environment_of(sweep: Sweep, task: Task, result: Result | None) -> dict[str, dict[str, str]]:
    """Return the versions of a task's libraries, and the fingerprints of its variables."""
    found = Staleness(sweep).dependencies(task, result)
    return {
        kind: {n.removeprefix(prefix): found[n] for n in sorted(found) if n.startswith(prefix)}
        for kind, prefix in {"libraries": LIBRARY, "variables": VARIABLE}.items()
    }


def _has_work(attempts: Sequence[Attempt]) -> bool:
    """Whether an unfinished task has saved anything, or may still be running."""
    return any(each.was_useful for each in attempts) or any(not it.ending for it in attempts[-1:])
