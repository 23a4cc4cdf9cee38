"""What the trained studies share: the transformer, the training loop and the evaluator.

`architecture`, `cost`, `encodings`, `params` and `study` load without torch.
"""
