"""Seeding, saving and restoring the global random generators of torch, numpy and Python.

Dropout and users' code draw from these generators.
"""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from lengen_hpc.training.streams import stream


def global_rng_states() -> dict[str, Any]:
    states: dict[str, Any] = {"python": random.getstate(), "torch": torch.get_rng_state()}
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        states["cuda"] = torch.cuda.get_rng_state()
    algorithm, keys, *rest = np.random.get_state()
    states["numpy"] = (algorithm, np.asarray(keys).tolist(), *rest)
    return states


def restore_global_rngs(states: Mapping[str, Any]) -> None:
    random.setstate(states["python"])
    torch.set_rng_state(states["torch"])
    if "cuda" in states and torch.cuda.is_available():
        torch.cuda.set_rng_state(states["cuda"])
    np.random.set_state(states["numpy"])


def seed_global_rngs(seed: int, purpose: str) -> None:
    derived = stream(seed, purpose).initial_seed()
    random.seed(derived)
    np.random.seed(derived % 2**32)
    torch.default_generator.manual_seed(derived)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.manual_seed(derived)


@contextmanager
def seeded_global_rngs(seed: int, purpose: str) -> Iterator[None]:
    """Seed the global generators inside the `with` block, then restore their earlier states."""
    states = global_rng_states()
    seed_global_rngs(seed, purpose)
    try:
        yield
    finally:
        restore_global_rngs(states)
