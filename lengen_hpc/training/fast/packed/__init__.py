"""The "packed path": computing the transformer's loss and gradients without a batch's padding.

A token is "scored" if it has a target, and "real" if it is not padding. The packed path supports
every model option and every built-in position encoding. It saves work in three ways.

1. Padding. The real tokens of all samples are packed as the rows of one matrix. Only attention
   needs them sample by sample. Attention is a compiled loop where possible (`attention.py`).
   Otherwise it pads a few groups of samples of similar length (`packing.py`), and takes a few of
   their queries at a time (`tiles.py`).
2. Tokens that are not scored. In the last layer they serve only as keys and values, so they get no
   query, no MLP and no logits (`gradient.py`).
3. The key and value projections of a model with one head. They are merged into the query and output
   projections (`gradient.py`).
"""
