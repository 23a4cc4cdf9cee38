"""The names of the built-in position encodings, and their default constants.

They are kept apart from `positions.py`, so that a spec can be checked without importing torch.
"""

from typing import Literal, get_args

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
    "coupled",
]

INDEX_ENCODINGS = tuple(name for name in get_args(Encoding) if name != "coupled")
"""The encodings that need no positions from the problem, and so work in every study."""
TABLE_ENCODINGS = ("learned", "coupled")
"""The encodings that learn a vector for each of `max_positions` positions."""
RELATIVE_ENCODINGS = ("rope", "alibi", "t5", "kerple", "fire")
"""The encodings that rotate or bias by positions, which all samples of a batch must share."""
RESCORING_ENCODINGS = ("forgetting", "cope")
"""The encodings that change attention scores by the tokens' content, not by their positions."""
PUBLISHED_FIRE_THRESHOLD = 512
FREQUENCY_BASE = 10_000
"""The base of sinusoidal positions, and by default of RoPE."""
