import torch

from lengen_hpc.training.positions import Positions


class Decay(Positions):
    def __init__(self, architecture, rate: float = 0.5):
        super().__init__()
        self.rates = torch.nn.Parameter(torch.full((architecture.n_heads, 1, 1), rate))

    def bias(self, positions, layer):
        return -self.rates * (positions[:, None] - positions).abs()
