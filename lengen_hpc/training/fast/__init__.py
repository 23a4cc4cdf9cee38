"""Faster ways to compute a model's gradients and logits. All give the results of the plain path.

The "plain path" is ordinary autograd through the model's `forward`, on a padded batch.

The "folded path" (`folded/`) multiplies weights together ahead of time. It is for the sorting study
without position encodings, and the docs call it the fast path.

The "packed path" (`packed/`) runs our transformer on the real tokens alone, with any encoding.

The "grouped path" (`grouped.py`) runs any model on groups of samples of similar length, with the
faster operations of `substitutes.py`.

`selector.py` chooses the path for training, and `scoring.py` the path for scoring. Where a user's
code is involved, `agreement.py` first compares the path with the plain one.
"""
