"""Position encodings. Each acts on the embeddings, on queries and keys, or on the scores.

`places` are the tokens' positions, which never descend: 0, 1, 2, ... unless they are randomized.
`Learned` alone also takes a row of any places for each sample.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.training.architecture import INIT_STD, Architecture
from lengen_hpc.training.encodings import Encoding

FREQUENCY_BASE = 10_000
# Scoring draws random positions afresh for so many samples, so that no one draw decides a score.
SAMPLES_PER_DRAW = 10


class Positions(nn.Module):
    """No encoding, which leaves the causal mask as the only hint of order."""

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__()

    def embed(self, stream: Tensor, places: Tensor) -> Tensor:
        return stream

    def rotate(self, vectors: Tensor, places: Tensor) -> Tensor:
        return vectors

    def bias(self, places: Tensor, layer: int) -> Tensor | None:
        """Added to the scaled scores; shape (heads, queries, keys)."""
        return None


class Learned(Positions):
    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        shape = (architecture.learned_positions, architecture.n_embd)
        self.weight = _normal(shape, architecture.embedding_std, generator)

    def embed(self, stream: Tensor, places: Tensor) -> Tensor:
        return stream + functional.embedding(places, self.weight)


class Sinusoidal(Positions):
    """Vaswani et al., arXiv 1706.03762."""

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        # The size of a new token embedding, which larger waves would drown.
        self.amplitude = architecture.embedding_std * math.sqrt(2)

    def embed(self, stream: Tensor, places: Tensor) -> Tensor:
        angles = _angles(places, stream.shape[-1])
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)
        return stream + self.amplitude * waves[..., : stream.shape[-1]]


class Rope(Positions):
    """Su et al., arXiv 2104.09864. A head's two halves are the two coordinates of its planes."""

    def rotate(self, vectors: Tensor, places: Tensor) -> Tensor:
        angles = _angles(places, vectors.shape[-1])
        (x, y), cos, sin = vectors.chunk(2, dim=-1), angles.cos(), angles.sin()
        return torch.cat([x * cos - y * sin, x * sin + y * cos], dim=-1).to(vectors.dtype)


class Alibi(Positions):
    """Press et al., arXiv 2108.12409."""

    slopes: Tensor

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        heads = architecture.n_heads
        power = 2 ** (heads.bit_length() - 1)
        # Heads beyond a power of two get the slopes that lie between those of the others.
        steps = [*range(1, power + 1), *(extra + 0.5 for extra in range(heads - power))]
        slopes = 2 ** (-8 * torch.tensor(steps) / power)
        self.register_buffer("slopes", slopes[:, None, None], persistent=False)

    def bias(self, places: Tensor, layer: int) -> Tensor:
        return -self.slopes * _distances(places)


class T5Buckets(Positions):
    """Raffel et al., arXiv 1910.10683."""

    BUCKETS, EXACT, FAR = 32, 16, 128

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        self.weight = _normal((self.BUCKETS, architecture.n_heads), INIT_STD, generator)

    def bias(self, places: Tensor, layer: int) -> Tensor:
        distances = _distances(places)
        share = (distances / self.EXACT).clamp(min=1).log() / math.log(self.FAR / self.EXACT)
        buckets = distances.clamp(max=self.EXACT) + (share * (self.BUCKETS - self.EXACT)).long()
        return functional.embedding(buckets.clamp(max=self.BUCKETS - 1), self.weight).movedim(-1, 0)


class KerpleLog(Positions):
    """Chi et al., arXiv 2205.09921."""

    LEAST = 0.01

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        self.height = _uniform((architecture.n_heads, 1, 1), 0, 2, generator)
        self.rate = _uniform((architecture.n_heads, 1, 1), 0, 1, generator)

    def bias(self, places: Tensor, layer: int) -> Tensor:
        # Reflected at the bound, since below a clamp there would be no gradient to come back by.
        height, rate = (self.LEAST + (each - self.LEAST).abs() for each in (self.height, self.rate))
        return -height * torch.log1p(rate * _distances(places))


class Fire(Positions):
    """Li et al., arXiv 2310.04418. Unlike the other biases, each layer has its own."""

    HIDDEN, FIRST_RATE, EPS = 32, 0.1, 1e-6

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        layers, heads, bound = architecture.n_layers, architecture.n_heads, self.HIDDEN**-0.5
        self.first_threshold = architecture.fire_threshold
        # Learned as a factor, since Adam moves a number by about the learning rate at each step.
        self.threshold_factor = nn.Parameter(torch.ones(layers))
        self.rate = nn.Parameter(torch.full((layers,), self.FIRST_RATE))
        # As `nn.Linear` starts, but from the run's own generator.
        self.hidden_weight = _uniform((layers, self.HIDDEN), -1, 1, generator)
        self.hidden_bias = _uniform((layers, self.HIDDEN), -1, 1, generator)
        self.output_weight = _uniform((layers, heads, self.HIDDEN), -bound, bound, generator)

    def bias(self, places: Tensor, layer: int) -> Tensor:
        rate = self.rate[layer].abs()
        threshold = self.threshold_factor[layer].abs() * self.first_threshold
        reach = torch.log1p(rate * places[:, None].maximum(threshold))
        share = torch.log1p(rate * _distances(places)) / (reach + self.EPS)
        hidden = (share[..., None] * self.hidden_weight[layer] + self.hidden_bias[layer]).relu()
        # An output bias would add the same to all of a query's scores, which softmax ignores.
        return functional.linear(hidden, self.output_weight[layer]).movedim(-1, 0)


ENCODINGS: dict[Encoding, type[Positions]] = {
    "none": Positions,
    "learned": Learned,
    "sinusoidal": Sinusoidal,
    "rope": Rope,
    "alibi": Alibi,
    "t5": T5Buckets,
    "kerple": KerpleLog,
    "fire": Fire,
}


def random_places(count: int, below: int, generator: torch.Generator) -> Tensor:
    """Randomized positions (Ruoss et al., arXiv 2305.16843): distinct, and in ascending order."""
    lots = torch.rand(below, generator=generator, device=generator.device)
    return lots.topk(count).indices.sort().values


def _distances(places: Tensor) -> Tensor:
    """From each query back to each key; 0 for the keys after it, which are masked."""
    return (places[:, None] - places).clamp(min=0)


def _angles(places: Tensor, width: int) -> Tensor:
    """In float32 even under autocast: bf16 cannot tell position 257 from 256."""
    exponents = torch.arange(0, width, 2, device=places.device) / width
    return places[..., None] * torch.pow(FREQUENCY_BASE, -exponents)


def _normal(shape: tuple[int, ...], std: float, generator: torch.Generator | None) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).normal_(std=std, generator=generator))


def _uniform(
    shape: tuple[int, ...], low: float, high: float, generator: torch.Generator | None
) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(low, high, generator=generator))
