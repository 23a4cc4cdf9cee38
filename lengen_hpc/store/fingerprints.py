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
"""Removing such a folder makes no task stale, since programs often look before they create one."""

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
    """Return whether a fingerprint is the hash of one content, and not a join of several."""
    prefix = _PREFIXES["content"]
    return fingerprint.startswith(prefix) and fingerprint.removeprefix(prefix).isalnum()


def of_size_and_time(size: int, mtime_ns: int) -> str:
    return f"{EMPTY_STAMP}{size}-{mtime_ns}"


def of_linked_folder(sizes_and_times: bytes) -> str:
    """Return the stamp of a folder, given a listing of its files with their sizes and times."""
    return EMPTY_STAMP + of_content(sizes_and_times)


def of_outside_folder(file_count: int, newest_mtime_ns: int, sizes_and_times: bytes) -> str:
    """Return a folder's fingerprint, with the two numbers that `has_only_lost_files` compares."""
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
    """Return the fingerprint of a set of file names, from which `names_of` gets them back."""
    return _NAME_SEPARATOR + _NAME_SEPARATOR.join(sorted(names))


def of_search_path(paths: Iterable[str]) -> str:
    """Return the fingerprint of the locations where a module was found, keeping their order."""
    return _NAME_SEPARATOR.join(paths)


def names_of(fingerprint: str) -> set[str]:
    """Return the names in a fingerprint that `of_names` or `of_search_path` has made."""
    return set(fingerprint.split(_NAME_SEPARATOR)) - {""}


def as_non_input(fingerprint: str) -> str:
    """Mark the fingerprint of a path that a task seems to have written, or not to have used.

    A change there never makes the task stale. But the task is not averaged with a run that has read
    other content at that path.
    """
    return _PREFIXES["non-input"] + fingerprint


def without_non_input_mark(fingerprint: str) -> str:
    return fingerprint.removeprefix(_PREFIXES["non-input"])


def joined(*fingerprints: str) -> str:
    """Return one fingerprint for a dependency that a run has met in each of these states."""
    states = (state for fingerprint in fingerprints for state in states_of(fingerprint))
    return _STATE_SEPARATOR.join(dict.fromkeys(states))


def states_of(fingerprint: str) -> list[str]:
    """Split a fingerprint that `joined` has made. Any other fingerprint gives a list of itself."""
    return fingerprint.split(_STATE_SEPARATOR)


def _count_and_newest_mtime(fingerprint: str) -> tuple[int, int]:
    file_count, mtime_ns = fingerprint.removeprefix(_PREFIXES["folder"]).split(":")[:2]
    return int(file_count), int(mtime_ns)
