"""Greedy decoding that goes on from a teacher-forced pass, and the plain decoding that it equals.

A pass over a prompt and its answer gives the greedy tokens up to the first one that differs from
the answer. If decoding must go on from there, it uses that pass's keys and values. The tokens with
which all rows of a batch start, such as the shots, are read only once.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from lengen_hpc.problems.parts import Tokens
from lengen_hpc.problems.sequences import ABSENT, Examples, within
from lengen_hpc.studies.pretrained.language_model import LanguageModel, faster_operations, repeated
from lengen_hpc.studies.pretrained.prompts import Sample
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.devices import device_of, in_eval_mode
from lengen_hpc.training.tf32 import without_tf32

# A start is read apart only if that saves so many tokens, and is so large a share of a row. It
# costs a pass of its own, and the rest of the rows then needs the slower attention with a mask.
FEWEST_SHARED_TOKENS, LEAST_SHARE = 96, 1 / 8
# The error that rounding may cause in logits, relative to the largest.
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 5e-2}

IsFinished = Callable[[Tokens], bool]
"""Takes the tokens that a model has written so far."""


def batch_of(samples: Sequence[Sample]) -> Batch:
    """Return a batch that is padded on the right, and whose targets are the answers."""
    sizes = np.array([(len(sample.prompt), len(sample.answer)) for sample in samples])
    is_read = within(sizes.sum(axis=1) - 1)
    tokens, targets = np.full((2, *is_read.shape), ABSENT)
    tokens[is_read] = np.concatenate([sample.prompt + sample.answer[:-1] for sample in samples])
    is_target = is_read & (np.arange(is_read.shape[1]) >= sizes[:, :1] - 1)
    targets[is_target] = np.concatenate([sample.answer for sample in samples])
    return Batch.of_examples(Examples(tokens, targets), padding=0)


def shared_start(batch: Batch, other: Tokens | None = None) -> int:
    """Return how many tokens at the start of all rows are worth reading only once.

    With `other`, the shared tokens must also be the start of that sequence.
    """
    tokens, is_scored = batch.tokens, cast(Tensor, batch.is_scored)
    is_shared = (tokens == tokens[0]).all(dim=0) & ~is_scored.any(dim=0)
    if other is not None:
        padded = torch.tensor([*other, *[ABSENT] * tokens.shape[1]])
        is_shared &= tokens[0] == padded[: tokens.shape[1]]
    shared, other_rows = int(is_shared.cumprod(dim=0).sum()), len(batch) - (other is None)
    is_worth_it = shared * other_rows >= FEWEST_SHARED_TOKENS
    return shared if is_worth_it and shared >= LEAST_SHARE * tokens.shape[1] else 0


def answer_logits(model: LanguageModel, batch: Batch, *, may_share: bool) -> Tensor:
    """Return the logits at a training batch's answers."""
    shared = shared_start(batch) if may_share else 0
    cache = repeated(model.cache_of(batch.tokens[0, :shared]), len(batch)) if shared else None
    return logits_after(model, batch, shared, cache)


def logits_after(model: LanguageModel, batch: Batch, shared: int, cache: Any) -> Tensor:
    """Return the logits at a batch's answers. `cache` has each row's first `shared` tokens."""
    is_scored = cast(Tensor, batch.is_scored)
    return model.logits_at(batch.tokens[:, shared:], is_scored[:, shared:], cache)


def generate(model: LanguageModel, prompt: Tokens, is_finished: IsFinished) -> Tokens:
    """Decode one prompt with the `generate` of transformers, which works for every model."""
    device = device_of(model)

    def stops(tokens: Tensor, *_: object, **__: object) -> Tensor:
        return torch.tensor([is_finished(tokens[0, len(prompt) :].tolist())], device=device)

    tokens = torch.tensor([prompt], device=device)
    with faster_operations(device):
        written = model.network.generate(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),
            max_length=model.max_positions + 1 if model.max_positions else 2**31,
            stopping_criteria=[stops],
            eos_token_id=None,
        )
    return cast(Tokens, written[0, len(prompt) :].tolist())


class Continuation:
    """Decodes some rows of a teacher-forced pass further, all at once."""

    def __init__(
        self, model: LanguageModel, cache: Any, rows: Sequence[int], lengths: Sequence[int]
    ) -> None:
        """Keep the first `lengths[i]` tokens that `cache` has for the row `rows[i]`.

        The kept tokens move to the right, which gives the left padding that `generate` uses.
        """
        self._model, device = model, device_of(model)
        self._positions = torch.tensor(lengths, device=device)[:, None]
        columns = torch.arange(-max(lengths), 0, device=device) + self._positions
        self._mask, kept_rows = (columns >= 0).long(), torch.tensor(rows, device=device)[:, None]
        self._cache = DynamicCache(
            [
                tuple(
                    tensor[kept_rows, :, columns.clamp(min=0)].transpose(1, 2)
                    for tensor in layer[:2]
                )
                for layer in cache
            ]
        )

    def next_logits(self, tokens: Sequence[int]) -> Tensor:
        """Read one more token in each row."""
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        inputs = {"attention_mask": self._mask, "position_ids": self._positions}
        column = self._positions.new_tensor(tokens)[:, None]
        with faster_operations(column.device):
            logits = self._model.forward(column, self._cache, **inputs)
        self._positions = self._positions + 1
        return logits[:, -1].float()

    def finish(self, outputs: Sequence[tuple[Tokens, IsFinished]]) -> None:
        """Append to each row's tokens until it is finished. Their last token is not yet read."""
        while outputs:
            likeliest = self.next_logits([written[-1] for written, _ in outputs]).argmax(dim=-1)
            unfinished = []
            for row, token in enumerate(likeliest.tolist()):
                written, is_finished = outputs[row]
                written.append(token)
                if not is_finished(written):
                    unfinished.append(row)
            if 0 < len(unfinished) < len(outputs):
                kept = self._positions.new_tensor(unfinished)
                self._mask, self._positions = self._mask[kept], self._positions[kept]
                self._cache.batch_select_indices(kept)
            outputs = [outputs[row] for row in unfinished]


@torch.no_grad()
@without_tf32()
def can_share_cache(model: LanguageModel) -> bool:
    """Return whether sharing and continuing a cache gives this model's plain logits.

    It does not for a model with a recurrent state, or one that takes no positions for its tokens.
    """
    if model.depends_on_length:
        return False
    tokens, shared, lengths = torch.tensor([[5, 9, 4, 7, 3, 8], [5, 9, 6, 2, 8, 4]]), 2, [2, 5]
    is_next = torch.arange(tokens.shape[1]) == torch.tensor(lengths)[:, None]
    with in_eval_mode(model):
        expected = model.logits_at(tokens, is_next)
        try:
            cache = repeated(model.cache_of(tokens[0, :shared]), len(tokens))
            in_one_pass = model.logits_at(tokens[:, shared:], is_next[:, shared:], cache)
            continued = Continuation(model, cache, [0, 1], lengths)
            in_steps = continued.next_logits(tokens[is_next].tolist())
        except Exception:  # Another kind of cache may fail in any way.
            return False
    tolerance = TOLERANCES[model.network.dtype] * expected.abs().max()
    return all(
        bool((logits - expected).abs().max() <= tolerance) for logits in (in_one_pass, in_steps)
    )
