"""The shape of a transformer, as its checkpoint records it."""

from dataclasses import dataclass

from lengen_hpc.training.encodings import PUBLISHED_FIRE_THRESHOLD, Encoding

INIT_STD = 0.02
MLP_EXPANSION = 3


@dataclass(frozen=True, kw_only=True)
class Architecture:
    vocab_size: int
    n_embd: int
    n_heads: int
    n_layers: int
    use_mlp: bool
    use_layernorm: bool
    position: Encoding = "none"
    learned_positions: int = 0
    """Rows of the table, for `learned`."""
    fire_threshold: int = PUBLISHED_FIRE_THRESHOLD
    """Where FIRE's learned threshold starts. Before that position, it does not interpolate."""
