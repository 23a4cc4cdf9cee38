"""Two faster ways to compute the gradient of our transformer, if a user has not modified it.

The "plain path" is ordinary autograd through the model. Both faster ways give the same gradient.

The "folded path" (`folded/`) multiplies weights together ahead of time. It is for the sorting study
without position encodings, and the docs call it the fast path.

The "packed path" (`packed/`) skips the padding in a batch of samples of unequal lengths.

`selector.py` chooses among the three paths.
"""
