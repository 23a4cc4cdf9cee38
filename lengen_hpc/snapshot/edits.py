"""Comparing what tasks depended on: with the project as it is, and with each other."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.formatting import printable
from lengen_hpc.snapshot import released
from lengen_hpc.snapshot.fingerprints import ABSENT, DIGEST, OWN, THEN, digest, joined, kind_of
from lengen_hpc.snapshot.inventory import INVENTORY, OWN_FILES, Inventory, OwnFiles
from lengen_hpc.snapshot.names import (
    COMPONENTS,
    EVERYTHING,
    INPUTS_IN,
    LIBRARY,
    LISTING,
    MODULE,
    OWN_SOURCE,
    VARIABLE,
    WHOLE,
    is_path,
    names_in,
)
from lengen_hpc.snapshot.python_edits import has_same_syntax, is_same_program
from lengen_hpc.snapshot.sources import find_source
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import (
    Change,
    Choice,
    Dependencies,
    read_choices,
    read_dependencies,
)
from lengen_hpc.store.task_files import COPY, Result, read_attempts, since_last_fix

SPELLING = "the spelling of "
"""Begins the name of a change to a command's value, whose fingerprints are Python literals."""
EFFECT = "the effect of "
"""Begins the name of a change in which a subclass's field, once ignored, has come to count."""
EARLIER_STAGE = "the earlier stage"
"""Names the change in which the task that a stage built on has been run again."""

Kept = tuple[Change, ...]
"""The edits that the user has declared to affect no result of a task."""


class Edits:
    """Reads the dependencies of a sweep's tasks, and tells which differences matter."""

    def __init__(
        self, folder: SweepFolder, workdir: Path, study: str, choices: Sequence[Choice] = ()
    ) -> None:
        """`choices` count as if they had been recorded."""
        self._new_choices = choices
        self._folder, self._workdir, self._study = folder, workdir, study
        self._lists: dict[str | tuple[str, ...], Dependencies] = {}
        self._nothing: Dependencies = {}
        self._merged: dict[tuple[int, str], tuple[Dependencies, Dependencies]] = {}
        self._sources: dict[str, bytes | None] = {}

    def dependencies(self, task_folder: str, result: Result | None) -> Dependencies:
        """Return what a task's work so far depends on. Equal stored lists are one object."""
        if not (result and result.code):
            return self._of_attempts(task_folder)
        if result.dependencies:
            return self._stored(result.dependencies)
        versions = result.code
        if versions[1:]:
            fixed = {each.code for each in since_last_fix(read_attempts(self._path(task_folder)))}
            versions = [version for version in versions if version in fixed] or versions
        return self._of_snapshots(tuple(versions))

    def with_own_source(
        self, task_folder: str, result: Result | None, *, has_project: bool
    ) -> Dependencies:
        """Return the same, with the files of this package that the task depends on."""
        users = self.dependencies(task_folder, result) if has_project else self._nothing
        runs = [result] if result else reversed(read_attempts(self._path(task_folder)))
        if (name := next((run.own_source for run in runs if run.own_source), None)) is None:
            return users
        if (key := (id(users), name)) not in self._merged:
            self._merged[key] = users, users | self._stored(name)
        return self._merged[key][1]

    def _of_attempts(self, task_folder: str) -> Dependencies:
        path = self._path(task_folder)
        # The attempt may end, and its copy be removed, at any moment.
        with suppress(FileNotFoundError, DamagedFileError):
            if inventory := Inventory.read(path / COPY / INVENTORY):
                return inventory.reads(self._folder, path / COPY).found
        if (own := OwnFiles.read(path / OWN_FILES)) and own.dependencies:
            return self._stored(own.dependencies)
        attempts = read_attempts(path)
        return self._of_snapshots(tuple(each.code for each in since_last_fix(attempts) or attempts))

    def kept_for(self, task: int) -> int:
        """Return a number that two tasks share if the same edits were kept for them."""
        return self._choices[0].get(task, 0)

    def changes(self, task: int, old: Dependencies, tree: Tree) -> list[Change]:
        """Return the changes, from `old` to the tree, that may matter to a task."""
        found = []
        for name, new in tree.observe(old).items():
            if new != old[name]:
                if name.endswith(".py") and (content := tree.content(name, new)) is not None:
                    self._sources[new] = content
                accepted = self._accepted(task, name, old)
                if not any(self._is_same(name, each, new, old) for each in accepted):
                    found.append(Change(name, accepted[-1], new))
        return found

    def unkept(self, task: int, changes: Iterable[Change]) -> list[Change]:
        """Return those of these changes that the user has not kept for the task."""
        return [c for c in changes if c.new not in self._accepted(task, c.name, {c.name: c.old})]

    def differences(
        self,
        first: tuple[int, Dependencies],
        second: tuple[int, Dependencies],
        names: Iterable[str],
    ) -> Iterator[Change]:
        """Yield those of these dependencies in which two tasks differ in a way that may matter."""
        for name in names:
            if name in first[1] and name in second[1]:
                ones, others = (self._accepted(task, name, it) for task, it in (first, second))
                pairs = ((one, other) for one in ones for other in others)
                if not any(self._is_same(name, *pair, first[1], either_way=True) for pair in pairs):
                    yield Change(name, ones[-1], others[-1])

    def _accepted(self, task: int, name: str, dependencies: Dependencies) -> list[str]:
        """Return a dependency's fingerprint, and then those that were declared to be as good."""
        accepted = [dependencies[name]]
        for change in self._choices[1][self.kept_for(task)]:
            olds = accepted if change.name == name else ()
            if any(self._is_same(name, old, change.old, dependencies) for old in olds):
                accepted.append(change.new)
        return accepted

    def _is_same(
        self, name: str, old: str, new: str, program: Dependencies, *, either_way: bool = False
    ) -> bool:
        if old == new:
            return True
        if name in (WHOLE, EVERYTHING):
            return not (_new_inputs(name, old, new) or (either_way and _new_inputs(name, new, old)))
        if old.startswith(OWN) or new.startswith(OWN):
            is_own = old.startswith(OWN) and new.startswith(OWN)
            return is_own or old.removeprefix(OWN) == new.removeprefix(OWN)
        is_unlike = is_path(name) and ABSENT not in (old, new) and kind_of(old) != kind_of(new)
        if either_way and is_unlike:
            return True  # `versions.by_staleness` tells those apart.
        if not (name.endswith(".py") and old.startswith(DIGEST) and new.startswith(DIGEST)):
            return False

        def is_same(before: bytes | None, after: bytes | None) -> bool:
            names = (each for each in program if each.endswith(".py") and each != name)
            others = filter(None, (self._source(program[each]) for each in names))
            if before is None or after is None:
                return False
            if not _gives_components(name, program):
                return has_same_syntax(before, after)
            return is_same_program(before, after, others, either_way=either_way)

        pairs = ((one, other) for one in old.split(THEN) for other in new.split(THEN))
        return all(is_same(self._source(one), self._source(other)) for one, other in pairs)

    @cached_property
    def _choices(self) -> tuple[dict[int, int], list[Kept]]:
        """Each task's index in a list of the distinct sets of kept edits, and that list."""
        indices: dict[int, int] = {}
        kept: list[Kept] = [()]
        for choice in (*read_choices(self._folder), *self._new_choices):
            extended: dict[int, int] = {}
            for task in choice.tasks if choice.action == "keep" else ():
                if (before := indices.get(task, 0)) not in extended:
                    extended[before] = len(kept)
                    kept.append((*kept[before], *choice.changes))
                indices[task] = extended[before]
        return indices, kept

    def _source(self, fingerprint: str) -> bytes | None:
        if fingerprint not in self._sources:
            self._sources[fingerprint] = find_source(self._folder, fingerprint)
        return self._sources[fingerprint]

    def _stored(self, name: str) -> Dependencies:
        if name not in self._lists:
            self._lists[name] = read_dependencies(self._folder, name)
        return self._lists[name]

    def _of_snapshots(self, versions: tuple[str, ...]) -> Dependencies:
        if versions in self._lists:
            return self._lists[versions]
        found: dict[str, dict[str, None]] = {}
        for version in dict.fromkeys(versions):
            files = released.users_files(self._folder, version, self._workdir, self._study)
            for name, path in files.items():
                fingerprint = digest(content := path.read_bytes())
                found.setdefault(name, {})[fingerprint] = None
                if name.endswith(".py"):
                    self._sources[fingerprint] = content
        self._lists[versions] = {name: joined(*each) for name, each in found.items()}
        return self._lists[versions]

    def _path(self, task_folder: str) -> Path:
        return self._folder.path / task_folder


