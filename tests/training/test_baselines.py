"""Each variant of the model against its formula, worked out one query and key at a time."""

import math
from collections import Counter

import pytest
import torch
from torch.nn import functional

from lengen_hpc.errors import InputError
from lengen_hpc.training.architecture import TransformerOptions
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.lstm import Lstm
from lengen_hpc.training.offsets import with_random_offsets
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Geometry
from models import random_model

LENGTH, HEADS, WIDTH = 7, 4, 3
TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9, 2]])


def model_with(position="none", **options):
    shape = {"n_embd": HEADS * WIDTH, "n_heads": HEADS, "n_layers": 1, "position": position}
    return random_model(**shape, options=TransformerOptions(**options)).double()


def softmax_of(score):
    """Weights from `score(head, i, j, z)`, for a query at i and a key at j, both from 1."""

    def weights(head, i, scores):
        exps = [math.exp(score(head, i, j, z)) for j, z in enumerate(scores, start=1)]
        return [value / sum(exps) for value in exps]

    return weights


SOFTMAX = softmax_of(lambda head, i, j, z: z)


@torch.no_grad()
def assert_attention_is(model, weights=SOFTMAX, norm=lambda name, vector: vector):
    attention = model.blocks[0].attention
    given = torch.randn(1, LENGTH, HEADS * WIDTH, generator=stream(0, "test")).double()
    q, k, v = attention.qkv(attention.norm(given[0])).view(LENGTH, 3, HEADS, WIDTH).unbind(1)
    mixed = torch.zeros_like(v)
    for head in range(HEADS):
        for i in range(LENGTH):
            products = [norm("q", q[i, head]) @ norm("k", k[j, head]) for j in range(i + 1)]
            scores = [float(product) / math.sqrt(WIDTH) for product in products]
            for j, weight in enumerate(weights(head, i + 1, scores)):
                mixed[i, head] += weight * v[j, head]
    geometry = Geometry(bias=model.positions.bias(torch.arange(LENGTH), 0))
    expected = attention.output(mixed.flatten(1))
    torch.testing.assert_close(attention(given, geometry)[0], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kind", ["layernorm", "rmsnorm"])
def test_qk_norm_normalizes_each_heads_queries_and_keys(kind):
    model = model_with(qk_norm=kind)

    def norm(name, x):
        own = getattr(model.blocks[0].attention, f"{name}_norm")
        if kind == "rmsnorm":
            return own.weight * x / (x.square().mean() + 1e-6).sqrt()
        return own.weight * (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt() + own.bias

    assert_attention_is(model, norm=norm)


def test_ssmax_scales_by_a_learned_factor_times_the_log_of_the_keys_seen():
    model = model_with(attention_scaling="ssmax")
    factors = model.blocks[0].attention.scaling.factor.flatten().tolist()
    assert len(set(factors)) == HEADS
    assert_attention_is(model, softmax_of(lambda head, i, j, z: factors[head] * math.log(i) * z))


@pytest.mark.parametrize(
    ("start", "factor"), [(None, math.log), (3, lambda i: max(1, math.log(i) / math.log(3)))]
)
def test_log_n_scales_by_the_log_of_the_keys_seen(start, factor):
    model = model_with(attention_scaling="log_n", log_n_from=start)
    assert_attention_is(model, softmax_of(lambda head, i, j, z: factor(i) * z))


@pytest.mark.parametrize(("given", "limited"), [(None, 2), (3, 3)])
def test_hard_alibi_lets_head_h_of_the_first_ones_see_h_keys(given, limited):
    def score(head, i, j, z):
        return z if head >= limited or i - j < head + 1 else -math.inf

    assert_attention_is(model_with("hard_alibi", hard_alibi_heads=given), softmax_of(score))


def test_stick_breaking_gives_each_key_its_share_of_what_the_nearer_ones_leave():
    def weights(head, i, scores):
        shares = [1 / (1 + math.exp(-z)) for z in scores[:-1]]
        return [b * math.prod(1 - share for share in shares[j + 1 :]) for j, b in enumerate(shares)]

    assert_attention_is(model_with("stick_breaking"), weights)


def test_stick_breaking_has_finite_gradients_at_extreme_scores():
    model = model_with("stick_breaking").float()
    with torch.no_grad():
        model.blocks[0].attention.qkv.weight *= 100
    model(TOKENS).sum().backward()
    assert all(weights.grad.isfinite().all() for weights in model.parameters())


def test_a_bias_may_be_of_integers_or_broadcast_over_the_queries_but_not_of_booleans():
    attention, keys = model_with().blocks[0].attention, torch.arange(LENGTH)
    given = torch.randn(1, LENGTH, HEADS * WIDTH, generator=stream(0, "test")).double()
    full = attention(given, Geometry(bias=keys.double().expand(HEADS, LENGTH, -1)))
    torch.testing.assert_close(attention(given, Geometry(bias=keys.expand(HEADS, 1, -1))), full)
    with pytest.raises(InputError, match="not booleans"):
        attention(given, Geometry(bias=keys > 2))


def test_rope_base_sets_the_slowest_rotation():
    options = TransformerOptions(rope_base=100)
    rope = random_model(position="rope", options=options).positions
    rotated = rope.rotate(torch.tensor([[0.0, 1, 0, 0]]), torch.tensor([5]))
    assert rotated[0].tolist() == pytest.approx([0, math.cos(0.5), 0, math.sin(0.5)])


@pytest.mark.parametrize("position", ["none", "stick_breaking"])
def test_dropout_acts_only_in_training(position):
    model, plain = model_with(position, dropout=0.5), model_with(position)
    assert not torch.equal(model(TOKENS), model(TOKENS))
    assert torch.equal(model.eval()(TOKENS), plain(TOKENS))


@torch.no_grad()
def test_the_lstm_follows_its_gate_equations():
    model = Lstm(10, hidden=5, layers=1)
    lstm, h, c, expected = model.lstm, torch.zeros(5), torch.zeros(5), []
    for x in functional.one_hot(TOKENS[0], 10).float():
        total = lstm.weight_ih_l0 @ x + lstm.weight_hh_l0 @ h + lstm.bias_ih_l0 + lstm.bias_hh_l0
        update, forget, candidate, output = total.chunk(4)
        c = forget.sigmoid() * c + update.sigmoid() * candidate.tanh()
        h = output.sigmoid() * c.tanh()
        expected.append(model.head.weight @ h.clamp(min=0) + model.head.bias)
    torch.testing.assert_close(model(TOKENS)[0], torch.stack(expected))


def test_each_sample_gets_consecutive_positions_from_any_offset_at_which_it_fits():
    is_scored = torch.tensor([[0, 1, 0, 0], [0, 0, 0, 1]]).bool().repeat(1500, 1)
    batch = Batch(is_scored.long(), is_scored.long(), is_scored=is_scored)
    positions = with_random_offsets(batch, 6, stream(0, "test")).positions
    assert positions.max() == 5
    for rows, length in ((positions[::2], 2), (positions[1::2], 4)):
        assert (rows[:, :length].diff() == 1).all()
        counts = Counter(rows[:, 0].tolist())
        assert sorted(counts) == list(range(6 - length + 1))
        assert all(n == pytest.approx(1500 / len(counts), rel=0.2) for n in counts.values())
