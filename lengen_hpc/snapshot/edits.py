"""Comparing what tasks depended on: with the project as it is, and with each other."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.formatting import printable
from lengen_hpc.snapshot import released
from lengen_hpc.snapshot.fingerprints import DIGEST, digest
from lengen_hpc.snapshot.inventory import INVENTORY, OWN_FILES, Inventory, OwnFiles
from lengen_hpc.snapshot.permissions import Copied, write_copy
from lengen_hpc.snapshot.python_edits import is_same_program
from lengen_hpc.snapshot.tree import LISTING, MODULE, WHOLE, Tree, absolute, names_in
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import Change, Dependencies, read_choices, read_dependencies
from lengen_hpc.store.task_files import COPY, Attempt, Result, read_attempts, since_last_fix

THEN = " then "
"""Joins the fingerprints of a file that changed between the attempts of an earlier release."""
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

    def __init__(self, folder: SweepFolder, workdir: Path, study: str) -> None:
        self._folder, self._workdir, self._study = folder, workdir, study
        self._lists: dict[str | tuple[str, ...], Dependencies] = {}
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

    def _of_attempts(self, task_folder: str) -> Dependencies:
        path = self._path(task_folder)
        # The attempt may end, and its copy be removed, at any moment.
        with suppress(FileNotFoundError, DamagedFileError):
            if inventory := Inventory.read(path / COPY / INVENTORY):
                return inventory.reads(path / COPY).found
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
                self._sources.setdefault(new, tree.python_source(name, new))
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
        if name == WHOLE:
            return not _new_inputs(old, new) and not (either_way and _new_inputs(new, old))
        if not (name.endswith(".py") and old.startswith(DIGEST) and new.startswith(DIGEST)):
            return False

        def is_same(before: bytes | None, after: bytes | None) -> bool:
            names = (each for each in program if each.endswith(".py") and each != name)
            others = filter(None, (self._source(program[each]) for each in names))
            if before is None or after is None:
                return False
            return is_same_program(before, after, others, either_way=either_way)

        pairs = ((one, other) for one in old.split(THEN) for other in new.split(THEN))
        return all(is_same(self._source(one), self._source(other)) for one, other in pairs)

    @cached_property
    def _choices(self) -> tuple[dict[int, int], list[Kept]]:
        """Each task's index in a list of the distinct sets of kept edits, and that list."""
        indices: dict[int, int] = {}
        kept: list[Kept] = [()]
        for choice in read_choices(self._folder):
            extended: dict[int, int] = {}
            for task in choice.tasks if choice.action == "keep" else ():
                if (before := indices.get(task, 0)) not in extended:
                    extended[before] = len(kept)
                    kept.append((*kept[before], *choice.changes))
                indices[task] = extended[before]
        return indices, kept

    def _source(self, fingerprint: str) -> bytes | None:
        if not self._sources.get(fingerprint) and fingerprint.removeprefix(DIGEST).isalnum():
            with suppress(OSError):
                self._sources[fingerprint] = _source_path(self._folder, fingerprint).read_bytes()
        return self._sources.get(fingerprint)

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
        self._lists[versions] = {name: THEN.join(each) for name, each in found.items()}
        return self._lists[versions]

    def _path(self, task_folder: str) -> Path:
        return self._folder.path / task_folder


def awaits_fix(attempts: Sequence[Attempt]) -> bool:
    """Return whether an unfinished task has failed in a way to which an edit is the answer."""
    fault = attempts[-1].fault if attempts else None
    has_no_work = not any(each.was_useful for each in attempts)
    return fault == "exception" or (fault not in (None, "changed input") and has_no_work)


def changed_files(changes: Iterable[Change]) -> list[str]:
    """Return the paths to show for these changes."""
    names: set[str] = set()
    for name, old, new in changes:
        if name == WHOLE:
            names |= _new_inputs(old, new) or _new_inputs(new, old)
        elif name.endswith(LISTING):
            names |= {str(PurePosixPath(name, each)) for each in names_in(old) ^ names_in(new)}
        else:
            names |= names_in(new) if name.startswith(MODULE) else {name}
    return sorted(map(printable, names))


def store_sources(folder: SweepFolder, tree: Tree, dependencies: Dependencies) -> None:
    """Keep the Python files among these, so that a later edit can be compared with them."""
    for name, fingerprint in dependencies.items():
        path = _source_path(folder, fingerprint)
        if not (name.endswith(".py") and fingerprint.startswith(DIGEST)) or path.exists():
            continue
        if (content := tree.python_source(name, fingerprint)) is not None:
            write_copy(path, Copied.of(content, Path(tree.source(absolute(name, tree.workdir)))))


def _source_path(folder: SweepFolder, fingerprint: str) -> Path:
    return folder.dependencies / f"{fingerprint}.py"


def _new_inputs(old: str, new: str) -> set[str]:
    """Return the new files that a pattern such as `data/*.txt` would find beside the old ones."""

    def pattern(name: str) -> tuple[tuple[str, ...], str]:
        path = PurePosixPath(name)
        return path.parent.parts[: name.count("../") + 1], path.suffix

    known = names_in(old)
    # Python says for itself which modules it imports.
    patterns = {pattern(name) for name in known if not name.endswith(".py")}
    return {name for name in names_in(new) - known if pattern(name) in patterns}
