"""Pretrained models of the transformers library, for the studies `pretrained` and `rope`.

Only `network` and `scaling` import torch.
"""
