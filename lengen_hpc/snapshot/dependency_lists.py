"""Finding the dependency list of a task, whether it has finished, is running or was interrupted."""

from contextlib import suppress
from pathlib import Path

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.snapshot.inventory import INVENTORY, OWN_FILES, Inventory, OwnFiles
from lengen_hpc.snapshot.sources import find_source
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import Dependencies, read_dependencies
from lengen_hpc.store.task_files import COPY, Result, attempts_since_exception, read_attempts
from lengen_hpc.store.upgrade import dependency_lists as upgrade


class DependencyLists:
    """Reads and caches each task's dependency list, and the source files that the lists name.

    Tasks that share a stored list get one dict object, so callers can use `id(dict)` as a cache
    key.
    """

    def __init__(self, folder: SweepFolder, workdir: Path, study: str) -> None:
        self._folder, self._workdir, self._study = folder, workdir, study
        self._stored_lists: dict[str, Dependencies] = {}
        self._snapshot_lists: dict[tuple[str, ...], Dependencies] = {}
        self._empty_list: Dependencies = {}
        self._merged_lists: dict[tuple[int, str], tuple[Dependencies, Dependencies]] = {}
        """Each value also holds the list whose `id` is in the key, so the `id` is not reused."""
        self._sources: dict[str, bytes | None] = {}

    def of_task(self, task_folder: str, result: Result | None) -> Dependencies:
        """Return the dependencies that a task has used so far, inside and outside the project."""
        if not (result and result.code):
            return self._of_unfinished_task(self._folder.path / task_folder)
        if result.dependencies:
            return self._stored(result.dependencies)
        versions = result.code
        if len(versions) > 1:
            attempts = attempts_since_exception(read_attempts(self._folder.path / task_folder))
            since_fix = {attempt.code for attempt in attempts}
            versions = [version for version in versions if version in since_fix] or versions
        return self._of_snapshots(tuple(versions))

    def with_package_files(
        self, task_folder: str, result: Result | None, *, has_project: bool
    ) -> Dependencies:
        """Return a task's dependencies together with the files of lengen_hpc that it imported."""
        of_project = self.of_task(task_folder, result) if has_project else self._empty_list
        runs = [result] if result else reversed(read_attempts(self._folder.path / task_folder))
        package_list = next((run.own_source for run in runs if run.own_source), None)
        if package_list is None:
            return of_project
        key = id(of_project), package_list
        if key not in self._merged_lists:
            self._merged_lists[key] = of_project, of_project | self._stored(package_list)
        return self._merged_lists[key][1]

    def source(self, fingerprint: str) -> bytes | None:
        """Return the content of the file with this hash, or None if the sweep has not kept it."""
        if fingerprint not in self._sources:
            self._sources[fingerprint] = find_source(self._folder, fingerprint)
        return self._sources[fingerprint]

    def add_source(self, fingerprint: str, content: bytes) -> None:
        self._sources[fingerprint] = content

    def _of_unfinished_task(self, task_folder: Path) -> Dependencies:
        # A running attempt may end, and its copy be removed, at any moment.
        with suppress(FileNotFoundError, DamagedFileError):
            if inventory := Inventory.read(task_folder / COPY / INVENTORY):
                reads = inventory.reads(self._folder, task_folder / COPY)
                return upgrade.completed(reads.dependencies)
        own_files = OwnFiles.read(task_folder / OWN_FILES)
        if own_files and own_files.dependencies:
            return self._stored(own_files.dependencies)
        attempts = read_attempts(task_folder)
        counted = attempts_since_exception(attempts) or attempts
        return self._of_snapshots(tuple(attempt.code for attempt in counted))

    def _stored(self, name: str) -> Dependencies:
        if name not in self._stored_lists:
            self._stored_lists[name] = upgrade.completed(read_dependencies(self._folder, name))
        return self._stored_lists[name]

    def _of_snapshots(self, versions: tuple[str, ...]) -> Dependencies:
        """Derive a task's dependencies from the snapshots `versions`, if it has stored no list."""
        if versions not in self._snapshot_lists:
            self._snapshot_lists[versions], sources = upgrade.from_snapshots(
                self._folder, versions, self._workdir, self._study
            )
            self._sources.update(sources)
        return self._snapshot_lists[versions]
