"""The fast path's entry point: fold the model, and pass a batch through it in chunks."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from lengen_hpc.training.architecture import Architecture, suits_fast_path
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.fast.compiler import can_fuse
from lengen_hpc.training.fast.folded import fused
from lengen_hpc.training.fast.folded.folding import Folding, after_norm
from lengen_hpc.training.fast.folded.kernels import cross_entropy_
from lengen_hpc.training.fast.folded.layers import FoldedMlp, MergedAttention
from lengen_hpc.training.fast.folded.token_tables import TabledAttention, TabledHead, TabledMlp
from lengen_hpc.training.fast.maps import Affine
from lengen_hpc.training.fast.products import fastest_library
from lengen_hpc.training.transformer import Block, Transformer

# The size of a chunk's largest tensor. Less loses time in Python, and more misses the cache.
CHUNK_ELEMENTS = 2**20


def can_fold(model: Transformer) -> bool:
    """Whether `backpropagate`, which never calls `forward`, gives this stock model's gradient."""
    trains_all = all(each.requires_grad and not each._backward_hooks for each in model.parameters())
    return trains_all and suits_fast_path(model.architecture)


def folded_gradient(model: Transformer, batch: Batch, micro_batch_size: int | None) -> Tensor:
    """An `AddGradient` for samples of a prompt, a separator and the prompt in another order."""
    keys = batch.targets.shape[1] + 1
    is_all_tables = model.architecture.is_one_attention
    with fastest_library() if batch.tokens.is_cpu and not is_all_tables else nullcontext():
        return backpropagate(
            model, batch.tokens, batch.targets, keys=keys, max_chunk=micro_batch_size
        )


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
    # A model that is all tables has no use for a compiler but this, which is not worth the wait.
    is_fused = not model.architecture.is_one_attention and can_fuse(
        model.tokens.weight, answers.numel()
    )
    loss_of, losses = fused.cross_entropy_ if is_fused else cross_entropy_, []
    for some_tokens, some_answers in zip(tokens.chunk(chunks), answers.chunk(chunks), strict=True):
        logits = logits_of(some_tokens)
        loss, gradient = loss_of(logits, some_answers.flatten())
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
    if model.architecture.is_one_attention:
        tabled_head = TabledHead(head, attention.table, folding)
        return lambda tokens: tabled_head(attention(tokens, -scored, keys))

    vectors = folding.keep(attention.table)
    mlp = TabledMlp(first.mlp, attention.table, folding) if first.mlp else None
    start, openings = (0 if later else -scored), None
    if mlp and later:
        # The first position sees itself alone, so for it even the MLP is a table.
        start, openings = 1, folding.keep(folding.centred(first(embeddings[:, None])[:, 0]))
    layers = []
    for block in later:
        outputs = scored if block is later[-1] else None
        table = attention.table if block is later[0] and not mlp else None
        merged = MergedAttention(block.attention, folding, outputs, table)
        layers.append((merged, FoldedMlp(block.mlp, folding) if block.mlp else None))
    head = folding.reader(_widened(head))

    def logits_of(tokens: Tensor) -> Tensor:
        mixture = attention(tokens, start, keys)
        stream = mixture.of(vectors).view(*mixture.queries.shape, -1)
        if mlp:
            stream = mlp(mixture, stream)
        if openings is not None:
            stream = torch.cat([torch.embedding(openings, tokens[:, :1]), stream], dim=1)
        for merged, folded in layers:
            stream = merged(stream, mixture)
            stream = folded(stream) if folded else stream
        return head(folding.normed(stream).flatten(0, 1))

    return logits_of


def _widened(head: Affine) -> Affine:
    """Add tokens of probability 0, since a product with 132 columns is faster than with 129."""
    extra = -len(head.bias) % 4
    bias = functional.pad(head.bias, (0, extra), value=-math.inf)
    return Affine(functional.pad(head.weight, (0, 0, 0, extra)), bias)
