"""Deciding which changes of a task's dependencies may affect the task's result.

Two kinds of change do not count: harmless edits, such as a new comment, and *kept* edits. An edit
is kept when the user has declared with `--keep` that the edit affects no result.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from lengen_hpc.formatting import printable
from lengen_hpc.snapshot import own_source
from lengen_hpc.snapshot.dependency_lists import DependencyLists
from lengen_hpc.snapshot.python_edits import has_same_syntax, is_same_program
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import COMPONENTS, kind_of_name
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import Change, Choice, Dependencies, read_choices
from lengen_hpc.store.upgrade import dependency_lists as upgrade


class TaskDependencies(NamedTuple):
    number: int
    dependencies: Dependencies


class _KeptChanges(NamedTuple):
    """The changes accepted with `--keep`. Tasks with equal accepted changes form one group."""

    groups: list[tuple[Change, ...]]
    group_of_task: dict[int, int]
    """An index into `groups`, by task number. Any other task has group 0, which is empty."""


class Edits:
    """Compares a task's dependencies with the current project, or with those of another task.

    Harmless edits, and edits that the user has accepted with `--keep`, are left out.
    """

    def __init__(
        self, folder: SweepFolder, lists: DependencyLists, choices: Sequence[Choice] = ()
    ) -> None:
        """Honour the `--keep` choices recorded in the sweep's folder, and also `choices`."""
        self._folder, self._lists, self._new_choices = folder, lists, choices

    def kept_group(self, task: int) -> int:
        """Return a number that two tasks share if `--keep` has accepted the same edits for both."""
        return self._kept.group_of_task.get(task, 0)

    def changes(self, task: int, dependencies: Dependencies, tree: Tree) -> list[Change]:
        """Return the task's dependencies that have changed in `tree` and may affect the result."""
        changes = []
        for name, new in tree.current_fingerprints(dependencies).items():
            if new == dependencies[name]:
                continue
            if name.endswith(".py") and (content := tree.content(name, new)) is not None:
                self._lists.add_source(new, content)
            accepted = self._accepted(task, name, dependencies)
            if not any(self._is_equivalent(name, old, new, dependencies) for old in accepted):
                changes.append(Change.of_dependency(name, accepted[-1], new))
        return changes

    def unkept(self, task: int, changes: Iterable[Change]) -> list[Change]:
        """Return the changes that the user has not accepted for this task with `--keep`."""
        remaining = []
        for change in changes:
            # The task's other dependencies are not at hand, so the lenient comparison applies.
            alone = {COMPONENTS: fingerprints.of_names([change.name]), change.name: change.old}
            if change.new not in self._accepted(task, change.name, alone):
                remaining.append(change)
        return remaining

    def differences(
        self, first: TaskDependencies, second: TaskDependencies, names: Iterable[str]
    ) -> Iterator[Change]:
        """Compare two tasks on the dependencies `names`, and yield the differences that matter."""
        for name in names:
            if name not in first.dependencies or name not in second.dependencies:
                continue
            of_first = self._accepted(first.number, name, first.dependencies)
            of_second = self._accepted(second.number, name, second.dependencies)
            if not any(
                self._is_equivalent(name, one, other, first.dependencies, either_way=True)
                for one in of_first
                for other in of_second
            ):
                yield Change.of_dependency(name, of_first[-1], of_second[-1])

    def _accepted(self, task: int, name: str, dependencies: Dependencies) -> list[str]:
        """Return a dependency's recorded fingerprint, then each one accepted with `--keep`."""
        accepted = [dependencies[name]]
        for change in self._kept.groups[self.kept_group(task)]:
            if change.name == name and any(
                self._is_equivalent(name, old, change.old, dependencies) for old in accepted
            ):
                accepted.append(change.new)
        return accepted

    def _is_equivalent(
        self, name: str, old: str, new: str, dependencies: Dependencies, *, either_way: bool = False
    ) -> bool:
        """Return whether a dependency's change from the fingerprint `old` to `new` is harmless.

        Set `either_way` to compare two runs, where it is unknown which fingerprint is older.
        """
        if old == new:
            return True
        if kind_of_name(name) == "all files":
            return not (_new_inputs(name, old, new) or (either_way and _new_inputs(name, new, old)))
        kinds = {fingerprints.kind_of(old), fingerprints.kind_of(new)}
        if kinds == {"non-input"}:
            return True
        if "non-input" in kinds:
            unmarked = fingerprints.without_non_input_mark
            return unmarked(old) == unmarked(new)
        are_incomparable = len(kinds) > 1 and fingerprints.ABSENT not in (old, new)
        if either_way and are_incomparable and kind_of_name(name) == "path":
            return True  # `versions.split_by_staleness` decides about such runs.
        if kinds != {"content"} or not name.endswith(".py"):
            return False
        return all(
            self._is_harmless_edit(name, old_state, new_state, dependencies, either_way=either_way)
            for old_state in fingerprints.states_of(old)
            for new_state in fingerprints.states_of(new)
        )

    def _is_harmless_edit(
        self, name: str, old: str, new: str, dependencies: Dependencies, *, either_way: bool
    ) -> bool:
        """Return whether two contents of a Python file, given by their hashes, behave the same."""
        before, after = self._lists.source(old), self._lists.source(new)
        if before is None or after is None:
            return False
        if not _only_gives_components(name, dependencies):
            return has_same_syntax(before, after)
        other_sources = (
            self._lists.source(fingerprint)
            for other, fingerprint in dependencies.items()
            if other.endswith(".py") and other != name
        )
        return is_same_program(before, after, filter(None, other_sources), either_way=either_way)

    @cached_property
    def _kept(self) -> _KeptChanges:
        kept = _KeptChanges(groups=[()], group_of_task={})
        for choice in (*read_choices(self._folder), *self._new_choices):
            if choice.action != "keep":
                continue
            extended_group: dict[int, int] = {}
            for task in choice.tasks:
                group = kept.group_of_task.get(task, 0)
                if group not in extended_group:
                    extended_group[group] = len(kept.groups)
                    kept.groups.append((*kept.groups[group], *choice.changes))
                kept.group_of_task[task] = extended_group[group]
        return kept


