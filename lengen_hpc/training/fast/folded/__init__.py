"""The "folded path": a much faster way to compute the transformer's loss and gradients.

To "fold" is to multiply weights together ahead of time. This works for a model without position
encodings, and the user docs call it the fast path. It rests on four facts.

1. The first attention sees only token embeddings, so its scores are a table over pairs of tokens.
   After that attention, each vector of the residual stream is a weighted sum of a few rows of a
   second table (`mixture.py`). The next linear layer can be applied to that table once, instead of
   to every vector. The vectors' norms follow from the rows' dot products (`token_tables.py`).
2. A later attention needs only two products of its projections: query with key, and value with
   output. The last attention needs queries only at the positions with a target (`layers.py`).
3. Every layer reads the residual stream through a LayerNorm, which ignores the mean. So we centre
   everything that is added to the stream, and move each LayerNorm's gain and bias into the next
   linear layer. A LayerNorm then only rescales its input (`folding.py`).
4. These tables and products depend only on the weights, so they are computed once a step. The batch
   passes through them in chunks that fit the CPU's cache. Their gradients are then propagated to
   the weights once (`gradient.py`).

The work between the large matrix products runs as compiled loops on a CPU with a C compiler
(`fused.py`), and as torch operations elsewhere (`kernels.py`). In a backward pass, `to_x` names the
gradient with respect to `x`.
"""
