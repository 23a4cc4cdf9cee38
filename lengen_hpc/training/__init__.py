"""Models, position encodings, the training loop and scoring, shared by the studies that train.

The training loop is in `loop.py`, and `recipe.py` gives it a model that is trained from scratch.

Reading a spec must not import torch. So the modules `study` and `params` import torch only inside
functions. The same rule holds for every module that these two import.
"""
