"""Models, position encodings, the training loop and scoring, shared by the studies that train.

The training loop is in `recipe.py`.

Reading a spec must not import torch. So the modules `study`, `params`, `parts` and `cost` import
torch only inside functions. The same rule holds for every module that these four import.
"""
