"""The LSTM baseline of Delétang et al., arXiv 2207.02098."""

from torch import Tensor, nn
from torch.nn import functional


class Lstm(nn.Module):
    """An LSTM over one-hot tokens, followed by a ReLU and a linear layer that gives the logits."""

    def __init__(self, vocab_size: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(vocab_size, hidden, layers, batch_first=True)
        self.head = nn.Linear(hidden, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        one_hot = functional.one_hot(tokens, self.head.out_features).to(self.head.weight.dtype)
        states, _ = self.lstm(one_hot)
        logits: Tensor = self.head(states.relu())
        return logits
