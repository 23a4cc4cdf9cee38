import math
from dataclasses import replace

import pytest
import torch

from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer

PUBLISHED = Architecture(
    vocab_size=129, n_embd=128, n_heads=1, n_layers=2, use_mlp=True, use_layernorm=True
)


def logits_by_formula(weights, architecture, tokens):
    """One sequence's logits from the recipe's formulas, with no torch layer."""

    def norm(x, name):
        if not architecture.use_layernorm:
            return x
        scaled = (x - x.mean(-1, keepdim=True)) / (
            x.var(-1, correction=0, keepdim=True) + 1e-5
        ).sqrt()
        return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    x = weights["tokens.weight"][tokens]
    if architecture.learned_positions:
        x = x + weights["positions.weight"][: len(tokens)]
    future = torch.ones(len(tokens), len(tokens)).triu(1).bool()
    for block in (f"blocks.{index}" for index in range(architecture.n_layers)):
        parts = linear(norm(x, f"{block}.attention.norm"), f"{block}.attention.qkv").chunk(3, -1)
        heads = []
        for q, k, v in zip(*(part.chunk(architecture.n_heads, -1) for part in parts), strict=True):
            scores = (q @ k.T / math.sqrt(q.shape[-1])).masked_fill(future, -math.inf)
            heads.append(scores.softmax(-1) @ v)
        x = x + linear(torch.cat(heads, -1), f"{block}.attention.output")
        if architecture.use_mlp:
            h = linear(norm(x, f"{block}.mlp.norm"), f"{block}.mlp.hidden")
            h = h / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))
            x = x + linear(h, f"{block}.mlp.output")
    return norm(x, "norm") @ weights["tokens.weight"].T


@pytest.mark.parametrize("use_layernorm", [True, False])
@pytest.mark.parametrize("use_mlp", [True, False])
@pytest.mark.parametrize(("n_layers", "n_heads", "positions"), [(1, 1, 0), (2, 4, 0), (2, 2, 9)])
def test_the_model_computes_the_recipe(n_layers, n_heads, positions, use_mlp, use_layernorm):
    architecture = Architecture(
        vocab_size=11,
        n_embd=8,
        n_heads=n_heads,
        n_layers=n_layers,
        use_mlp=use_mlp,
        use_layernorm=use_layernorm,
        position="learned" if positions else "none",
        learned_positions=positions,
    )
    model, generator = Transformer(architecture).double(), stream(0, "test")
    for weights in model.parameters():
        torch.nn.init.normal_(weights, std=0.5, generator=generator)
    tokens = torch.randint(11, (7,), generator=generator)
    expected = logits_by_formula(model.state_dict(), architecture, tokens)
    torch.testing.assert_close(model(tokens[None], start=3)[0], expected[3:])


def test_weights_start_as_published():
    for name, weights in Transformer(PUBLISHED, stream(0, "test")).state_dict().items():
        if name.endswith("bias"):
            assert not weights.any()
        elif "norm" not in name:
            expected = 0.01 if "attention.output" in name else 0.02
            assert weights.std().item() == pytest.approx(expected, rel=0.03), name


def test_the_head_is_tied_and_the_mlp_is_three_times_as_wide():
    model = Transformer(replace(PUBLISHED, n_layers=1, use_layernorm=False))
    attention, mlp = 4 * 128 * 128 + 4 * 128, 2 * 128 * 384 + 384 + 128
    assert sum(weights.numel() for weights in model.parameters()) == 129 * 128 + attention + mlp
