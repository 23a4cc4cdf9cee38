"""Models, position encodings, the training loop and scoring, shared by the studies that train.

The loop is in `recipe.py`. Reading a spec must not import torch, so `study`, `params`, `parts` and
`cost`, and the modules that they import, do not import torch at the top level.
"""
