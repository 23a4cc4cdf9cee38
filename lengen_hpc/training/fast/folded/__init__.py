"""The fast path: the plain transformer's loss and gradients, with most of the work left out.

It holds for a model without positions, and rests on four facts.

1. The first attention sees tokens alone. Its scores are a table over pairs of tokens, and the
   residual stream after it is a weighted sum of a few rows of another (`mixture.py`). A linear map
   of such a sum is the same sum of mapped rows, and its norm comes from the rows' dot products. So
   the next linear map, the MLP's or the head's, becomes a table too. (`token_tables.py`)
2. A later attention needs only the products of its query and key maps, and of its value and output
   maps. The last needs only the queries that are scored. (`layers.py`)
3. Only LayerNorms read the stream, and they ignore its mean. If all that writes to it is centred,
   and each gain and bias moves into the next map, a norm is just a change of length. (`folding.py`)
4. All those tables and products depend on the weights alone. They are made once a step; the batch
   passes through them in chunks that fit the cache; and their gradients go back to the weights
   once. (`gradient.py`)

Between the large products, a chunk's other passes are compiled loops on a CPU that has a C compiler
(`fused.py`), and torch's operations elsewhere (`kernels.py`).
"""
