"""Random position offsets (Huang et al., arXiv 2410.02140), for any problem's training batches."""

from dataclasses import replace

import numpy as np
import torch

from lengen_hpc.errors import InputError
from lengen_hpc.training.batches import Batch


def with_random_offsets(batch: Batch, below: int, rng: torch.Generator) -> Batch:
    """Number each sample's tokens from an offset of its own, such that they all stay `below`."""
    width = batch.tokens.shape[1]
    # Without a mask, the lengths are known without waiting for a GPU.
    lengths = (
        np.full(len(batch), width) if batch.is_scored is None else batch.lengths().cpu().numpy()
    )
    if (longest := lengths.max()) > below:
        raise InputError(
            f"a sample of {longest} tokens has no room for an offset; raise max_positions"
        )
    shares = torch.rand(len(batch), generator=rng).numpy()
    offsets = (shares * (below - lengths + 1).astype(np.float32)).astype(np.int64)
    # Only padding can run past the end.
    positions = np.minimum(offsets[:, None] + np.arange(width), below - 1)
    return replace(batch, positions=torch.from_numpy(positions))
