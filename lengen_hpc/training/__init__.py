"""What the trained studies share: the models, the one loop of `recipe.py`, and its parts.

A spec is read without torch, so `study`, `params`, `parts`, `cost` and what they import need none.
"""
