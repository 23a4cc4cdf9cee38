"""Greedy decoding of many prompts at once."""

from typing import cast

import torch
from torch import Tensor, nn

from lengen_hpc.problems.sequences import ABSENT
from lengen_hpc.training.attention import KeyValueCache
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.gradients import scored_logits
from lengen_hpc.training.stock import is_stock
from lengen_hpc.training.transformer import Transformer


@torch.no_grad()
def generate(
    model: nn.Module, prompts: Tensor, most: int, eos: int, positions: Tensor | None = None
) -> Tensor:
    """Return what the model writes after each prompt: `most` tokens, or up to and with `eos`.

    The prompts are equally long, and a shorter output ends in ABSENT. `positions` covers a prompt
    and all but the last of those tokens. The stock transformer keeps its keys and values.
    """
    device, start = device_of(model), prompts.shape[1]
    sequences = torch.cat([prompts, prompts.new_full((len(prompts), most), ABSENT)], 1).to(device)
    counted = torch.arange(start + most - 1)
    places = None if positions is None else positions.to(device)
    caches = None
    if is_stock(model):
        caches = [KeyValueCache() for _ in cast(Transformer, model).blocks]
        places = counted.to(device) if places is None else places
    rows = torch.arange(len(prompts), device=device)
    for end in range(start, start + most):
        tokens, seen = sequences[rows, :end], None if places is None else places[:end]
        if caches and seen is not None:
            logits = cast(Transformer, model).next_logits(tokens, seen, caches)
        else:
            logits = scored_logits(model, Batch(tokens, tokens[:, -1:], seen))[:, -1]
        sequences[rows, end] = written = logits.argmax(dim=-1)
        if not len(going_on := (written != eos).nonzero()[:, 0]):
            break
        if len(going_on) < len(rows):
            rows = rows[going_on]
            for cache in caches or ():
                cache.keep(going_on)
    return sequences[:, start : end + 1].cpu()
