"""Position encodings. Each acts on the embeddings, on queries and keys, or on attention scores.

The argument `positions` has one position for each token, in ascending order. These are 0, 1, 2,
..., unless positions are randomized. All samples of a batch share them, but with random offsets,
`embed` gets a row for each sample.

An encoding that sets `takes_positions` gets the problem's own positions instead, in every method.
They have the shape (samples, tokens) or (samples, tokens, levels), and may be in any order.

The argument `stream` is the residual stream.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from lengen_hpc.errors import InputError
from lengen_hpc.training.architecture import INIT_STD, Architecture
from lengen_hpc.training.encodings import FREQUENCY_BASE, Encoding


class Positions(nn.Module):
    """The base class of position encodings.

    A subclass overrides any of `embed`, `rotate`, `bias` and `rescore`. The base class itself
    encodes nothing, so only the causal mask shows the order of tokens.
    """

    takes_positions = False
    """Whether the encoding gets the positions that the problem gives, in place of 0, 1, 2, ..."""

    def __init__(
        self, architecture: Architecture | None = None, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()

    def embed(self, stream: Tensor, positions: Tensor) -> Tensor:
        """Return the token embeddings with the encoding added."""
        return stream

    def rotate(self, vectors: Tensor, positions: Tensor) -> Tensor:
        """Return queries or keys with the encoding applied."""
        return vectors

    def bias(self, positions: Tensor, layer: int) -> Tensor | None:
        """Return what is added to the attention scores, in the shape (heads, queries, keys)."""
        return None

    def rescore(self, scores: Tensor, queries: Tensor, inputs: Tensor, layer: int) -> Tensor:
        """Return the attention scores that go into the softmax, in the same shape as `scores`.

        `scores` has the shape (samples, heads, queries, keys), and is -inf at masked keys. `inputs`
        is the layer's normalized input, of shape (samples, keys, n_embd). When decoding with a
        key-value cache, there are queries only for the newest tokens.
        """
        return scores

    @property
    def rescores(self) -> bool:
        """Whether a subclass overrides `rescore`. If so, torch's fused attention cannot be used."""
        return type(self).rescore is not Positions.rescore


class Learned(Positions):
    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        shape = (architecture.learned_positions, architecture.n_embd)
        self.weight = _normal(shape, architecture.embedding_std, generator)

    def embed(self, stream: Tensor, positions: Tensor) -> Tensor:
        if positions.dim() == 1 and len(positions) > len(self.weight):
            raise InputError(
                f"{len(positions)} tokens need more than the {len(self.weight)} learned positions "
                "that the model has; give a shorter input, or train with a larger max_positions"
            )
        return stream + functional.embedding(_one_level(positions), self.weight)


class Coupled(Learned):
    """Position coupling (Cho et al., arXiv 2405.20671): learned vectors for a problem's positions.

    Each level of the positions has its own table, and a token gets the sum of its levels' vectors.
    The tables lie side by side in `weight`, so that a later stage can add rows to all of them.
    """

    takes_positions = True

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        self.levels = architecture.position_levels
        super().__init__(replace(architecture, n_embd=self.levels * architecture.n_embd), generator)

    def embed(self, stream: Tensor, positions: Tensor) -> Tensor:
        by_level = positions.unbind(2) if positions.dim() == 3 else (positions,)
        if len(by_level) != self.levels:
            raise InputError(
                f"the model has {self.levels} as its number of levels of positions, and the "
                f"problem gives {len(by_level)}; use the problem that the model was trained on"
            )
        # On a GPU, this check would wait for the result.
        if positions.is_cpu and (highest := int(positions.max())) >= len(self.weight):
            raise InputError(
                f"the position {highest} is beyond the model's table, which ends at "
                f"{len(self.weight) - 1}; give a shorter input, or train with a larger "
                "max_positions"
            )
        for of_level, table in zip(by_level, self.weight.chunk(self.levels, dim=1), strict=True):
            stream = stream + functional.embedding(of_level, table)
        return stream