def changed_files(changes: Iterable[Change]) -> list[str]:
    """Return the paths to show for these changes, and the libraries and variables."""
    names: set[str] = set()
    versions: dict[str, set[str]] = {}
    for name, old, new in changes:
        if name in (WHOLE, EVERYTHING):
            names |= _new_inputs(name, old, new) or _new_inputs(name, new, old)
        elif name.startswith(LIBRARY):
            versions.setdefault(name, set()).update(joined(old, new).split(THEN))
        elif name.endswith(LISTING) or name.startswith(INPUTS_IN):
            folder = name.removeprefix(INPUTS_IN)
            names |= {str(PurePosixPath(folder, each)) for each in names_in(old) ^ names_in(new)}
        else:
            names |= names_in(new) if name.startswith(MODULE) else {shown_name(name)}
    names |= {f"{shown_name(name)} ({', '.join(sorted(it))})" for name, it in versions.items()}
    return sorted(map(printable, names))


def shown_name(name: str) -> str:
    if name.startswith(OWN_SOURCE):
        return f"lengen_hpc/{name.removeprefix(OWN_SOURCE).partition('/')[2]}"
    return (
        f"${name.removeprefix(VARIABLE)}"
        if name.startswith(VARIABLE)
        else name.removeprefix(LIBRARY)
    )


def _gives_components(name: str, program: Dependencies) -> bool:
    """Such a module is used only by name, so a docstring or a new definition changes nothing."""
    if name.startswith(OWN_SOURCE):
        return False
    modules = names_in(program.get(COMPONENTS, name))
    return any(name == module or name.startswith(f"{module}/") for module in modules)


def _new_inputs(name: str, old: str, new: str) -> set[str]:
    """Return the files that have been added to a project, and that a program may find there."""

    def pattern(file: str) -> tuple[tuple[str, ...], str]:
        path = PurePosixPath(file)
        return path.parent.parts[: file.count("../") + 1], path.suffix

    known = names_in(old)
    # Those in a folder that was linked are covered by its own fingerprint.
    added = {
        file
        for file in names_in(new) - known
        if known.isdisjoint(map(str, PurePosixPath(file).parents))
    }
    if name == WHOLE:
        patterns = {pattern(file) for file in known if not file.endswith(".py")}
        inputs = (file for file in added if not released.was_side_file(file))
        return {file for file in inputs if pattern(file) in patterns}
    # Without any, the program was a Python, which says for itself which modules it imports.
    has_python = any(file.endswith(".py") for file in known)
    return {file for file in added if has_python or not file.endswith(".py")}
