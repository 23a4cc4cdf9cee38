"""Random position offsets (Huang et al., arXiv 2410.02140), for any problem's training batches."""

from dataclasses import replace

import torch

from lengen_hpc.errors import InputError
from lengen_hpc.training.batches import Batch


def with_random_offsets(batch: Batch, below: int, rng: torch.Generator) -> Batch:
    """Number each sample's tokens from an offset of its own, such that they all stay `below`."""
    # Without a mask, the lengths are known without waiting for a GPU.
    width = batch.tokens.shape[1]
    lengths = torch.full((len(batch),), width) if batch.is_scored is None else batch.lengths().cpu()
    if (longest := int(lengths.max())) > below:
        raise InputError(
            f"a sample of {longest} tokens has no room for an offset; raise max_positions"
        )
    offsets = (torch.rand(len(batch), generator=rng) * (below - lengths + 1)).long()
    positions = offsets[:, None] + torch.arange(width)
    # Only padding can run past the end.
    return replace(batch, positions=positions.clamp(max=below - 1))
