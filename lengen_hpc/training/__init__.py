"""What the trained studies share: the transformer, the training loop and the evaluator.

`architecture`, `cost`, `encodings`, `study` and the modules of parameters load without torch.
"""
