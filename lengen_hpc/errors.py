"""Errors and warnings for the user. Commands print them as plain text, with no traceback."""

import difflib
import warnings
from collections.abc import Iterable
from typing import Any

MOST_SUGGESTED, MOST_LISTED = 4, 20


class LengenError(Exception):
    """The base class of this package's errors. The message is written for the user."""

    exit_status = 1


class InputError(LengenError):
    """A spec, profile or command-line argument is invalid."""

    exit_status = 2


class SourceError(InputError):
    """An input that a parameter names, such as a corpus, cannot be used."""

    def __init__(self, field: str, source: str, complaint: str) -> None:
        super().__init__(f'{field} "{source}" {complaint}')
        self.field = field


class DamagedFileError(LengenError):
    """A stored file is corrupt or incomplete."""


class ChangedInputError(LengenError):
    """A file that a task depends on changed while the task was running."""


class LengenWarning(UserWarning):
    """Something is wrong, but the command can continue."""


def warn(message: str) -> None:
    warnings.warn(message, LengenWarning, stacklevel=2)


def print_warnings_plainly() -> None:
    """Make a LengenWarning print as its message alone, without a file name and line number."""
    default_format = warnings.formatwarning

    def plain(message: Warning | str, category: type[Warning], *rest: Any, **more: Any) -> str:
        is_ours = issubclass(category, LengenWarning)
        return f"{message}\n" if is_ours else default_format(message, category, *rest, **more)

    warnings.formatwarning = plain


def nearest(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that is closest in spelling to `word`, or None if none is close."""
    matches = difflib.get_close_matches(word.lower(), list(known), n=1)
    return matches[0] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a hint for a misspelled word: `did you mean X?`, or else a few of the choices."""
    choices = list(dict.fromkeys(known))
    similarity = {
        choice: difflib.SequenceMatcher(None, choice, word.lower()).ratio() for choice in choices
    }
    ranked = sorted(choices, key=lambda choice: -similarity[choice])[:MOST_SUGGESTED]
    if match := nearest(word, choices):
        tied = [choice for choice in ranked if similarity[choice] == similarity[match]]
        return f"did you mean {' or '.join(tied)}?"
    if len(choices) <= MOST_LISTED:
        return f"choose from {', '.join(choices)}"
    return f"the nearest of {len(choices)} names are {', '.join(ranked)}"
