"""Independent random generators from one seed, so that drawing from one never affects another."""

import hashlib

import numpy as np
import torch


def stream(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    """Return a new random generator, whose seed is a hash of `seed` and of the label `purpose`.

    Different purposes, such as "weights" and "samples", give independent generators.
    """
    digest = hashlib.sha256(f"{seed}:{purpose}".encode()).digest()
    return torch.Generator(device).manual_seed(int.from_bytes(digest[:8]))


def numpy_rng(rng: torch.Generator) -> np.random.Generator:
    """Return a numpy generator whose seed is drawn from the torch generator `rng`.

    A checkpoint then needs to save only the state of the torch generator.
    """
    return np.random.default_rng(int(torch.randint(2**62, (), generator=rng)))
