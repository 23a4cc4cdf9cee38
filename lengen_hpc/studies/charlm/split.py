"""Where a corpus is split. This needs no library, since both `submit` and the task ask."""


def training_characters(total: int) -> int:
    """Return how many characters are for training: the first 90 %. The rest is for validation."""
    return total * 9 // 10
