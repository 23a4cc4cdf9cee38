"""The faster operations that any model gets give the results of torch's own."""

import pytest
import torch
from torch.nn import functional

from lengen_hpc.explain.interception import ScaledScores
from lengen_hpc.training.fast import compiler, products
from lengen_hpc.training.fast.packed import attention
from lengen_hpc.training.fast.scoring import FasterLogits
from lengen_hpc.training.fast.substitutes import FasterOperations
from lengen_hpc.training.gradients import scored_logits
from lengen_hpc.training.streams import stream
from lengen_hpc.training.token_model import TokenModel
from models import random_model, scattered_batch
from own_parts import Encoder

pytestmark = pytest.mark.slow


@pytest.fixture
def compiled_calls(monkeypatch):
    if compiler.library() is None:
        pytest.skip("needs a C compiler")
    names = []
    monkeypatch.setattr(compiler, "FEWEST_ELEMENTS", 0)
    monkeypatch.setattr(
        attention, "call", lambda name, *given: (names.append(name), compiler.call(name, *given))
    )
    return names


@pytest.mark.parametrize(
    ("options", "queries", "key_heads", "is_compiled"),
    [
        ({"is_causal": True}, 21, 2, True),
        ({"is_causal": True, "scale": 0.7}, 21, 2, True),
        ({}, 21, 2, False),
        ({"is_causal": True}, 5, 2, False),
        ({"is_causal": True, "enable_gqa": True}, 21, 1, False),
        ({"attn_mask": torch.eye(21)}, 21, 2, False),
    ],
    ids=range(6),
)
def test_attention_is_replaced_only_where_it_is_the_same(
    compiled_calls, options, queries, key_heads, is_compiled
):
    rng, shapes = stream(0, "test"), [(3, 2, queries, 16), *[(3, key_heads, 21, 16)] * 2]
    given = [torch.randn(shape, generator=rng, requires_grad=True) for shape in shapes]
    expected = functional.scaled_dot_product_attention(*given, **options)
    with FasterOperations():
        found = functional.scaled_dot_product_attention(*given, **options)
    gradient = torch.randn(expected.shape, generator=rng)
    torch.testing.assert_close(
        (found, *torch.autograd.grad(found, given, gradient)),
        (expected, *torch.autograd.grad(expected, given, gradient)),
        rtol=1e-4,
        atol=1e-4,
    )
    assert bool(compiled_calls) == is_compiled
    assert found.stride() == expected.stride()


@pytest.mark.skipif(
    not hasattr(torch.overrides, "redispatch_function"), reason="needs a recent torch"
)
def test_torchs_own_layer_gets_both_substitutes(compiled_calls, monkeypatch):
    monkeypatch.setattr(products, "onednn_is_faster", lambda: True)
    torch.manual_seed(0)
    model, tokens = Encoder(10, dropout=0), torch.randint(10, (9, 20))
    with FasterOperations():
        found = model(tokens)
    torch.testing.assert_close(found, model(tokens), rtol=0, atol=1e-5)
    assert compiled_calls == ["attend_packed"]


class OwnAttention(torch.nn.Embedding):
    def forward(self, tokens):
        states = super().forward(tokens)[:, None]
        mixed = functional.scaled_dot_product_attention(states, states, states, is_causal=True)
        return mixed[:, 0, :, :10]


@pytest.mark.parametrize("kind", ["one head", "learned", "alibi", "cope", "own model"])
@torch.no_grad()
def test_a_remedy_of_explain_still_changes_the_attention(compiled_calls, kind):
    torch.manual_seed(0)
    if kind == "own model":
        model = TokenModel(OwnAttention(10, 16), "own", 10)
    else:
        shape = {} if kind == "one head" else {"n_heads": 2, "position": kind}
        model = random_model(n_embd=32, learned_positions=200, **shape).eval()
    (batch,) = scattered_batch(0, longest=200).split(None)
    with ScaledScores(lambda keys: 1 / keys):
        found, expected = FasterLogits(model)(model, batch), scored_logits(model, batch)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    assert not torch.allclose(found, FasterLogits(model)(model, batch), atol=0.01)
