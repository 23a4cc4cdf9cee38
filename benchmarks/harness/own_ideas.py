"""Encodings and a model as a user would write them, for `methods.py` to time."""

from torch import Tensor, nn

from lengen_hpc.training.positions import Alibi, Rope

MOST_TOKENS = 512


class OwnAlibi(Alibi):
    """ALiBi under another name, so that it counts as a user's code."""


class OwnRope(Rope):
    """RoPE under another name, so that it counts as a user's code."""


class Encoder(nn.Module):
    """A causal language model made of torch's own transformer layers."""

    def __init__(self, vocab_size: int, width: int = 64) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab_size, width)
        self.positions = nn.Embedding(MOST_TOKENS, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(width, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        length = tokens.shape[1]
        stream = self.tokens(tokens) + self.positions.weight[:length]
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        for layer in self.layers:
            stream = layer(stream, mask, is_causal=True)
        logits: Tensor = self.head(stream)
        return logits