class Sinusoidal(Positions):
    """Adds fixed sine and cosine waves to the embeddings (Vaswani et al., arXiv 1706.03762)."""

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        # The waves are as large as an initial token embedding, which larger waves would swamp.
        self.amplitude = architecture.embedding_std * math.sqrt(2)

    def embed(self, stream: Tensor, positions: Tensor) -> Tensor:
        angles = _angles(_one_level(positions), stream.shape[-1], FREQUENCY_BASE)
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)
        return stream + self.amplitude * waves[..., : stream.shape[-1]]


class Rope(Positions):
    """Rotary position embedding (Su et al., arXiv 2104.09864).

    Dimension i of a head is rotated together with dimension i + width / 2.
    """

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        self.base = architecture.options.rope_base

    def rotate(self, vectors: Tensor, positions: Tensor) -> Tensor:
        angles = _angles(_for_heads(positions), vectors.shape[-1], self.base)
        cos, sin = angles.cos(), angles.sin()
        # Each pair (x, y) becomes (x cos - y sin, y cos + x sin).
        partners = vectors.roll(angles.shape[-1], dims=-1)
        rotated = vectors * torch.cat([cos, cos], -1) + partners * torch.cat([-sin, sin], -1)
        return rotated.to(vectors.dtype)


class Alibi(Positions):
    """ALiBi: lowers attention scores linearly with distance (Press et al., arXiv 2108.12409)."""

    slopes: Tensor

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        heads = architecture.n_heads
        power = 2 ** (heads.bit_length() - 1)
        # Heads beyond a power of two get the slopes that lie between those of the others.
        steps = [*range(1, power + 1), *(extra + 0.5 for extra in range(heads - power))]
        slopes = 2 ** (-8 * torch.tensor(steps) / power)
        self.register_buffer("slopes", slopes[:, None, None], persistent=False)

    def bias(self, positions: Tensor, layer: int) -> Tensor:
        return -self.slopes * _distances(positions)


