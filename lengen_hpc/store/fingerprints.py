"""The stored form of a fingerprint. No other module builds or parses that form.

A fingerprint is a short string that changes when a task's dependency does. A small file has the
hash of its content, and large data has its size and modification time.
"""

import hashlib
from collections.abc import Iterable
from typing import Literal

ABSENT, PRESENT = "absent", "present"
"""The fingerprints of a file that a task only tested for existence."""
PRESENT_FOLDER = "a folder"
"""The fingerprint of a folder that a task only tested for existence.

Removing the folder makes no task stale, since programs often test for a folder and then create it.
"""

FingerprintKind = Literal[
    "content",  # The hash of a file's content.
    "stamp",  # The size and modification time of a file, or of each file in a linked folder.
    "symlink",  # The target of a symlink.
    "folder",  # A summary of a folder that is neither copied nor under the spec's `data`.
    "non-input",  # See `as_non_input`.
    "present",
    "other",
]
_PREFIXES: dict[FingerprintKind, str] = {
    "content": "sha-",
    "stamp": "time-",
    "symlink": "link-",
    "folder": "folder-",
    "non-input": "own-",
    "present": PRESENT,
}
_STATE_SEPARATOR = " then "
_NAME_SEPARATOR = "\0"

EMPTY_STAMP = _PREFIXES["stamp"]
"""Stands for an earlier fingerprint where only its kind matters."""
MENTIONED_BUT_ABSENT = _PREFIXES["non-input"] + ABSENT
"""For an absent file that the code names. Creating the file starts a new version of the runs."""


def kind_of(fingerprint: str) -> FingerprintKind:
    """Return how a fingerprint was taken. Fingerprints of different kinds cannot be compared."""
    for kind, prefix in _PREFIXES.items():
        if fingerprint.startswith(prefix):
            return kind
    return "other"


def of_content(content: bytes) -> str:
    return _PREFIXES["content"] + hashlib.sha256(content).hexdigest()[:20]


def is_single_hash(fingerprint: str) -> bool:
    """Return whether a fingerprint is one content hash, and not several combined by `joined`."""
    prefix = _PREFIXES["content"]
    return fingerprint.startswith(prefix) and fingerprint.removeprefix(prefix).isalnum()


def of_size_and_time(size: int, mtime_ns: int) -> str:
    return f"{EMPTY_STAMP}{size}-{mtime_ns}"


def of_linked_folder(sizes_and_times: bytes) -> str:
    """Return a linked folder's fingerprint, from a listing of its files' sizes and times."""
    return EMPTY_STAMP + of_content(sizes_and_times)


def of_outside_folder(file_count: int, newest_mtime_ns: int, sizes_and_times: bytes) -> str:
    """Return the fingerprint of a folder of input files that lies outside the user's project.

    The file count and the newest mtime are not hashed. So `has_only_lost_files` can later tell a
    folder that has only lost files, as by a purge, from one that was edited.
    """
    return f"{_PREFIXES['folder']}{file_count}:{newest_mtime_ns}:{of_content(sizes_and_times)}"


def has_only_lost_files(old: str, new: str) -> bool:
    """Return whether a folder has fewer files than before and no newer one, as after a purge."""
    old_count, old_mtime_ns = _count_and_newest_mtime(old)
    new_count, new_mtime_ns = _count_and_newest_mtime(new)
    return new_count < old_count and new_mtime_ns <= old_mtime_ns


def of_symlink(target: str) -> str:
    return _PREFIXES["symlink"] + target


def symlink_target(fingerprint: str) -> str:
    return fingerprint.removeprefix(_PREFIXES["symlink"])


def of_names(names: Iterable[str]) -> str:
    """Encode a set of file names as a fingerprint. `names_of` decodes it."""
    return _NAME_SEPARATOR + _NAME_SEPARATOR.join(sorted(names))


def of_search_path(paths: Iterable[str]) -> str:
    """Return the fingerprint of the locations where a module was found, keeping their order."""
    return _NAME_SEPARATOR.join(paths)


def names_of(fingerprint: str) -> set[str]:
    """Return the names in a fingerprint that `of_names` or `of_search_path` has made."""
    return set(fingerprint.split(_NAME_SEPARATOR)) - {""}


def as_non_input(fingerprint: str) -> str:
    """Mark a fingerprint to say that the path is not an input: it seems unused, or is an output.

    A change of a marked path never makes the task stale. The fingerprint is still compared with
    other runs: if one has read different content at that path, the two runs are not averaged.
    """
    return _PREFIXES["non-input"] + fingerprint


def without_non_input_mark(fingerprint: str) -> str:
    return fingerprint.removeprefix(_PREFIXES["non-input"])


def joined(*fingerprints: str) -> str:
    """Combine the fingerprints of a dependency that changed during a run, as in `A then B`."""
    states = (state for fingerprint in fingerprints for state in states_of(fingerprint))
    return _STATE_SEPARATOR.join(dict.fromkeys(states))


def states_of(fingerprint: str) -> list[str]:
    """Split a fingerprint made by `joined` into its parts. Any other gives a one-item list."""
    return fingerprint.split(_STATE_SEPARATOR)


def _count_and_newest_mtime(fingerprint: str) -> tuple[int, int]:
    file_count, mtime_ns = fingerprint.removeprefix(_PREFIXES["folder"]).split(":")[:2]
    return int(file_count), int(mtime_ns)
