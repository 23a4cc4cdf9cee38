"""The sizes and options that define a transformer. A checkpoint stores them with the weights."""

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
    """Optional features of the transformer. A spec sets each by a parameter of the same name."""

    rope_base: float = FREQUENCY_BASE
    hard_alibi_heads: int | None = None
    """How many heads Hard-ALiBi limits to the nearest keys. None stands for half of them."""
    norm_type: Norm | None = None
    """The norm that is applied to the residual stream. None uses the block style's default."""
    qk_norm: QkNorm = "none"
    attention_scaling: AttentionScaling = "none"
    log_n_from: int | None = None
    """If set, log-n scaling only scales the queries after this position."""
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
    """`gelu` has LayerNorm before each sublayer. `geglu` has RMSNorm before and after each.

    `gpt2` is like `gelu`, but also scales down the initial weights of the MLP's output layer.
    """
    mlp_ratio: int = 3
    position: Encoding = "none"
    learned_positions: int = 0
    """The number of position embeddings, if `position` is `learned` or `coupled`."""
    position_levels: int = 1
    """How many positions a problem gives to each token, for an encoding that takes them."""
    fire_threshold: int = PUBLISHED_FIRE_THRESHOLD
    """The initial value of FIRE's learned threshold: the position from which FIRE interpolates."""
    options: TransformerOptions = NO_OPTIONS

    @property
    def embedding_std(self) -> float:
        """The standard deviation with which embeddings are initialized.

        It is 0.02, or 1 with GeGLU blocks. A GeGLU block adds vectors of scale 1 to the residual
        stream, and these would drown out smaller embeddings.
        """
        return 1.0 if self.block == "geglu" else INIT_STD

    @property
    def mlp_width(self) -> int:
        return self.mlp_ratio * self.n_embd if self.use_mlp else 0

    @property
    def is_one_attention(self) -> bool:
        """Whether the model has a single attention layer and no MLP."""
        return self.n_layers == 1 and not self.use_mlp

    @property
    def block_weights(self) -> int:
        """The number of entries in the weight matrices of one transformer block."""
        mlp_maps = 3 if self.block == "geglu" else 2
        return (4 * self.n_embd + mlp_maps * self.mlp_width) * self.n_embd

    @property
    def sublayers(self) -> int:
        """The number of attention layers and MLPs in the whole model."""
        return 2 * self.n_layers if self.use_mlp else self.n_layers

    @property
    def weights(self) -> int:
        tables = (self.vocab_size + self.position_levels * self.learned_positions) * self.n_embd
        norms = self.sublayers + 1 if self.use_layernorm else 0
        return self.n_layers * self.block_weights + tables + norms * self.n_embd


def suits_fast_path(architecture: Architecture) -> bool:
    """Return whether the fast gradient computation in `fast/folded/` supports this architecture.

    The model must have GELU blocks, no position encoding, and default `TransformerOptions`.
    """
    is_plain = architecture.block != "geglu" and architecture.options == NO_OPTIONS
    return is_plain and architecture.position == "none"
