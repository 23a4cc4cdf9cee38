from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from lengen_hpc.problems.catalog import PROBLEMS
from lengen_hpc.training.architecture import TransformerOptions
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.encodings import INDEX_ENCODINGS, RELATIVE_ENCODINGS
from lengen_hpc.training.fast.packed import gradient as packed
from lengen_hpc.training.fast.packed import tiles
from lengen_hpc.training.fast.packed.gradient import packed_gradient
from lengen_hpc.training.gradients import plain_gradient
from lengen_hpc.training.offsets import with_random_offsets
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream
from models import (
    TAKING_POSITIONS,
    loss_and_gradients,
    model_taking_positions,
    own_positions,
    random_model,
    scattered_batch,
)
from own_parts import Decay, GatedAgain, LearnedTurns, Salience, SmoothedTokens

POSITIONS = 60


@pytest.fixture(autouse=True)
def several_groups_and_tiles(monkeypatch):
    monkeypatch.setattr(packed, "PAIRS_A_GROUP", 64)
    monkeypatch.setattr(packed, "FEWEST_ELEMENTS", 0)
    monkeypatch.setattr(tiles, "QUERIES_A_TILE", 4)
    monkeypatch.setattr(tiles, "SCORES_A_TILE", 64)


def assert_paths_agree(model, batch, micro_batch_size=None):
    torch.testing.assert_close(
        loss_and_gradients(packed_gradient, model.double(), batch, micro_batch_size),
        loss_and_gradients(plain_gradient, model, batch),
        rtol=1e-7,
        atol=1e-9,
    )


@pytest.mark.parametrize("position", INDEX_ENCODINGS)
@pytest.mark.parametrize("n_layers", [1, 2])
@pytest.mark.parametrize("n_heads", [1, 2])
def test_it_gives_the_plain_loss_and_every_gradient_with_any_encoding(position, n_layers, n_heads):
    model = random_model(
        position=position, learned_positions=POSITIONS, n_heads=n_heads, n_layers=n_layers
    )
    batch, rng = scattered_batch(n_layers), stream(0, "positions")
    assert_paths_agree(model, batch)
    offset = batch if position in RELATIVE_ENCODINGS else with_random_offsets(batch, POSITIONS, rng)
    assert_paths_agree(model, offset, micro_batch_size=4)
    assert_paths_agree(model, replace(batch, positions=random_positions(14, POSITIONS, rng)))
    assert_paths_agree(model, Batch(batch.tokens, batch.targets[:, -9:]))


@pytest.mark.parametrize(("encoding", "levels"), TAKING_POSITIONS)
@pytest.mark.parametrize("n_layers", [1, 2])
def test_they_agree_on_a_problems_own_positions(encoding, levels, n_layers):
    model = model_taking_positions(encoding, levels, n_layers=n_layers)
    batch = replace(scattered_batch(0), positions=own_positions(11, 12, levels))
    assert_paths_agree(model, batch, micro_batch_size=4)
    assert_paths_agree(model, batch)


@pytest.mark.parametrize("encoding", [Decay, Salience, LearnedTurns, SmoothedTokens, GatedAgain])
@pytest.mark.parametrize("n_heads", [1, 2])
def test_they_agree_with_an_own_encoding_that_has_weights(encoding, n_heads):
    torch.manual_seed(0)
    model, batch = random_model(n_heads=n_heads), scattered_batch(0)
    model.positions = encoding(model.architecture)
    assert_paths_agree(model, batch)
    assert all(weights.grad.any() for weights in model.positions.parameters())
    assert_paths_agree(model, with_random_offsets(batch, POSITIONS, stream(0, "positions")))


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"block": "geglu"}, {"qk_norm": "layernorm", "attention_gate": "element"}),
        ({"use_mlp": False}, {"attention_scaling": "ssmax", "attention_gate": "head"}),
        ({"use_layernorm": False}, {"attention_scaling": "log_n", "log_n_from": 4}),
        ({"n_layers": 3}, {"norm_type": "rmsnorm", "qk_norm": "rmsnorm"}),
        ({"block": "geglu"}, {"attention_scaling": "ssmax"}),
    ],
    ids=str,
)
@pytest.mark.parametrize(("position", "n_heads"), [("rope", 2), ("stick_breaking", 2), ("none", 1)])
def test_they_agree_with_any_option(changes, options, position, n_heads):
    options = TransformerOptions(**options)
    model = random_model(position=position, n_heads=n_heads, options=options, **changes)
    assert_paths_agree(model, scattered_batch(0))


@pytest.mark.parametrize("name", PROBLEMS)
def test_they_agree_on_every_built_in_problem(name):
    problem, rng = PROBLEMS[name](), np.random.default_rng(0)
    lengths = problem.draw_lengths(problem.min_length, problem.min_length + 8, 6, rng)
    batch = Batch.of_examples(problem.draw(lengths, rng), problem.token("PAD"))
    assert_paths_agree(random_model(vocab_size=len(problem.token_names())), batch)


@pytest.mark.parametrize(("samples", "longest"), [(1, 1), (1, 9), (7, 1), (2, 30)])
def test_they_agree_on_the_smallest_batches(samples, longest):
    assert_paths_agree(random_model(position="alibi"), scattered_batch(0, samples, longest))


@pytest.mark.parametrize("n_heads", [1, 2])
def test_dropout_falls_in_the_same_places(monkeypatch, n_heads):
    """The paths draw different masks, so dropout is replaced by scaling, which is comparable."""
    attend = torch.nn.functional.scaled_dot_product_attention

    def scaled(query, key, value, attn_mask=None, dropout_p=0, **rest):
        return attend(query, key, value, attn_mask, **rest) * (1 - dropout_p)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", scaled)
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, p, *_: x * (1 - p))
    model = random_model(n_heads=n_heads, options=TransformerOptions(dropout=0.2))
    assert_paths_agree(model, scattered_batch(0))


def test_it_multiplies_less_than_half_as_much_and_with_one_head_less_again():
    def flops(add_gradient, n_heads):
        model = random_model(n_layers=1, n_heads=n_heads, use_mlp=False)
        with FlopCounterMode(display=False) as counter:
            add_gradient(model, scattered_batch(0, 64), None)
        return counter.get_total_flops()

    assert flops(packed_gradient, 2) < flops(plain_gradient, 2) / 2
    assert flops(packed_gradient, 1) < flops(packed_gradient, 2) * 0.75
