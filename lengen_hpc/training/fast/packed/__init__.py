"""The packed path: the plain transformer's loss and gradients, for samples of unequal lengths.

It holds for every encoding and option, and leaves out three kinds of work.

1. Padding. The real tokens of all samples are the rows of one matrix. Only attention needs them
   sample by sample. It is a compiled loop where it can be (`attention.py`), and otherwise pads a
   few groups of samples of like length (`packing.py`).
2. Tokens that are not scored. In the last layer they are only keys and values, so they get no
   query, no MLP and no logits. (`gradient.py`)
3. With one head, the maps to keys and values, which merge into the other two. (`gradient.py`)
"""
