"""Two faster ways to compute the gradient of our transformer, if a user has not modified it.

The folded path (`folded/`) is for sorting without position encodings; the docs call it the fast
path. The packed path (`packed/`) is for samples of unequal lengths. Both give the same gradient as
the plain path, which is ordinary autograd through the model. `selector.py` chooses among the three.
"""
