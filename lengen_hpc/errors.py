"""Errors that a person can act on. Commands print them as plain text, with no traceback."""

import difflib
import warnings
from collections.abc import Iterable
from typing import Any


class LengenError(Exception):
    """An operation could not be carried out."""

    exit_status = 1


class InputError(LengenError):
    """Something that the user wrote or typed is wrong."""

    exit_status = 2


class SourceError(InputError):
    """What a parameter points to, such as a corpus, cannot be used."""

    def __init__(self, field: str, source: str, complaint: str) -> None:
        super().__init__(f'{field} "{source}" {complaint}')
        self.field = field


class DamagedFileError(LengenError):
    """A stored file does not hold what it should."""


class LengenWarning(UserWarning):
    """Something is amiss, and has been worked around."""


def warn(message: str) -> None:
    warnings.warn(message, LengenWarning, stacklevel=2)


def print_warnings_plainly() -> None:
    """Print our own warnings as messages for a person, without Python's file and line."""
    usual = warnings.formatwarning

    def plain(message: Warning | str, category: type[Warning], *rest: Any, **more: Any) -> str:
        is_ours = issubclass(category, LengenWarning)
        return f"{message}\n" if is_ours else usual(message, category, *rest, **more)

    warnings.formatwarning = plain


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` is most likely a slip for."""
    matches = difflib.get_close_matches(word.lower(), list(known), n=1)
    return matches[0] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, else all of them."""
    known = list(known)
    match = nearest(word, known)
    return f"did you mean {match}?" if match else f"choose from {', '.join(known)}"
