"""Our own column and parameter names give way to a user's parameter of the same name."""

from collections.abc import Container


def our_name(name: str, taken: Container[str]) -> str:
    """Return `name`, or `run_NAME` if one of the user's parameters has taken that name."""
    return fallback_name(name) if name in taken else name


def fallback_name(name: str) -> str:
    """Return what one of our names becomes when a user's parameter has taken it."""
    return f"run_{name}"
