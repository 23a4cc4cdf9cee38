"""Random position offsets (Huang et al., arXiv 2410.02140), for any problem's training batches."""

from dataclasses import replace

import numpy as np
import torch

from lengen_hpc.errors import InputError
from lengen_hpc.training.batches import Batch


def with_random_offsets(batch: Batch, below: int, rng: torch.Generator) -> Batch:
    """Return the batch with positions that start at a random offset, drawn for each sample.

    All positions are less than `below`.
    """
    width = batch.tokens.shape[1]
    if batch.is_scored is None:
        lengths = np.full(len(batch), width)  # Unlike `batch.lengths()`, this needs no GPU.
    else:
        lengths = batch.lengths().cpu().numpy()
    if (longest := lengths.max()) > below:
        raise InputError(
            f"a sample of {longest} tokens has no room for a random offset; raise max_positions"
        )
    shares = torch.rand(len(batch), generator=rng).numpy()
    offsets = (shares * (below - lengths + 1).astype(np.float32)).astype(np.int64)
    # Only padding can run past the end.
    positions = np.minimum(offsets[:, None] + np.arange(width), below - 1)
    return replace(batch, positions=torch.from_numpy(positions))
