"""Filling in the fields that are missing from resume checkpoints of releases before 0.2.0.

This module does not import pydantic, so that resuming works with torch alone.
"""

from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np


def has_gradient(
    saved: Mapping[str, Any], weights: Iterable[object], optimizer_state: Container[object]
) -> list[bool]:
    """Return, for each weight, whether it had a gradient when the checkpoint was saved.

    Old checkpoints do not store this. They all used AdamW, which keeps an optimizer state for
    exactly the weights that have had a gradient.
    """
    return list(saved.get("has_gradient") or (tensor in optimizer_state for tensor in weights))


def rng_states(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return the saved random generator states. If numpy's was not saved, use its current state."""
    return {"numpy": np.random.get_state(), **saved}
