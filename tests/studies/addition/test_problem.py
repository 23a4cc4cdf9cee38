import re
from string import ascii_lowercase

import pytest
import torch

from lengen_hpc.studies.addition.params import AdditionParams
from lengen_hpc.studies.addition.problem import Writer, add, draw_sums
from lengen_hpc.studies.addition.tokens import FIRST_HINT
from lengen_hpc.training.streams import stream

SYMBOLS = "0123456789+=$_" + ascii_lowercase
PLAIN = {"index_hints": False, "randomize_positions": False}
LAYOUTS = [
    {"format": "standard", "hint_symbols": 26},
    {"format": "reversed", "hint_symbols": 26, "random_spaces": 0.5},
    {"position": "abacus", "max_positions": 12},
    {"position": "coupling", "max_positions": 12, "random_spaces": 0.2},
]


def sums_of(*pairs):
    digits = [[[int(d) for d in f"{number:03d}"[::-1]] for number in pair] for pair in pairs]
    return add(torch.tensor(digits))


def value(digits):
    return int("".join(map(str, digits.tolist()))[::-1])


def write(sums, in_training=False, **settings):
    params = AdditionParams(**{"train_max_digits": 6} | settings)
    return Writer(params, stream(0, "writing"), in_training).write(sums)


def whole(batch):
    """Return the batch's tokens with the last target appended."""
    return torch.cat([batch.tokens[:, :1], batch.targets], dim=1)


def answers(batch):
    return batch.scored(batch.targets)


def spelled(tokens):
    return "".join(SYMBOLS[token] for token in tokens).rstrip("_")


def random_sums(count=300, equal=False):
    return draw_sums(count, range(1, 7), stream(0, "sums"), equal=equal)


@pytest.mark.parametrize("equal", [True, False])
def test_sums_are_right_and_their_operands_have_every_length(equal):
    sums = random_sums(equal=equal)
    for digits, lengths in zip(*sums, strict=True):
        first, second, total = map(value, digits)
        assert first + second == total
        assert lengths.tolist() == [len(str(number)) for number in (first, second, total)]
    pairs = {tuple(pair) for pair in sums.lengths[:, :2].tolist()}
    assert len(pairs) == (6 if equal else 36)
    assert value(sums_of((999, 1)).digits[0, 2]) == 1000


@pytest.mark.parametrize(
    ("settings", "pair", "text"),
    [
        (PLAIN | {"format": "standard"}, (576, 61), "$576+061=637$"),
        (PLAIN | {"format": "standard"}, (95, 7), "$95+07=102$"),
        (PLAIN, (576, 61), "$675+160=736$"),
        ({"hint_symbols": 4}, (576, 361), "$a6b7c5+a1b6c3=a7b3c9$"),
        ({"hint_symbols": 4}, (576, 561), "$a6b7c5+a1b6c5=a7b3c1d1$"),
        ({"hint_symbols": 4, "format": "standard"}, (576, 561), "$b5c7d6+b5c6d1=a1b1c3d7$"),
        ({"position": "abacus"}, (576, 61), "$675+16=736$"),
        ({"position": "coupling"}, (653, 49), "$653+049=2070$"),
    ],
)
def test_each_format_is_written_as_published(settings, pair, text):
    batch = write(sums_of(pair), **settings)
    assert spelled(whole(batch)[0]) == text
    assert spelled(answers(batch)) == text.partition("=")[2]


@pytest.mark.parametrize(
    ("position", "positions"),
    [
        ("coupling", [0, 4, 3, 2, 1, 4, 3, 2, 1, 2, 3, 4, 5]),
        ("abacus", [0, 1, 2, 3, 0, 1, 2, 0, 1, 2, 3]),
    ],
)
def test_at_test_a_digits_position_is_its_significance(position, positions):
    assert write(sums_of((653, 49)), position=position).positions[0].tolist() == positions


def test_in_training_coupling_draws_a_start_for_each_sum_and_reaches_the_last_position():
    batch = write(sums_of(*[(653, 49)] * 200), True, position="coupling", max_positions=12)
    assert set(batch.positions[:, 4].tolist()) == set(range(1, 8))
    assert torch.equal(
        batch.positions[:, 1:].diff(), batch.positions[:1, 1:].diff().expand(200, -1)
    )
    assert (batch.positions[:, 0].max(), batch.positions.max()) == (0, 11)


def test_in_training_abacus_draws_the_published_offsets_one_a_batch():
    params = AdditionParams(position="abacus", train_max_digits=20)
    writer, sums = Writer(params, stream(0, "writing"), True), sums_of((653, 49), (1, 2))
    firsts = torch.stack([writer.write(sums).positions[:, 1] for _ in range(700)])
    assert torch.equal(firsts[:, 0], firsts[:, 1])
    assert (firsts.min(), firsts.max()) == (1, 100)


@pytest.mark.parametrize(
    ("share", "expected"), [(0, [0.2] * 5), (0.5, [0.35, 0.1, 0.1, 0.1, 0.35])]
)
def test_end_offsets_adds_to_the_lowest_and_the_highest_offset_alike(share, expected):
    settings = {"position": "coupling", "max_positions": 10, "end_offsets": share}
    sums, settings["test_max_digits"] = sums_of(*[(653, 49)] * 4000), 6
    starts = write(sums, True, **settings).positions[:, 4]  # The position of the plus sign.
    assert (starts.bincount() / 4000).tolist() == pytest.approx([0, *expected], abs=0.02)
    assert (write(sums, False, **settings).positions[:, 4] == 1).all()


def test_hints_are_any_stretch_of_the_alphabet():
    hints = whole(write(sums_of(*[(576, 561)] * 300), hint_symbols=10)) - FIRST_HINT
    assert set(hints[:, 1].tolist()) == set(range(7))
    assert torch.equal(hints[:, -3], hints[:, 1] + 3)


def test_random_spaces_come_at_their_rate_in_training_alone_and_are_not_scored():
    sums, settings = random_sums(), PLAIN | {"random_spaces": 0.25}
    spaced, plain = write(sums, True, **settings), write(sums, False, **settings)
    texts, plain_texts = ([spelled(row) for row in whole(batch)] for batch in (spaced, plain))
    assert [text.replace("_", "") for text in texts] == plain_texts
    gaps = sum(len(text) - 1 for text in plain_texts)
    assert "".join(texts).count("_") / gaps == pytest.approx(0.25, abs=0.02)
    assert torch.equal(answers(spaced), answers(plain))


@pytest.mark.parametrize("settings", LAYOUTS)
def test_a_batch_of_mixed_lengths_holds_true_sums_within_its_room(settings):
    params = AdditionParams(train_max_digits=6, **settings)
    batch = write(random_sums(), True, **settings)
    order = {"abacus": (-1, -1, -1), "coupling": (1, 1, -1)}.get(
        params.position, (1 if params.format == "standard" else -1,) * 3
    )
    for row in whole(batch):
        numbers = re.split("[+=]", re.sub("[a-z_$]", "", spelled(row)))
        first, second, total = (int(text[::way]) for text, way in zip(numbers, order, strict=True))
        assert first + second == total
    assert batch.tokens.shape[1] <= params.tokens_at(6, in_training=True)
    assert batch.positions.max() < params.max_positions
