"""Grouping a sweep's runs into versions: runs of one version used the same code and data."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from lengen_hpc.snapshot.edits import Edits, TaskDependencies
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import COMPONENTS, absolute, kind_of_name
from lengen_hpc.store.provenance import Change, Dependencies


class Versions(NamedTuple):
    """A grouping of runs by the code and data that they used."""

    numbers: list[int]
    """Each run's version, from 0 for the newest."""
    differences: list[Change]
    """What sets the versions apart."""

    def split(self, keys: Sequence[Hashable], differences: Iterable[Change]) -> "Versions":
        """Split the versions further, so that runs with different keys get different versions.

        `keys` has one key for each run. Runs with a falsy key get the lowest version numbers.
        """
        if len(set(keys)) < 2:
            return self
        pairs = list(zip(keys, self.numbers, strict=True))
        order = sorted(dict.fromkeys(pairs), key=lambda pair: (bool(pair[0]), pair[1]))
        numbers = {pair: number for number, pair in enumerate(order)}
        return Versions([numbers[pair] for pair in pairs], [*self.differences, *differences])


def group_by_fingerprints(
    edits: Edits, runs: Sequence[TaskDependencies], newest_first: Iterable[int]
) -> Versions:
    """Group runs into versions, so that the runs in a version agree on their common dependencies.

    `newest_first` gives the order in which to place the runs, as indices into `runs`. Each run
    joins the first version that it agrees with, or starts a new version.
    """
    lists = {id(run.dependencies): run.dependencies for run in runs}
    varying = _varying_dependencies(lists.values())
    if not varying:
        return Versions([0] * len(runs), [])
    states = {key: tuple(map(dependencies.get, varying)) for key, dependencies in lists.items()}
    members: list[list[TaskDependencies]] = []
    differences: list[Change] = []

    def place(run: TaskDependencies) -> int:
        for number, others in enumerate(members):
            conflicts = [
                change for other in others for change in edits.differences(run, other, varying)
            ]
            if not conflicts:
                others.append(run)
                return number
            differences.extend(conflicts)
        members.append([run])
        return len(members) - 1

    numbers = [0] * len(runs)
    # Runs with the same fingerprints and the same kept edits are placed only once.
    placed: dict[Hashable, int] = {}
    for index in newest_first:
        run = runs[index]
        key = states[id(run.dependencies)], edits.kept_group(run.number)
        if key not in placed:
            placed[key] = place(run)
        numbers[index] = placed[key]
    return Versions(numbers, differences)


def split_by_staleness(
    versions: Versions,
    runs: Sequence[TaskDependencies],
    workdir: Path,
    changes_of: Callable[[int], list[Change]],
    submissions: Sequence[int],
) -> Versions:
    """Split versions further when the fingerprints of two runs cannot be compared directly.

    For example, one run recorded a file's hash, and another recorded its size and time. Or one run
    read a file that was deleted before the other run started. In these cases each run is compared
    with the current file, and the stale runs are separated from the others.

    `changes_of(index)` returns the changes that make `runs[index]` stale.
    """
    lists = {id(run.dependencies): run.dependencies for run in runs}
    if len(lists) < 2:
        return versions
    incomparable = _incomparable_paths(lists.values(), workdir)
    latest = max(submissions)
    changes_by_run = [
        [
            change
            for change in changes_of(index)
            if change.name in incomparable
            or (change.new == fingerprints.ABSENT and submission < latest)
        ]
        for index, submission in enumerate(submissions)
    ]
    all_changes = (change for changes in changes_by_run for change in changes)
    return versions.split(list(map(bool, changes_by_run)), all_changes)


def _varying_dependencies(lists: Iterable[Dependencies]) -> list[str]:
    """Return the names of the inputs that have different fingerprints in different lists."""
    by_name: dict[str, set[str]] = {}
    for dependencies in lists:
        for name, fingerprint in dependencies.items():
            by_name.setdefault(name, set()).add(fingerprint)
    return [
        name
        for name, distinct in by_name.items()
        if len(distinct) > 1 and name != COMPONENTS
        if any(fingerprints.kind_of(fingerprint) != "non-input" for fingerprint in distinct)
    ]


def _incomparable_paths(lists: Iterable[Dependencies], workdir: Path) -> set[str]:
    """Return the names of the paths whose fingerprints cannot be compared between the lists.

    That is so if the lists use different kinds of fingerprint for a path, or different names. It is
    also so if one list records a whole folder and another records a file in that folder.
    """
    recorded = {pair for dependencies in lists for pair in dependencies.items()}
    names_and_kinds = {
        (name, fingerprints.kind_of(fingerprint))
        for name, fingerprint in recorded
        if fingerprint != fingerprints.ABSENT
    }
    ways: dict[Path, set[tuple[str, str]]] = {}
    whole_folders = set()
    for name, kind in names_and_kinds:
        if kind_of_name(name) == "path" and kind != "non-input":
            path = absolute(name, workdir)
            ways.setdefault(path, set()).add((name, kind))
            if kind in ("folder", "stamp"):
                whole_folders.add(path)
    names: set[str] = set()
    for path, ways_of_path in ways.items():
        above = whole_folders.intersection(path.parents) if whole_folders else ()
        if len(ways_of_path) > 1 or above:
            names.update(name for related in (path, *above) for name, _ in ways[related])
    return names
