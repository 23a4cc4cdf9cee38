"""The names of the built-in position encodings, and their default constants.

They are kept apart from `positions.py`, so that a spec can be checked without importing torch.
"""

from typing import Literal

Encoding = Literal[
    "none",
    "learned",
    "sinusoidal",
    "rope",
    "alibi",
    "t5",
    "kerple",
    "fire",
    "hard_alibi",
    "stick_breaking",
    "forgetting",
    "cope",
]

RESCORING_ENCODINGS = ("forgetting", "cope")
"""The encodings that change attention scores by the tokens' content, not by their positions."""
PUBLISHED_FIRE_THRESHOLD = 512
FREQUENCY_BASE = 10_000
"""The base of sinusoidal positions, and by default of RoPE."""
