"""Computing a batch's gradient from lookup tables and merged layers, for speed.

The tables and merged layers are precomputed ("folded") from the weights. The batch then passes
through them in chunks. `__init__.py` explains the method.
"""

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

# The size of a chunk's largest tensor. Smaller chunks lose time in Python, and larger ones do not
# fit the CPU's cache.
CHUNK_ELEMENTS = 2**20


def can_fold(model: Transformer) -> bool:
    """Return whether `folded_gradient` computes the right gradient for this model.

    The architecture must be supported, and no weight may be frozen or have a backward hook. The
    caller must already have checked that no user code has changed the model.
    """
    trains_all = all(
        parameter.requires_grad and not parameter._backward_hooks
        for parameter in model.parameters()
    )
    return trains_all and suits_fast_path(model.architecture)


def folded_gradient(model: Transformer, batch: Batch, micro_batch_size: int | None) -> Tensor:
    """Add the batch's gradient to the model, using precomputed lookup tables. Return the loss.

    Each sample must consist of a prompt, a separator, and the prompt's tokens in another order.
    """
    keys = batch.targets.shape[1] + 1
    has_large_products = batch.tokens.is_cpu and not model.architecture.is_one_attention
    with fastest_library() if has_large_products else nullcontext():
        return backpropagate(
            model, batch.tokens, batch.targets, keys=keys, max_chunk=micro_batch_size
        )


def backpropagate(
    model: Transformer, tokens: Tensor, answers: Tensor, *, keys: int, max_chunk: int | None = None
) -> Tensor:
    """Add the gradient of the mean cross-entropy to the model's gradients, and return the loss.

    `answers` holds the targets of each sample's last positions. `keys` is a number of tokens: every
    token of a sample must occur among the sample's first `keys` tokens. At most `max_chunk` samples
    are processed at a time.
    """
    folding = Folding(model)
    logits_of = _fold(model, folding, scored=answers.shape[1], keys=keys)
    chunks = math.ceil(len(tokens) / (max_chunk or len(tokens)))
    if tokens.is_cpu:
        chunks = max(chunks, _chunks_that_fit_the_cache(model.architecture, tokens, answers))
    # A model with one attention and no MLP would compile only for the loss, which does not pay.
    is_fused = not model.architecture.is_one_attention and can_fuse(
        model.tokens.weight, answers.numel()
    )
    loss_of = fused.cross_entropy_ if is_fused else cross_entropy_
    losses = []
    for token_chunk, answer_chunk in zip(tokens.chunk(chunks), answers.chunk(chunks), strict=True):
        logits = logits_of(token_chunk)
        loss, gradient = loss_of(logits, answer_chunk.flatten())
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
    """Precompute lookup tables and merged layers, and return a function from tokens to logits.

    The function gives logits only for the last `scored` positions of each sample.
    """
    embeddings = model.tokens.weight
    first, *later = cast(Iterable[Block], model.blocks)
    attention = TabledAttention(first.attention, embeddings, folding)
    head = after_norm(model.norm, embeddings, embeddings.new_zeros(len(embeddings)))
    if model.architecture.is_one_attention:
        tabled_head = TabledHead(head, attention.table, folding)
        return lambda tokens: tabled_head(attention(tokens, -scored, keys))

    vectors = folding.keep(attention.table)
    mlp = TabledMlp(first.mlp, attention.table, folding) if first.mlp else None
    start = 0 if later else -scored
    first_position_table = None
    if mlp and later:
        # The first position attends only to itself, so the whole first block is a table there.
        start = 1
        first_position_table = folding.keep(folding.centred(first(embeddings[:, None])[:, 0]))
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
        if first_position_table is not None:
            first_position = torch.embedding(first_position_table, tokens[:, :1])
            stream = torch.cat([first_position, stream], dim=1)
        for merged_attention, folded_mlp in layers:
            stream = merged_attention(stream, mixture)
            if folded_mlp:
                stream = folded_mlp(stream)
        return head(folding.normed(stream).flatten(0, 1))

    return logits_of


def _widened(head: Affine) -> Affine:
    """Pad the output head to a multiple of four tokens. The added tokens have probability 0.

    A matrix product with 132 columns is faster than one with 129.
    """
    extra = -len(head.bias) % 4
    bias = functional.pad(head.bias, (0, extra), value=-math.inf)
    return Affine(functional.pad(head.weight, (0, 0, 0, extra)), bias)
