"""What was last found about a sweep's runs, for where the project is not at hand."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Self

from pydantic import Field

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.store.files import PathRecord
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import Change

LAST_CHECK, PULLED_VERSIONS = "last_check.json", "pulled_versions.json"


class LastCheck(PathRecord):
    """The runs that `status` or the report last found stale."""

    changes: list[list[Change]] = Field(default_factory=list)
    stale: dict[int, tuple[str, int]] = Field(default_factory=dict)
    """By task number: the ID of the run, and the index of its changes."""

    @classmethod
    def of(cls, folder: SweepFolder) -> Self:
        with suppress(DamagedFileError):
            return cls.read(folder.path / LAST_CHECK) or cls()
        return cls()

    def changes_of(self, task: int, run_id: str) -> list[Change]:
        stale_run, index = self.stale.get(task, (None, 0))
        return self.changes[index] if stale_run == run_id else []

    def update(self, folder: SweepFolder, found: Mapping[int, tuple[str, list[Change]]]) -> None:
        """Store what has been found for these tasks, if any of it is new."""
        before = {task: (run_id, self.changes[n]) for task, (run_id, n) in self.stale.items()}
        after = {task: run for task, run in (before | dict(found)).items() if run[1]}
        if after == before:
            return
        indices: dict[tuple[Change, ...], int] = {}
        self.stale = {
            task: (run_id, indices.setdefault(tuple(changes), len(indices)))
            for task, (run_id, changes) in after.items()
        }
        self.changes = list(map(list, indices))
        with suppress(OSError):  # The sweep may be a colleague's.
            self.write(folder.path / LAST_CHECK)


class PulledVersions(PathRecord):
    """The versions that `pull` has found, with the help of source files that it does not keep."""

    numbers: dict[int, int]
    """By task number."""
    differing: list[str]

    @classmethod
    def of(cls, folder: SweepFolder) -> Self | None:
        return cls.read(folder.path / PULLED_VERSIONS)