class HardAlibi(Positions):
    """Hard-ALiBi (Jelassi et al., arXiv 2402.01032): head number h sees only the last h tokens.

    That applies to the first `hard_alibi_heads` heads, by default half. The rest see all tokens.
    """

    windows: Tensor

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        heads = torch.arange(1, architecture.n_heads + 1)
        limited = architecture.options.hard_alibi_heads or max(1, architecture.n_heads // 2)
        windows = torch.where(heads <= limited, heads, math.inf)
        self.register_buffer("windows", windows[:, None, None], persistent=False)

    def bias(self, positions: Tensor, layer: int) -> Tensor:
        tokens = torch.arange(token_count(positions), device=positions.device)
        return torch.where(_distances(tokens) < self.windows, 0, -math.inf)


class T5Buckets(Positions):
    """T5's learned attention bias per bucket of distances (Raffel et al., arXiv 1910.10683)."""

    BUCKETS, EXACT, FAR = 32, 16, 128

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        self.weight = _normal((self.BUCKETS, architecture.n_heads), INIT_STD, generator)

    def bias(self, positions: Tensor, layer: int) -> Tensor:
        distances = _distances(positions)
        share = (distances / self.EXACT).clamp(min=1).log() / math.log(self.FAR / self.EXACT)
        buckets = distances.clamp(max=self.EXACT) + (share * (self.BUCKETS - self.EXACT)).long()
        return _heads_first(functional.embedding(buckets.clamp(max=self.BUCKETS - 1), self.weight))


class KerpleLog(Positions):
    """KERPLE: a learned attention bias, logarithmic in distance (Chi et al., arXiv 2205.09921)."""

    MINIMUM = 0.01

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        self.height = _uniform((architecture.n_heads, 1, 1), 0, 2, generator)
        self.rate = _uniform((architecture.n_heads, 1, 1), 0, 1, generator)

    def bias(self, positions: Tensor, layer: int) -> Tensor:
        # Reflected at the bound, since a clamped value would get no gradient.
        height, rate = (
            self.MINIMUM + (value - self.MINIMUM).abs() for value in (self.height, self.rate)
        )
        return -height * torch.log1p(rate * _distances(positions))


class Fire(Positions):
    """FIRE (Li et al., arXiv 2310.04418): a small MLP maps distance to an attention bias.

    Each layer has its own MLP.
    """

    HIDDEN, INITIAL_RATE, EPS = 32, 0.1, 1e-6

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        layers, heads, bound = architecture.n_layers, architecture.n_heads, self.HIDDEN**-0.5
        self.first_threshold = architecture.fire_threshold
        # Learned as a factor, since Adam moves a number by about the learning rate at each step.
        self.threshold_factor = nn.Parameter(torch.ones(layers))
        self.rate = nn.Parameter(torch.full((layers,), self.INITIAL_RATE))
        # Initialized like `nn.Linear`, but from the run's own generator.
        self.hidden_weight = _uniform((layers, self.HIDDEN), -1, 1, generator)
        self.hidden_bias = _uniform((layers, self.HIDDEN), -1, 1, generator)
        self.output_weight = _uniform((layers, heads, self.HIDDEN), -bound, bound, generator)

    def bias(self, positions: Tensor, layer: int) -> Tensor:
        rate = self.rate[layer].abs()
        threshold = self.threshold_factor[layer].abs() * self.first_threshold
        normalizer = torch.log1p(rate * _for_heads(positions)[..., None].maximum(threshold))
        share = torch.log1p(rate * _distances(positions)) / (normalizer + self.EPS)
        hidden = (share[..., None] * self.hidden_weight[layer] + self.hidden_bias[layer]).relu()
        # An output bias would add the same to all of a query's scores, which softmax ignores.
        return _heads_first(functional.linear(hidden, self.output_weight[layer]))


class TwoStepRescoring(Positions, ABC):
    """An encoding whose `rescore` needs only a few numbers of each token, called its summary.

    The transformer computes each token's summary once, and caches that instead of the token's whole
    input. A subclass that overrides `rescore` itself gets the whole inputs, as usual.
    """

    @abstractmethod
    def summarize_tokens(self, inputs: Tensor, layer: int) -> Tensor:
        """Map each token's input, along the last dimension, to its summary."""

    @abstractmethod
    def rescore_from_summaries(
        self, scores: Tensor, queries: Tensor, summaries: Tensor, layer: int
    ) -> Tensor:
        """Compute `rescore`, with the tokens' summaries in place of their inputs."""

    def rescore(self, scores: Tensor, queries: Tensor, inputs: Tensor, layer: int) -> Tensor:
        summaries = self.summarize_tokens(inputs, layer)
        return self.rescore_from_summaries(scores, queries, summaries, layer)


class Forgetting(TwoStepRescoring):
    """Forgetting attention (Lin et al., arXiv 2503.02130).

    Each token computes a forget gate, which lowers the attention to all the tokens before it.
    """

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        gates = architecture.n_layers, architecture.n_heads
        self.gate_weight = _normal((*gates, architecture.n_embd), INIT_STD, generator)
        self.gate_bias = nn.Parameter(torch.zeros(gates))

    def summarize_tokens(self, inputs: Tensor, layer: int) -> Tensor:
        gates = functional.linear(inputs, self.gate_weight[layer], self.gate_bias[layer])
        return functional.logsigmoid(gates)

    def rescore_from_summaries(
        self, scores: Tensor, queries: Tensor, summaries: Tensor, layer: int
    ) -> Tensor:
        kept = summaries.mT.cumsum(dim=-1).contiguous()
        return (kept[..., -queries.shape[2] :, None] + kept.neg()[..., None, :]).add_(scores)


class Cope(TwoStepRescoring):
    """Contextual position encoding, CoPE (Golovneva et al., arXiv 2405.18719).

    The distance from a query to a key is a weighted count of the tokens between them. A token's
    weight is the sigmoid of its attention score. So a query can count only the tokens that it finds
    relevant.
    """

    DISTANCES = 64

    def __init__(self, architecture: Architecture, generator: torch.Generator | None) -> None:
        super().__init__(architecture, generator)
        width = architecture.n_embd // architecture.n_heads
        self.weight = nn.Parameter(torch.zeros(architecture.n_layers, self.DISTANCES, width))

    def summarize_tokens(self, inputs: Tensor, layer: int) -> Tensor:
        return inputs.new_empty(*inputs.shape[:-1], 0)  # The scores say all that CoPE needs.

    def rescore_from_summaries(
        self, scores: Tensor, queries: Tensor, summaries: Tensor, layer: int
    ) -> Tensor:
        distances = scores.sigmoid().flip(-1).cumsum(-1).flip(-1).clamp(max=self.DISTANCES - 1)
        at_whole_distances = functional.linear(queries, self.weight[layer])
        slopes = at_whole_distances.diff(append=at_whole_distances[..., -1:])
        # A run that has diverged has NaN here, which cannot be used as an index.
        below = distances.detach().nan_to_num().long()
        rescored = scores + at_whole_distances.gather(-1, below)
        return rescored.addcmul_(slopes.gather(-1, below), distances.frac())


ENCODINGS: dict[Encoding, type[Positions]] = {
    "none": Positions,
    "learned": Learned,
    "sinusoidal": Sinusoidal,
    "rope": Rope,
    "alibi": Alibi,
    "t5": T5Buckets,
    "kerple": KerpleLog,
    "fire": Fire,
    "hard_alibi": HardAlibi,
    "stick_breaking": Positions,  # The attention itself prefers the nearer keys.
    "forgetting": Forgetting,
    "cope": Cope,
    "coupled": Coupled,
}


def random_positions(count: int, below: int | None, rng: torch.Generator) -> Tensor | None:
    """Draw `count` distinct positions less than `below`, sorted (Ruoss et al., arXiv 2305.16843).

    If `below` is None, positions are not randomized: nothing is drawn, and None is returned.
    """
    if below is None:
        return None
    return torch.rand(below, generator=rng, device=rng.device).topk(count).indices.sort().values


def token_count(positions: Tensor) -> int:
    """Return how many tokens of a sample `positions` covers."""
    return len(positions) if positions.dim() == 1 else positions.shape[1]


def _one_level(positions: Tensor) -> Tensor:
    if positions.dim() > 2:
        raise InputError(
            "this encoding takes one position for each token, and the problem gives a row of them. "
            "Use `coupled`, or choose a level in your subclass, as in positions[..., 0]"
        )
    return positions


def _for_heads(positions: Tensor) -> Tensor:
    """Give each sample's own positions a dimension for the heads. Shared ones need none."""
    return positions if positions.dim() == 1 else _one_level(positions)[:, None]


def _heads_first(biases: Tensor) -> Tensor:
    """Move the last dimension, which has a bias for each head, to before the queries."""
    return biases.movedim(-1, 0) if biases.dim() == 3 else biases.squeeze(1).movedim(-1, 1)


def _distances(positions: Tensor) -> Tensor:
    """Return the distance from each query to each key, as (queries, keys) or (samples, 1, ...).

    Shared positions ascend, so a negative difference belongs to a masked key, and becomes 0.
    """
    by_head = _for_heads(positions)
    differences = by_head[..., None] - by_head[..., None, :]
    return differences.clamp(min=0) if positions.dim() == 1 else differences.abs()


def _angles(positions: Tensor, width: int, base: float) -> Tensor:
    """Return the angle, position times frequency, for each position and pair of dimensions.

    The angles are float32, since bf16 cannot tell position 257 from 256.
    """
    exponents = torch.arange(0, width, 2, device=positions.device) / width
    return positions[..., None] * torch.pow(base, -exponents)


def _normal(shape: tuple[int, ...], std: float, generator: torch.Generator | None) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).normal_(std=std, generator=generator))


def _uniform(
    shape: tuple[int, ...], low: float, high: float, generator: torch.Generator | None
) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(low, high, generator=generator))
