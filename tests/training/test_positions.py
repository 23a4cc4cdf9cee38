import math
from collections import Counter
from dataclasses import replace

import pytest
import torch

from lengen_hpc.errors import InputError
from lengen_hpc.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from lengen_hpc.training.encodings import INDEX_ENCODINGS, RELATIVE_ENCODINGS
from lengen_hpc.training.offsets import shifted_positions
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer
from models import TAKING_POSITIONS, model_taking_positions, own_positions, random_model

ENCODINGS = [name for name in INDEX_ENCODINGS if name != "none"]
RELATIVE = ["rope", "alibi", "t5", "kerple", "hard_alibi", "stick_breaking"]
TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9, 2]])
POSITIONS = [0, 1, 5, 17, 40, 300]


def model_with(position, **changes):
    rows = 301 if position == "learned" else 0
    return random_model(**{"position": position, "learned_positions": rows, "n_heads": 2} | changes)


def assert_bias_is(positions, formula, layer=0):
    """`formula(head, query's position, distance)`, for every key that a query can see."""
    bias = positions.bias(torch.tensor(POSITIONS), layer)
    for head, scores in enumerate(bias.tolist()):
        for index, position in enumerate(POSITIONS):
            expected = [formula(head, position, position - key) for key in POSITIONS[: index + 1]]
            assert scores[index][: index + 1] == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_learned_adds_the_row_of_each_position():
    positions = model_with("learned").positions
    added = positions.embed(torch.zeros(1, 2, 8), torch.tensor([4, 300]))
    assert torch.equal(added[0], positions.weight[[4, 300]])


