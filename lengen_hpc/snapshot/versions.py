"""Sorting a sweep's runs into versions, within which all depended on the same code and data."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from lengen_hpc.snapshot.edits import Edits
from lengen_hpc.snapshot.fingerprints import ABSENT, FOLDER, OWN, STAMP, kind_of
from lengen_hpc.snapshot.names import COMPONENTS, LISTING, absolute, is_path
from lengen_hpc.store.provenance import Change, Dependencies

Run = tuple[int, Dependencies]
"""A task's number, and what it depends on."""


class Versions(NamedTuple):
    numbers: list[int]
    """Each run's version, from 0 for the newest."""
    differences: list[Change]

    def split(self, keys: Sequence[Hashable], differences: Iterable[Change]) -> "Versions":
        """Keep apart the runs with different keys. Those with an empty key come first."""
        if len(set(keys)) < 2:
            return self
        pairs = list(zip(keys, self.numbers, strict=True))
        order = sorted(dict.fromkeys(pairs), key=lambda pair: (bool(pair[0]), pair[1]))
        numbers = {pair: number for number, pair in enumerate(order)}
        return Versions([numbers[pair] for pair in pairs], [*self.differences, *differences])


def by_fingerprints(edits: Edits, runs: Sequence[Run], newest_first: Iterable[int]) -> Versions:
    """Put each run into the first version in which it differs from no other."""
    distinct = {id(found): found for _, found in runs}
    seen: dict[str, set[str]] = {}
    for name, fingerprint in (pair for found in distinct.values() for pair in found.items()):
        seen.setdefault(name, set()).add(fingerprint)
    contested = [
        name
        for name, found in seen.items()
        if len(found) > 1 and name != COMPONENTS and not all(f.startswith(OWN) for f in found)
    ]
    if not contested:
        return Versions([0] * len(runs), [])
    views = {key: tuple(map(found.get, contested)) for key, found in distinct.items()}

    numbers, differences = [0] * len(runs), []
    known: dict[object, int] = {}
    groups: list[list[Run]] = []
    for index in newest_first:
        run = runs[index]
        if (key := (views[id(run[1])], edits.kept_for(run[0]))) not in known:
            for number, group in enumerate([*groups, []]):
                found = [c for other in group for c in edits.differences(run, other, contested)]
                differences += found
                if not found:
                    known[key], groups[number : number + 1] = number, [[*group, run]]
                    break
        numbers[index] = known[key]
    return Versions(numbers, differences)


def by_staleness(
    versions: Versions,
    runs: Sequence[Run],
    workdir: Path,
    changes_of: Callable[[int], list[Change]],
    submissions: Sequence[int],
) -> Versions:
    """Split further where runs have noted the same file in ways that cannot be compared.

    One may have its content and another its size and time, or one a whole folder and another a
    file in it. Or one has read a file unseen that was gone when the other ran. Then a run for which
    it has since changed is kept apart from those for which it has not.
    """
    if len(lists := {id(found): found for _, found in runs}.values()) < 2:
        return versions
    noted = {
        (name, kind_of(old)) for found in lists for name, old in found.items() if old != ABSENT
    }
    forms: dict[Path, set[tuple[str, str]]] = {}
    for name, kind in noted:
        if is_path(name) and kind != OWN and not name.endswith(LISTING):
            forms.setdefault(absolute(name, workdir), set()).add((name, kind))
    wholes = {path for path, found in forms.items() if {FOLDER, STAMP} & {k for _, k in found}}
    unlike: set[str] = set()
    for path, found in forms.items():
        above = wholes.intersection(path.parents) if wholes else ()
        if len(found) > 1 or above:
            unlike.update(name for inner in (path, *above) for name, _ in forms[inner])
    latest = max(submissions)
    changed = [
        [c for c in changes_of(index) if c.name in unlike or (c.new == ABSENT and number < latest)]
        for index, number in enumerate(submissions)
    ]
    return versions.split(list(map(bool, changed)), (c for found in changed for c in found))
