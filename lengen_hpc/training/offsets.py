"""Random offsets, with which short training samples reach the positions of long ones."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lengen_hpc.errors import InputError
from lengen_hpc.training.batches import Batch


def with_random_offsets(batch: Batch, below: int, rng: torch.Generator) -> Batch:
    """Return the batch with positions that start at a random offset, drawn for each sample.

    All positions are less than `below`. The method is that of Huang et al., arXiv 2410.02140.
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


def shifted_positions(
    positions: Tensor, highest: Tensor, below: int, end_share: float, rng: torch.Generator
) -> Tensor:
    """Add random offsets to a problem's own positions. The position 0 means "none", and stays 0.

    An offset is drawn for each entry of `highest`, which must broadcast to `positions`, so that
    this entry stays less than `below`. Uniform offsets would seldom reach the first and the last
    rows of a table. So `end_share` of the draws go to the least and the greatest offset.
    """
    choices = below - highest
    overhanging = (torch.rand(choices.shape, generator=rng) - end_share / 2) / (1 - end_share)
    offsets = (overhanging * choices).long().clamp(min=0).minimum(choices - 1)
    return positions + offsets * (positions > 0)