def changed_files(changes: Iterable[Change]) -> list[str]:
    """Return the sorted names that tell a user what has changed: files, libraries and variables."""
    names: set[str] = set()
    library_versions: dict[str, set[str]] = {}
    for change in changes:
        old, new = change.old, change.new
        match change.kind:
            case "all files":
                names |= _new_inputs(change.name, old, new) or _new_inputs(change.name, new, old)
            case "listing" | "input names":
                differing = fingerprints.names_of(old) ^ fingerprints.names_of(new)
                names |= {str(PurePosixPath(change.subject, name)) for name in differing}
            case "module":
                names |= fingerprints.names_of(new)
            case "library":
                versions = library_versions.setdefault(change.subject, set())
                versions.update(fingerprints.states_of(old), fingerprints.states_of(new))
            case _:
                names.add(shown_name(change))
    for library, versions in library_versions.items():
        names.add(f"{library} ({', '.join(sorted(versions))})")
    return sorted(map(printable, names))


def shown_name(change: Change) -> str:
    """Return the name that the user sees for what has changed, such as `train.py` or `$SUBSET`."""
    match change.kind:
        case "package file":
            return f"lengen_hpc/{own_source.path_in_package(change.subject)}"
        case "variable":
            return f"${change.subject}"
        case "spelling":
            return f"the spelling of {change.subject}"
        case "effect":
            return f"the effect of {change.subject}"
        case "earlier stage":
            return "the earlier stage"
        case _:
            return change.subject


def _only_gives_components(name: str, dependencies: Dependencies) -> bool:
    """Return whether a Python file only supplies components, such as a model, to a built-in study.

    The study looks components up by name. So adding a docstring or an unused definition to the file
    cannot change a result.
    """
    modules = fingerprints.names_of(dependencies.get(COMPONENTS, ""))
    is_listed = any(name == module or name.startswith(f"{module}/") for module in modules)
    return is_listed and kind_of_name(name) == "path"


def _new_inputs(name: str, old: str, new: str) -> set[str]:
    """Return the new files in a project that a program might read.

    `old` and `new` are fingerprints that each list all of the project's file names.
    """
    old_files = fingerprints.names_of(old)
    # A folder in the old listing was linked, and its own fingerprint covers the files in it.
    added = {
        file
        for file in fingerprints.names_of(new) - old_files
        if old_files.isdisjoint(map(str, PurePosixPath(file).parents))
    }
    added = upgrade.new_files_that_count(name, old_files, added)
    if any(file.endswith(".py") for file in old_files):
        return added
    # The listing leaves out Python files if the recorder has logged every import.
    return {file for file in added if not file.endswith(".py")}
