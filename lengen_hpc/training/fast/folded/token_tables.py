"""The first attention, and the norm and linear layer after it, as lookup tables over tokens.

Without position encodings, the first attention depends only on which tokens occur. Its output is a
`Mixture`: a weighted sum of a few rows of a table that is computed once for each training step.
"""

import math

import torch
from torch import Tensor

from lengen_hpc.training.fast.folded.folding import Folding, after_norm
from lengen_hpc.training.fast.folded.kernels import inverse_rms
from lengen_hpc.training.fast.folded.mixture import Mixture
from lengen_hpc.training.fast.gelu import gelu_
from lengen_hpc.training.fast.maps import Affine, output_maps
from lengen_hpc.training.transformer import Attention, Mlp


class TabledAttention:
    """The model's first attention, with its scores precomputed for every pair of tokens."""

    def __init__(self, attention: Attention, embeddings: Tensor, folding: Folding) -> None:
        query, key, value = (
            part.unflatten(-1, (attention.n_heads, -1)).transpose(0, 1)
            for part in attention.qkv(attention.norm(embeddings)).chunk(3, dim=-1)
        )
        scores = query @ key.mT / math.sqrt(query.shape[-1])
        self._scores = folding.keep(torch.cat(scores.unbind(), dim=1))
        self._first_rows = len(embeddings) * torch.arange(len(scores), device=scores.device)
        written = value @ output_maps(attention).mT
        self.table = folding.centred(torch.cat([*written, embeddings + attention.output.bias]))
        """The vectors from which the attention's output is summed.

        For each head, there is a row for each token: what attending to the token adds to the
        residual stream. The last rows are the tokens' embeddings, plus the output bias.
        """

    def __call__(self, tokens: Tensor, start: int, keys: int) -> Mixture:
        """Return the residual stream after this attention, at the positions from `start` on.

        Every token of a sample must occur among the sample's first `keys` tokens.
        """
        # Torch is slow along short rows, so the samples go last: (queries, heads, keys, samples).
        tokens = tokens.T.contiguous()
        rows = self._first_rows[:, None, None] + tokens[:keys]
        scores = _entries(self._scores, tokens[start:, None, None], rows)
        # A key that has occurred twice gets twice the weight, and one that comes later gets none.
        is_key = (tokens[:, None] == tokens[:keys]).to(scores.dtype)
        counts = is_key.cumsum(dim=0)[start:] / is_key[:keys].sum(dim=0)
        weights = (scores + counts.log()[:, None]).softmax(dim=2)
        parts = tokens[start:] + self._scores.shape[1], rows.flatten(0, 1), weights.flatten(1, 2)
        return Mixture(*(part.movedim(-1, 0).contiguous() for part in parts))


class TabledMap:
    """A norm and a linear layer, for inputs that are weighted sums of the rows of `table`.

    The layer is applied to the table once, instead of to every input.
    """

    def __init__(self, affine: Affine, table: Tensor, folding: Folding) -> None:
        self._eps = folding.eps
        self._mapped, self.bias = folding.keep(table @ affine.weight.T), folding.keep(affine.bias)

    def product(self, mixture: Mixture, stream: Tensor) -> Tensor:
        """Normalize the input vectors, and apply the linear layer without its bias.

        The input is passed in two forms. `mixture` has it as weighted sums of table rows. `stream`
        has it as ordinary vectors, which are used to compute the norm.
        """
        scale = None if self._eps is None else inverse_rms(stream, self._eps)
        return mixture.of(self._mapped, scale)


class TabledMlp:
    """The model's first MLP, with its hidden layer computed from a precomputed table."""

    def __init__(self, mlp: Mlp, table: Tensor, folding: Folding) -> None:
        hidden = after_norm(mlp.norm, mlp.hidden.weight, mlp.hidden.bias)
        self._hidden = TabledMap(hidden, table, folding)
        self._output = folding.writer(mlp.output.weight, mlp.output.bias)

    def __call__(self, mixture: Mixture, stream: Tensor) -> Tensor:
        hidden = gelu_(self._hidden.product(mixture, stream), self._hidden.bias)
        return self._output.added_to(stream, hidden)


class TabledHead:
    """The output head of a model with one attention and no MLP.

    It computes the logits from precomputed tables, and never forms the residual stream.
    """

    def __init__(self, head: Affine, table: Tensor, folding: Folding) -> None:
        self._eps = folding.eps
        self._logits, self._bias = folding.keep(table @ head.weight.T), folding.keep(head.bias)
        if self._eps is not None:
            self._products = folding.keep(table @ table.T / table.shape[1])

    def __call__(self, mixture: Mixture) -> Tensor:
        scale = None if self._eps is None else (self._mean_square(mixture) + self._eps).rsqrt()
        return mixture.of(self._logits, scale).add_(self._bias)

    def _mean_square(self, mixture: Mixture) -> Tensor:
        """Return the mean square of each residual stream vector, without forming the vectors.

        Each vector is a sum `own + written`: the token's own table row, plus the attention's
        output. So |own + written|^2 = |own|^2 + 2 own.written + |written|^2. All three terms follow
        from the precomputed dot products of the table's rows.
        """
        own, keys, weights = mixture.queries[:, :, None], mixture.keys, mixture.weights
        own_with_keys = _entries(self._products, own, keys[:, None])
        keys_with_keys = _entries(self._products, keys[:, :, None], keys[:, None])
        written = torch.baddbmm(own_with_keys, weights, keys_with_keys, beta=2) * weights
        return _entries(self._products, own, own) + written.sum(dim=-1, keepdim=True)


def _entries(table: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return `table[rows, columns]`, with a faster and deterministic backward pass."""
    indices = rows * table.shape[1] + columns
    return table.flatten().gather(0, indices.flatten()).view(indices.shape)
