"""The folded path: the plain transformer's loss and gradients, computed with much less work.

The user docs call this the fast path. It applies to a model without position encodings. To "fold"
is to multiply weights together ahead of time. A "map" is a linear layer, and the "stream" is the
residual stream. The path rests on four facts.

1. The first attention sees only token embeddings. So its scores are a table over pairs of tokens,
   and the stream after it is a "mixture": a weighted sum of a few rows of a second table
   (`mixture.py`). A map of a mixture is the same weighted sum of the mapped rows, and a mixture's
   norm follows from the rows' dot products. So the next map, in the MLP or the output head, becomes
   a table too (`token_tables.py`).
2. A later attention needs only two products of its maps: query with key, and value with output.
   The last attention needs queries only at the scored positions (`layers.py`).
3. Every layer reads the stream through a LayerNorm, which ignores the mean. Suppose that everything
   added to the stream is centred, and that each LayerNorm's gain and bias move into the next map.
   Then a LayerNorm only rescales its input (`folding.py`).
4. These tables and products depend only on the weights, so they are computed once a step. The batch
   passes through them in chunks that fit the CPU's cache. Their gradients are then propagated to
   the weights once (`gradient.py`).

The work between the large matrix products runs as compiled loops on a CPU with a C compiler
(`fused.py`), and as torch operations elsewhere (`kernels.py`). In a backward pass, `to_x` names the
gradient with respect to `x`.
"""
