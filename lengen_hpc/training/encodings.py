"""The position encodings by name. This needs no torch, so that a study's parameters can use it."""

from typing import Literal

Encoding = Literal["none", "learned", "sinusoidal", "rope", "alibi", "t5", "kerple", "fire"]

PUBLISHED_FIRE_THRESHOLD = 512
