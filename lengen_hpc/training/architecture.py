"""The shape of a transformer, as its checkpoint records it."""

from dataclasses import dataclass
from typing import Literal

from lengen_hpc.training.encodings import FREQUENCY_BASE, PUBLISHED_FIRE_THRESHOLD, Encoding

INIT_STD = 0.02

BlockStyle = Literal["gelu", "geglu", "gpt2"]
Norm = Literal["layernorm", "rmsnorm"]
QkNorm = Literal["none", Norm]
AttentionScaling = Literal["none", "ssmax", "log_n"]
AttentionGate = Literal["none", "head", "element"]
Precision = Literal["auto", "fp32", "bf16"]


@dataclass(frozen=True, kw_only=True)
class TransformerOptions:
    """Departures from the plain transformer. Each is a parameter of the same name."""

    rope_base: float = FREQUENCY_BASE
    hard_alibi_heads: int | None = None
    """How many heads Hard-ALiBi limits to the nearest keys. None stands for half of them."""
    norm_type: Norm | None = None
    """The kind of every norm of the residual stream. None stands for the block's own."""
    qk_norm: QkNorm = "none"
    attention_scaling: AttentionScaling = "none"
    log_n_from: int | None = None
    """If set, log-n scaling leaves the queries up to this position as they are."""
    attention_gate: AttentionGate = "none"
    dropout: float = 0


NO_OPTIONS = TransformerOptions()


@dataclass(frozen=True, kw_only=True)
class Architecture:
    vocab_size: int
    n_embd: int
    n_heads: int
    n_layers: int
    use_mlp: bool = True
    use_layernorm: bool = True
    block: BlockStyle = "gelu"
    """GELU with LayerNorm before each sublayer, or GeGLU with RMSNorm before and after.

    `gpt2` is `gelu` with the MLP's output map initialized as small as the attention's.
    """
    mlp_ratio: int = 3
    position: Encoding = "none"
    learned_positions: int = 0
    """The number of position embeddings, if `position` is `learned`."""
    fire_threshold: int = PUBLISHED_FIRE_THRESHOLD
    """Where FIRE's learned threshold starts. Before that position, it does not interpolate."""
    options: TransformerOptions = NO_OPTIONS

    @property
    def embedding_std(self) -> float:
        """The initial std of embeddings. GeGLU's updates have norm 1, which would swamp 0.02."""
        return 1.0 if self.block == "geglu" else INIT_STD

    @property
    def mlp_width(self) -> int:
        return self.mlp_ratio * self.n_embd * self.use_mlp

    @property
    def is_one_attention(self) -> bool:
        """Whether nothing but one attention lies between the embedding and the head."""
        return self.n_layers == 1 and not self.use_mlp

    @property
    def block_weights(self) -> int:
        """The number of weights in one block's matrices."""
        mlp_maps = 3 if self.block == "geglu" else 2
        return (4 * self.n_embd + mlp_maps * self.mlp_width) * self.n_embd

    @property
    def weights(self) -> int:
        tables = (self.vocab_size + self.learned_positions) * self.n_embd
        norms = self.n_layers * (1 + self.use_mlp) + 1 if self.use_layernorm else 0
        return self.n_layers * self.block_weights + tables + norms * self.n_embd


def suits_fast_path(architecture: Architecture) -> bool:
    """Whether the fast path can compute this transformer: it has no positions and no options."""
    is_plain = architecture.block != "geglu" and architecture.options == NO_OPTIONS
    return is_plain and architecture.position == "none"
