"""Greedy decoding of many prompts at once."""

from typing import cast

import torch
from torch import Tensor, nn

from lengen_hpc.errors import InputError
from lengen_hpc.problems.sequences import ABSENT
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.causality import predict_alike
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.gradients import scored_logits
from lengen_hpc.training.positions import Learned
from lengen_hpc.training.stock import is_stock
from lengen_hpc.training.transformer import Transformer

CHECKED_SAMPLES = 8


class Decoder:
    """Lets one model write. Our transformer keeps the keys and values of the earlier tokens.

    A user's encoding may read the width of its input, or expect a query for every key. So some of
    its steps are also taken without the cache, which is given up if they differ.
    """

    def __init__(self, model: nn.Module, *, use_cache: bool = True) -> None:
        self._model, self._is_stock = cast(Transformer, model), is_stock(model)
        self.uses_cache = use_cache and is_stock(model, any_encoding=True)

    @torch.no_grad()
    def generate(
        self, prompts: Tensor, most: int, eos: int, positions: Tensor | None = None
    ) -> Tensor:
        """Return what follows each prompt: up to and with `eos`, but no more than `most` tokens.

        A shorter prompt or output ends in ABSENT. A sequence also ends with its `positions`, if
        there are any, or with the model's learned ones.
        """
        if self.uses_cache and not self._is_stock:
            try:
                return self._generate(prompts, most, eos, positions)
            except Exception:  # Any fault that is not the cache's is raised again below.
                self.uses_cache = False
        return self._generate(prompts, most, eos, positions)

    def _generate(self, prompts: Tensor, most: int, eos: int, positions: Tensor | None) -> Tensor:
        model, device = self._model, device_of(self._model)
        starts = (prompts != ABSENT).sum(dim=1).to(device)
        first, last = int(starts.min()), int(starts.max())
        room = last + most - 1 if positions is None else min(last + most - 1, len(positions))
        if isinstance(table := getattr(model, "positions", None), Learned):
            room = min(room, len(table.weight))
        if last > room:
            raise InputError(f"this model reads up to {room} tokens, and not {last}")
        sequences = nn.functional.pad(prompts[:, :last], (0, most), value=ABSENT).to(device)
        places = (torch.arange(room) if positions is None else positions[:room]).to(device)
        caches = model.empty_caches(places) if self.uses_cache else []
        rows = torch.arange(len(prompts), device=device)
        # All rows advance together, and one with a longer prompt reads on while the others write.
        for end in range(first, room + 1):
            tokens, seen = sequences[rows, :end], None if positions is None else places[:end]
            if caches:
                logits = model.next_logits(tokens, places[:end], caches)
            else:
                logits = self._plain_logits(tokens, seen)
            is_writing, likeliest = starts[rows] <= end, logits.argmax(dim=-1)
            sequences[rows, end] = likeliest.where(is_writing, sequences[rows, end])
            has_ended = is_writing & (likeliest == eos) | (starts[rows] + most <= end + 1)
            going_on = (~has_ended).nonzero()[:, 0]
            is_last = end == room or not len(going_on)
            if caches and not self._is_stock and (is_last or (end - first).bit_count() == 1):
                some = slice(None, None, -(-len(rows) // CHECKED_SAMPLES))
                if not predict_alike(logits[some], self._plain_logits(tokens[some], seen)):
                    raise InputError("the encoding gives other logits with a cache")
            if is_last:
                break
            if len(going_on) < len(rows):
                rows = rows[going_on]
                for cache in caches:
                    cache.keep(going_on)
        columns = starts[:, None] + torch.arange(min(most, end + 1 - first), device=device)
        return sequences.gather(1, columns).cpu()

    def _plain_logits(self, tokens: Tensor, positions: Tensor | None) -> Tensor:
        return scored_logits(self._model, Batch(tokens, tokens[:, -1:], positions))[:, -1]