@pytest.mark.parametrize("width", [4, 5])
def test_sinusoidal_adds_sines_and_cosines_as_large_as_a_new_embedding(width):
    positions = model_with("sinusoidal").positions
    added = positions.embed(torch.zeros(1, 1, width), torch.tensor([7]))
    waves = [(math.sin, math.cos)[k % 2](7 / 10_000 ** (k // 2 * 2 / width)) for k in range(width)]
    assert added.flatten().tolist() == pytest.approx([0.02 * 2**0.5 * w for w in waves], abs=1e-7)


def test_rope_turns_each_plane_by_the_position_times_its_frequency():
    turned = model_with("rope").positions.rotate(torch.tensor([[1.0, 2, 3, 4]]), torch.tensor([7]))
    first, second = (1 + 3j) * math.e ** (7j), (2 + 4j) * math.e ** (7j / 100)
    expected = [first.real, second.real, first.imag, second.imag]
    assert turned[0].tolist() == pytest.approx(expected, rel=1e-5)


def test_rope_tells_far_positions_apart_in_bf16():
    with torch.autocast("cpu", dtype=torch.bfloat16):
        vectors = torch.ones(2, 4, dtype=torch.bfloat16)
        turned = model_with("rope").positions.rotate(vectors, torch.tensor([1024, 1025]))
    assert turned.dtype == torch.bfloat16
    expected = [math.cos(position) - math.sin(position) for position in (1024, 1025)]
    assert turned[:, 0].tolist() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "exponents", [[8], [2, 4, 6, 8], [4, 8, 2], [2, 4, 6, 8, 1, 3], [1, 2, 3, 4, 5, 6, 7, 8]]
)
def test_alibi_has_the_published_slopes(exponents):
    positions = model_with("alibi", n_heads=len(exponents), n_embd=24).positions
    assert_bias_is(positions, lambda head, _, distance: -distance / 2 ** exponents[head])


def test_t5_has_a_number_for_each_bucket_and_head():
    def bucket(d):
        return d if d < 16 else min(31, 16 + math.floor(16 * math.log(d / 16) / math.log(8)))

    assert [bucket(d) for d in (15, 16, 18, 19, 32, 112, 113, 999)] == [
        15,
        16,
        16,
        17,
        21,
        30,
        31,
        31,
    ]
    positions = model_with("t5").positions
    from_first = positions.bias(torch.arange(200), 0)[:, :, 0]
    assert torch.equal(from_first.T, positions.weight[[bucket(d) for d in range(200)]])


def test_kerple_is_a_logarithm_whose_two_numbers_stay_above_their_bound():
    positions = model_with("kerple").positions
    positions.height.data = torch.tensor([1.5, -0.2]).view(2, 1, 1)
    positions.rate.data = torch.tensor([0.25, 0]).view(2, 1, 1)
    heights, rates = [1.5, 0.22], [0.25, 0.02]
    assert_bias_is(positions, lambda head, _, d: -heights[head] * math.log(1 + rates[head] * d))


@pytest.mark.parametrize("layer", [0, 1])
def test_fire_is_a_network_of_the_distance_over_the_querys_position(layer):
    positions = model_with("fire", noise=0, fire_threshold=20).positions

    def formula(head, position, distance):
        share = math.log(0.1 * distance + 1) / (math.log(0.1 * max(20, position) + 1) + 1e-6)
        units = positions.hidden_weight[layer] * share + positions.hidden_bias[layer]
        return (positions.output_weight[layer, head] @ units.clamp(min=0)).item()

    assert_bias_is(positions, formula, layer)


@pytest.mark.parametrize("position", ENCODINGS)
def test_an_encoding_changes_the_output_of_otherwise_equal_weights(position):
    encoded = model_with(position)
    plain = Transformer(replace(encoded.architecture, position="none"))
    assert not plain.load_state_dict(encoded.state_dict(), strict=False).missing_keys
    assert (encoded(TOKENS) - plain(TOKENS)).abs().max() > 1e-3


@pytest.mark.parametrize("position", ["none", *ENCODINGS])
def test_other_positions_change_the_output_and_a_shift_only_if_the_encoding_is_absolute(position):
    model = model_with(position, fire_threshold=4)

    def differs_at(positions):
        return bool((model(TOKENS, places=positions) - model(TOKENS)).abs().max() > 1e-3)

    assert differs_at(3 * torch.arange(7)) is (
        position not in ["none", "hard_alibi", "stick_breaking", "forgetting", "cope"]
    )
    assert differs_at(50 + torch.arange(7)) is (
        position not in ["none", "forgetting", "cope", *RELATIVE]
    )


@pytest.mark.parametrize("position", ENCODINGS)
def test_no_encoding_lets_a_token_see_later_ones(position):
    model = model_with(position).double()
    torch.testing.assert_close(model(TOKENS)[:, :4], model(TOKENS[:, :4]))


@pytest.mark.parametrize("position", ["learned", "t5", "kerple", "fire"])
def test_all_that_an_encoding_learns_gets_a_gradient(position):
    model = model_with(position)
    model(TOKENS).square().sum().backward()
    gradients = [weights.grad for weights in model.positions.parameters()]
    assert gradients
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


@pytest.mark.parametrize("position", ENCODINGS)
def test_the_seed_decides_an_encodings_weights_and_the_encoding_no_others(position):
    first, again, plain = (
        model_with(encoding, noise=0) for encoding in (position, position, "none")
    )
    torch.testing.assert_close(first.state_dict(), again.state_dict(), rtol=0, atol=0)
    assert all(
        torch.equal(first.state_dict()[key], plain.state_dict()[key]) for key in plain.state_dict()
    )


@pytest.mark.parametrize("position", ENCODINGS)
def test_a_checkpoint_keeps_its_encoding(tmp_path, position):
    model = model_with(position, fire_threshold=4)
    save_checkpoint(tmp_path / "model.pt", Checkpoint(model=model, params={}, step=1, loss=1.0))
    assert torch.equal(load_checkpoint(tmp_path / "model.pt").model(TOKENS), model(TOKENS))


def test_randomized_positions_are_any_ascending_choice_with_equal_probability():
    generator = stream(0, "test")
    counts = Counter(tuple(random_positions(2, 4, generator).tolist()) for _ in range(3000))
    assert counts.keys() == {(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)}
    assert all(abs(count - 500) < 4 * 500**0.5 for count in counts.values())


@pytest.mark.parametrize("position", [name for name, _ in TAKING_POSITIONS[2:]])
def test_an_encoding_that_takes_positions_treats_each_row_as_it_would_shared_ones(position):
    taking = model_taking_positions(position, 1)
    usual = random_model(position=position, n_heads=2, learned_positions=20, fire_threshold=4)
    # As many samples as heads, so that a wrong broadcast raises no error.
    positions, tokens = own_positions(2, 7, 1).sort().values, TOKENS.expand(2, -1)
    expected = torch.cat([usual(TOKENS, places=row) for row in positions])
    torch.testing.assert_close(taking(tokens, places=positions), expected)
    with pytest.raises(InputError, match="takes one position for each token"):
        taking(tokens, places=own_positions(2, 7, 2))


def test_coupled_positions_sum_a_table_for_each_level():
    encoding, positions = model_taking_positions("coupled", 2).positions, own_positions(3, 7, 2)
    first, second = encoding.weight.chunk(2, dim=1)
    expected = first[positions[..., 0]] + second[positions[..., 1]]
    torch.testing.assert_close(encoding.embed(torch.zeros(3, 7, 8), positions), expected)
    with pytest.raises(InputError, match="position 20 is beyond the model's table"):
        encoding.embed(torch.zeros(1, 1, 8), torch.tensor([[[3, 20]]]))


@pytest.mark.parametrize("position", RELATIVE_ENCODINGS)
def test_rotations_and_biases_refuse_positions_that_they_would_ignore(position):
    with pytest.raises(InputError, match="needs one row of positions for the whole batch"):
        model_with(position)(TOKENS, places=own_positions(1, 7, 1))


def test_a_coupled_model_refuses_to_run_without_positions():
    with pytest.raises(InputError, match="needs the positions that its problem gives"):
        model_taking_positions("coupled", 1)(TOKENS)


def test_offsets_keep_0_and_the_distances_and_favour_both_ends_of_each_table():
    positions = torch.tensor([[0, 0], [1, 0], [4, 1], [2, 2]]).expand(4000, -1, -1)
    highest = positions.amax(dim=1, keepdim=True)
    shifted = shifted_positions(positions, highest, 24, 0.4, stream(0, "test"))
    offsets = (shifted - positions)[:, 2]
    assert torch.equal(shifted, (positions + offsets[:, None]) * (positions > 0))
    for level, greatest in enumerate([19, 21]):
        shares = offsets[:, level].bincount() / len(offsets)
        assert len(shares) == greatest + 1
        assert shares[[0, -1]].tolist() == pytest.approx([0.23, 0.23], abs=0.03)
    assert abs(torch.corrcoef(offsets.T.float())[0, 1]) < 0.05
