"""The fast path's entry point: fold the model, and pass a batch through it in chunks."""

import math
from collections.abc import Callable, Iterable
from typing import cast

import torch
from torch import Tensor

from lengen_hpc.training.architecture import Architecture, suits_fast_path
from lengen_hpc.training.fast_path.folding import Folding, after_norm
from lengen_hpc.training.fast_path.kernels import cross_entropy_
from lengen_hpc.training.fast_path.layers import FoldedMlp, MergedAttention
from lengen_hpc.training.fast_path.tables import TabledAttention, TabledHead, TabledMlp
from lengen_hpc.training.stock import is_stock
from lengen_hpc.training.transformer import Block, Transformer

# The size of a chunk's largest tensor. Less loses time in Python, and more misses the cache.
CHUNK_ELEMENTS = 2**20


def can_fold(model: Transformer) -> bool:
    """Whether `backpropagate`, which never calls `forward`, gives this model's gradient."""
    if not is_stock(model):
        return False
    trains_all = all(each.requires_grad and not each._backward_hooks for each in model.parameters())
    return trains_all and suits_fast_path(model.architecture)


def backpropagate(
    model: Transformer, tokens: Tensor, answers: Tensor, *, keys: int, max_chunk: int | None = None
) -> Tensor:
    """Add the gradient of the mean cross-entropy to the model's, and return that loss.

    The answers go with the last positions. Every token after the first `keys` must repeat one of
    them. No more than `max_chunk` samples are worked on at a time.
    """
    folding = Folding(model)
    logits_of = _fold(model, folding, scored=answers.shape[1], keys=keys)
    chunks = math.ceil(len(tokens) / (max_chunk or len(tokens)))
    if tokens.is_cpu:
        chunks = max(chunks, _chunks_that_fit_the_cache(model.architecture, tokens, answers))
    losses = []
    for some_tokens, some_answers in zip(tokens.chunk(chunks), answers.chunk(chunks), strict=True):
        logits = logits_of(some_tokens)
        loss, gradient = cross_entropy_(logits, some_answers.flatten())
        torch.autograd.backward(logits, gradient)
        losses.append(loss)
    folding.backward(1 / answers.numel())
    return torch.stack(losses).sum() / answers.numel()


def _chunks_that_fit_the_cache(architecture: Architecture, tokens: Tensor, answers: Tensor) -> int:
    positions = (answers if architecture.n_layers == 1 else tokens).numel()
    width = architecture.mlp_width or architecture.n_embd
    return max(positions * width, answers.numel() * architecture.vocab_size) // CHUNK_ELEMENTS


def _fold(
    model: Transformer, folding: Folding, *, scored: int, keys: int
) -> Callable[[Tensor], Tensor]:
    """Return a function from tokens to logits, with a row for each scored token."""
    embeddings = model.tokens.weight
    first, *later = cast(Iterable[Block], model.blocks)
    attention = TabledAttention(first.attention, embeddings, folding)
    head = after_norm(model.norm, embeddings, embeddings.new_zeros(len(embeddings)))
    if not (first.mlp or later):
        tabled_head = TabledHead(head, attention.table, folding)
        return lambda tokens: tabled_head(attention(tokens, -scored, keys))

    vectors = folding.keep(attention.table)
    mlp = TabledMlp(first.mlp, attention.table, folding) if first.mlp else None
    start, openings = (0 if later else -scored), None
    if mlp and later:
        # The first position sees itself alone, so for it even the MLP is a table.
        start, openings = 1, folding.keep(folding.centred(first(embeddings[:, None])[:, 0]))
    sublayers: list[Callable[[Tensor], Tensor]] = []
    for block in later:
        outputs = scored if block is later[-1] else None
        sublayers.append(MergedAttention(block.attention, folding, outputs))
        if block.mlp:
            sublayers.append(FoldedMlp(block.mlp, folding))
    head = folding.reader(head)

    def logits_of(tokens: Tensor) -> Tensor:
        mixture = attention(tokens, start, keys)
        stream = mixture.of(vectors).view(*mixture.queries.shape, -1)
        if mlp:
            stream = mlp(mixture, stream)
        if openings is not None:
            stream = torch.cat([torch.embedding(openings, tokens[:, :1]), stream], dim=1)
        for sublayer in sublayers:
            stream = sublayer(stream)
        return head(folding.normed(stream).flatten(0, 1))

    return logits_of
