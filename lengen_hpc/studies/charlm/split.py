"""The split of a corpus into training and validation text.

This module imports no torch, so that `submit` can check a corpus's length quickly.
"""


def training_characters(total: int) -> int:
    """Return how many characters are for training: the first 90 %. The rest is for validation."""
    return total * 9 // 10
