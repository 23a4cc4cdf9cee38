"""Independent random generators from one seed, so that drawing from one never affects another."""

import hashlib

import torch


def stream(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    """Return a new random generator, whose seed is a hash of `seed` and of the label `purpose`.

    Different purposes, such as "weights" and "samples", give independent generators.
    """
    digest = hashlib.sha256(f"{seed}:{purpose}".encode()).digest()
    return torch.Generator(device).manual_seed(int.from_bytes(digest[:8]))
