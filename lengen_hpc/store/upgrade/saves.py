"""Filling in what the resume saves of the releases before 0.2.0 lack.

This imports no pydantic, so that resuming works with torch alone.
"""

from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np


def has_gradient(
    saved: Mapping[str, Any], weights: Iterable[object], optimizer_state: Container[object]
) -> list[bool]:
    """Return for each of a trainer's weights whether it had a gradient when it was saved.

    A save without that list comes from AdamW, which has a state for exactly those weights.
    """
    return list(saved.get("has_gradient") or (tensor in optimizer_state for tensor in weights))


def rng_states(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return the saved random states. If numpy's is missing, it stays as it is now."""
    return {"numpy": np.random.get_state(), **saved}
