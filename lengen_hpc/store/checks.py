"""Saved results of checking whether a sweep's runs are stale.

Commands use these results when the user's project cannot be read, for example after `pull`.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Self

from pydantic import Field

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.store.files import PathRecord
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import Change, StoredChange

LAST_CHECK, PULLED_VERSIONS = "last_check.json", "pulled_versions.json"


class LastCheck(PathRecord):
    """The runs that were stale when `status` or the report last checked, and what had changed."""

    changes: list[list[StoredChange]] = Field(default_factory=list)
    """The distinct lists of changes."""
    stale: dict[int, tuple[str, int]] = Field(default_factory=dict)
    """By task number: the ID of the stale run, and an index into `changes`."""

    @classmethod
    def of(cls, folder: SweepFolder) -> Self:
        """Read a sweep's record, or return an empty one if its file is missing or damaged."""
        with suppress(DamagedFileError):
            return cls.read(folder.path / LAST_CHECK) or cls()
        return cls()

    def changes_of(self, task: int, run_id: str) -> list[Change]:
        stale_run, index = self.stale.get(task, (None, 0))
        return self.changes[index] if stale_run == run_id else []

    def update(self, folder: SweepFolder, checked: Mapping[int, tuple[str, list[Change]]]) -> None:
        """Merge in `{task number: (run ID, changes)}`, and rewrite the file if anything is new."""
        before = {
            task: (run_id, self.changes[index]) for task, (run_id, index) in self.stale.items()
        }
        merged = before | dict(checked)
        after = {task: (run_id, changes) for task, (run_id, changes) in merged.items() if changes}
        if after == before:
            return
        indices: dict[tuple[Change, ...], int] = {}
        self.stale = {
            task: (run_id, indices.setdefault(tuple(changes), len(indices)))
            for task, (run_id, changes) in after.items()
        }
        self.changes = list(map(list, indices))
        with suppress(OSError):  # The sweep may belong to a colleague.
            self.write(folder.path / LAST_CHECK)


class PulledVersions(PathRecord):
    """The code version of each run, in a sweep that `pull` has fetched from a cluster.

    `pull` computes the versions from the source files and then deletes those files. So the versions
    have to be stored.
    """

    numbers: dict[int, int]
    """Each task's version, from 0 for the newest, by task number."""
    differing: list[str]
    """The files in which the versions differ."""

    @classmethod
    def of(cls, folder: SweepFolder) -> Self | None:
        return cls.read(folder.path / PULLED_VERSIONS)
