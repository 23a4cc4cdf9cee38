"""Greedy decoding of a model's outputs.

It is used by scoring, by self-training, and by the commands `predict` and `explain`.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import cast

import torch
from torch import Tensor, nn

from lengen_hpc.errors import InputError
from lengen_hpc.problems.sequences import ABSENT
from lengen_hpc.training.attention import Cache
from lengen_hpc.training.batches import Batch, Judge
from lengen_hpc.training.causality import have_same_predictions
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.gradients import scored_logits
from lengen_hpc.training.model_inputs import (
    NO_INPUTS,
    Inputs,
    first_positions,
    positions_of_samples,
)
from lengen_hpc.training.positions import Learned
from lengen_hpc.training.transformer import Transformer
from lengen_hpc.training.unmodified import is_unmodified

CHECKED_SAMPLES = 8

PositionsOf = Callable[[int], Tensor | None]
"""Takes the number of tokens in an input, and returns their positions, or None for 0, 1, 2, ..."""


class Decoder:
    """Greedy decoding for one model, with a key-value cache if the model is our transformer.

    A user's position encoding may not work with the cache. For example, the encoding may depend on
    the length of its input, or expect a query for every key. So with a user's encoding, the decoder
    repeats some steps without the cache. If the logits differ, the decoder stops using the cache.
    """

    def __init__(self, model: nn.Module, *, use_cache: bool = True) -> None:
        self._model = cast(Transformer, model)
        self._may_cache = use_cache

    @cached_property
    def uses_cache(self) -> bool:
        return self._may_cache and is_unmodified(self._model, any_encoding=True)

    @cached_property
    def _has_users_encoding(self) -> bool:
        return self.uses_cache and not is_unmodified(self._model)

    def answer(self, batch: Batch, judge: Judge) -> Tensor:
        """Return what the model writes after each prompt of a batch, within the judge's limit."""
        return self.generate(batch.prompts(), judge.most, judge.eos, batch.positions, batch.inputs)

    def generate(
        self,
        prompts: Tensor,
        max_tokens: int,
        eos: int,
        positions: Tensor | None = None,
        inputs: Inputs = NO_INPUTS,
    ) -> Tensor:
        """Return the tokens that the model writes after each prompt, up to and including `eos`.

        An output also ends after `max_tokens` tokens, or when shared `positions` or the model's
        learned positions run out. A sample's own positions do not run out, but go on with 0. Rows
        of prompts and of outputs are padded on the right with ABSENT.
        """
        longest_prompt = int((prompts != ABSENT).sum(dim=1).max())
        max_input = longest_prompt + max_tokens - 1
        encoding = getattr(self._model, "positions", None)
        if positions is None and isinstance(encoding, Learned) and not encoding.takes_positions:
            max_input = min(max_input, len(encoding.weight))
        elif positions is not None and positions.dim() == 1:
            max_input = min(max_input, len(positions))
        if longest_prompt > max_input:
            raise InputError(
                f"the model reads up to {max_input} tokens, and a prompt has {longest_prompt}; "
                "give a shorter prompt"
            )
        positions_of = prefixes_of(positions)
        decode = partial(self._decode, prompts, max_tokens, eos, max_input, positions_of, inputs)
        if self.uses_cache:
            try:
                return decode(use_cache=True)
            except Exception:
                if not self._has_users_encoding:
                    raise
                # If the cache was not the cause, the error is raised again below.
                self.uses_cache = False
        return decode(use_cache=False)

    def generate_one(
        self,
        prompt: Sequence[int],
        max_tokens: int,
        positions_of: PositionsOf,
        eos: int = ABSENT,
        inputs: Inputs = NO_INPUTS,
    ) -> list[int]:
        """Return up to `max_tokens` tokens that the model writes after one prompt, including `eos`.

        No cache is used, so `positions_of` may give the earlier tokens new positions at each step.
        The caller must make sure that the model has enough positions.
        """
        prompts, max_input = torch.tensor([prompt]), len(prompt) + max_tokens - 1
        decode = partial(self._decode, prompts, max_tokens, eos, max_input, positions_of, inputs)
        return decode(use_cache=False)[0].tolist()

    @torch.no_grad()
    def _decode(
        self,
        prompts: Tensor,
        max_tokens: int,
        eos: int,
        max_input: int,
        positions_of: PositionsOf,
        inputs: Inputs,
        *,
        use_cache: bool,
    ) -> Tensor:
        """Run the decoding loop. The model is never given more than `max_input` tokens at once."""
        model, device = self._model, device_of(self._model)
        prompt_lengths = (prompts != ABSENT).sum(dim=1).to(device)
        shortest, longest = int(prompt_lengths.min()), int(prompt_lengths.max())
        sequences = nn.functional.pad(prompts[:, :longest], (0, max_tokens), value=ABSENT)
        sequences = sequences.to(device)
        caches: list[Cache] = []
        if use_cache:
            explicit = positions_of(max_input)
            all_positions = (torch.arange(max_input) if explicit is None else explicit).to(device)
            caches = model.empty_caches(all_positions)
        rows = torch.arange(len(prompts), device=device)

        def so_far(rows: Tensor, column: int) -> Batch:
            tokens = sequences[:, :column]
            batch = Batch(tokens, tokens[:, -1:], positions_of(column), inputs=inputs)
            return batch.to(device).select(rows)

        # All unfinished rows advance together. A row that is still inside its prompt keeps the
        # prompt's token, and ignores the model's.
        for column in range(shortest, max_input + 1):
            if use_cache:
                positions = positions_of_samples(first_positions(all_positions, column), rows)
                logits = model.next_logits(sequences[rows, :column], positions, caches)
            else:
                logits = self._uncached_logits(so_far(rows, column))
            is_writing, likeliest = prompt_lengths[rows] <= column, logits.argmax(dim=-1)
            sequences[rows, column] = likeliest.where(is_writing, sequences[rows, column])
            wrote_eos = is_writing & (likeliest == eos)
            is_full = prompt_lengths[rows] + max_tokens <= column + 1
            unfinished = (~(wrote_eos | is_full)).nonzero()[:, 0]
            is_last_step = column == max_input or len(unfinished) == 0
            is_power_of_two = (column - shortest).bit_count() == 1
            if use_cache and self._has_users_encoding and (is_last_step or is_power_of_two):
                self._check_cache(logits, so_far(rows, column))
            if is_last_step:
                break
            if len(unfinished) < len(rows):
                rows = rows[unfinished]
                for cache in caches:
                    cache.keep(unfinished)
        output_width = min(max_tokens, column + 1 - shortest)
        output_columns = prompt_lengths[:, None] + torch.arange(output_width, device=device)
        return sequences.gather(1, output_columns).cpu()

    def _check_cache(self, logits: Tensor, batch: Batch) -> None:
        """Recompute a few samples' logits without the cache. Raise an InputError if they differ."""
        checked = slice(None, None, math.ceil(len(batch) / CHECKED_SAMPLES))
        uncached = self._uncached_logits(batch.select(checked))
        if not have_same_predictions(logits[checked], uncached):
            raise InputError(
                "the position encoding gives different logits with the key-value cache than "
                "without it, so decoding must not use the cache"
            )

    def _uncached_logits(self, batch: Batch) -> Tensor:
        return scored_logits(self._model, batch)[:, -1]


def prefixes_of(positions: Tensor | None) -> PositionsOf:
    """Return a function that takes a number n, and gives the first n of `positions`.

    If `positions` is None, the function gives None, which stands for 0, 1, 2, ...
    """
    return lambda count: None if positions is None else first_positions(positions, count)
