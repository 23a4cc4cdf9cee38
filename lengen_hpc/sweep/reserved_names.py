"""Renaming a built-in column or parameter to `run_NAME` when a user's parameter has its name."""

from collections.abc import Container


def our_name(name: str, taken: Container[str]) -> str:
    """Return `name`, or `run_NAME` if one of the user's parameters has taken that name."""
    return fallback_name(name) if name in taken else name


def fallback_name(name: str) -> str:
    """Return the name that a built-in column or parameter gets if the user has taken `name`."""
    return f"run_{name}"
