"""The position encodings by name. This needs no torch, so that a study's parameters can use it."""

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
"""These read the tokens, and not their positions."""
PUBLISHED_FIRE_THRESHOLD = 512
FREQUENCY_BASE = 10_000
"""The base of sinusoidal positions, and by default of RoPE."""
