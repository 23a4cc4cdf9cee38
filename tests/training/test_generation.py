"""Decoding with the cache, attention that reads the content, and DeltaNet, against plain loops."""

import math

import pytest
import torch
from torch.nn import functional

from examples import EXAMPLES
from lengen_hpc.errors import InputError
from lengen_hpc.problems.sequences import ABSENT
from lengen_hpc.training import causality
from lengen_hpc.training.architecture import TransformerOptions
from lengen_hpc.training.attention import causal_scores
from lengen_hpc.training.deltanet import DeltaNet, delta_rule
from lengen_hpc.training.encodings import INDEX_ENCODINGS
from lengen_hpc.training.generation import Decoder, prefixes_of
from lengen_hpc.training.positions import Learned, Positions, Rope, random_positions
from lengen_hpc.training.streams import stream
from models import (
    TAKING_POSITIONS,
    model_taking_positions,
    own_positions,
    random_model,
    scattered_batch,
)
from recipes import tiny_recipe

OPTIONS = {"attention_scaling": "ssmax", "qk_norm": "rmsnorm", "attention_gate": "head"}


def documented(file, name):
    exec(EXAMPLES[file], defined := {})
    return defined[name]


class Interpolated(Rope):
    def rotate(self, vectors, positions):
        return super().rotate(vectors, positions * min(1, 8 / (1 + int(positions[-1]))))


class CountsItsQueries(Positions):
    def rescore(self, scores, queries, inputs, layer):
        rows, columns = (torch.arange(n) for n in scores.shape[2:])
        return scores - (rows[:, None] - columns).abs()


class ShiftsTokens(Positions):
    def embed(self, stream, positions):
        return stream + functional.pad(stream, (0, 0, 1, -1))


class Cyclic(Learned):
    def embed(self, stream, positions):
        return stream + self.weight[positions % len(self.weight)]


@torch.no_grad()
def plain_decode(model, prompt, max_tokens, positions_of, eos=ABSENT):
    """The definition of greedy decoding, with a whole forward pass for each token."""
    written = []
    while len(written) < max_tokens and eos not in written:
        tokens = torch.tensor([prompt + written])
        written.append(int(model(tokens, places=positions_of(tokens.shape[1]))[0, -1].argmax()))
    return written


def assert_decodes_as_one_by_one(model, places):
    """Return whether the cache was used. The prompts have 2 to 4 tokens."""
    prompts = torch.randint(10, (6, 4), generator=stream(0, "test"))
    prompts[torch.arange(4) >= 2 + torch.arange(6)[:, None] % 3] = ABSENT
    unpadded = [row[row != ABSENT].tolist() for row in prompts]
    decoder, positions_of = Decoder(model), prefixes_of(places)
    for eos in (plain_decode(model, unpadded[0], 3, positions_of)[-1], ABSENT):
        expected = [plain_decode(model, prompt, 12, positions_of, eos) for prompt in unpadded]
        rows = decoder.generate(prompts, 12, eos, places)
        assert [row[row != ABSENT].tolist() for row in rows] == expected
        assert decoder.generate_one(unpadded[0], 12, positions_of, eos) == expected[0]
    return decoder.uses_cache


@pytest.mark.parametrize("position", INDEX_ENCODINGS)
@pytest.mark.parametrize(("options", "places"), [({}, None), (OPTIONS, 2 * torch.arange(15))])
def test_the_cache_gives_the_tokens_of_decoding_without_it(position, options, places):
    shape = {"position": position, "n_heads": 2, "learned_positions": 40}
    model = random_model(**shape, options=TransformerOptions(**options))
    assert assert_decodes_as_one_by_one(model, places)


@pytest.mark.parametrize(
    ("build", "is_cached"),
    [
        (documented("my_encodings.py", "Window"), True),
        (documented("my_salience.py", "Salience"), True),
        (lambda architecture: Interpolated(architecture, None), False),
        (CountsItsQueries, False),
        (ShiftsTokens, False),
    ],
)
def test_a_users_encoding_keeps_the_cache_only_where_that_is_right(build, is_cached):
    torch.manual_seed(0)
    model = random_model(n_heads=2)
    model.positions = build(model.architecture)
    assert assert_decodes_as_one_by_one(model, None) == is_cached


@pytest.mark.parametrize(("encoding", "levels"), TAKING_POSITIONS)
def test_each_sample_is_decoded_at_its_own_positions_and_then_at_0(encoding, levels):
    model, positions = model_taking_positions(encoding, levels), own_positions(6, 9, levels)
    prompts = torch.randint(10, (6, 4), generator=stream(0, "test"))
    prompts[torch.arange(4) >= 2 + torch.arange(6)[:, None] % 3] = ABSENT
    unpadded = [row[row != ABSENT].tolist() for row in prompts]
    of_samples = [prefixes_of(row[None]) for row in positions]
    eos = plain_decode(model, unpadded[0], 3, of_samples[0])[-1]
    pairs = zip(unpadded, of_samples, strict=True)
    expected = [plain_decode(model, prompt, 30, of_sample, eos) for prompt, of_sample in pairs]
    for use_cache in (True, False):
        decoder = Decoder(model, use_cache=use_cache)
        rows = decoder.generate(prompts, 30, eos, positions)
        assert [row[row != ABSENT].tolist() for row in rows] == expected
        assert decoder.uses_cache == use_cache


def test_a_changed_transformer_decodes_without_a_cache():
    model = random_model()
    model.register_forward_hook(lambda module, inputs, logits: -logits)
    assert not assert_decodes_as_one_by_one(model, None)


@pytest.mark.parametrize(
    "positions_of",
    [
        lambda count: random_positions(count, 40, stream(0, "test")),
        prefixes_of(torch.arange(15)[None] // 2),
        prefixes_of(None),
    ],
    ids=["drawn at each step", "a row for the sample", "beyond the table"],
)
def test_a_single_prompt_takes_any_positions_that_the_model_can_read(positions_of):
    model = random_model(position="learned", learned_positions=6)
    model.positions = Cyclic(model.architecture, stream(0, "test"))
    expected = plain_decode(model, [1, 2, 3], 12, positions_of)
    assert Decoder(model).generate_one([1, 2, 3], 12, positions_of) == expected


def test_an_output_ends_with_the_learned_positions():
    decoder = Decoder(random_model(position="learned", learned_positions=6))
    written = decoder.generate(torch.tensor([[1, 2, ABSENT], [1, 2, 3]]), 12, ABSENT)
    assert (written != ABSENT).sum(dim=1).tolist() == [5, 4]
    with pytest.raises(InputError, match="reads up to 6 tokens, and a prompt has 7"):
        decoder.generate(torch.ones(1, 7, dtype=torch.long), 12, ABSENT)


@pytest.mark.parametrize("position", ["forgetting", "cope"])
@torch.no_grad()
def test_the_content_encodings_follow_their_formulas(position):
    model, rng = random_model(position=position, n_heads=2).double(), stream(0, "test")
    causality.check_causal(model, scattered_batch(0))
    length, encoding = 150, model.positions
    queries, keys = torch.randn(2, 1, 2, length, 4, generator=rng).double()
    inputs = torch.randn(1, length, 8, generator=rng).double()
    scores = causal_scores(queries, keys, None)
    found = encoding.rescore(scores, queries, inputs, 1)[0, 1]
    assert found.isneginf().equal(torch.ones(length, length).triu(1).bool())
    for i, j in [(0, 0), (5, 5), (5, 4), (9, 2), (149, 0)]:
        if position == "forgetting":
            gates = (inputs[0] @ encoding.gate_weight[1, 1] + encoding.gate_bias[1, 1]).sigmoid()
            gain = gates[j + 1 : i + 1].log().sum()
        else:
            distance = min(63, float(scores[0, 1, i, j : i + 1].sigmoid().sum()))
            below, above = encoding.weight[1, [math.floor(distance), math.ceil(distance)]]
            gain = queries[0, 1, i] @ (below + distance % 1 * (above - below))
        assert found[i, j] == pytest.approx(queries[0, 1, i] @ keys[0, 1, j] / 2 + gain)


@pytest.mark.parametrize(
    ("rescore", "complaint"),
    [
        (lambda self, scores, *_: scores.nan_to_num(neginf=0), "can see later tokens"),
        (lambda self, scores, _, x, __: scores + 9 * x[:, None, None, :, 0].flip(-1), "see later"),
        (lambda self, scores, *_: scores * self.gain.exp(), "gradients that are not finite"),
        (lambda self, scores, *_: None, r"rescore gave None for scores of the shape \[8, 2,"),
    ],
)
def test_a_rescore_that_would_give_a_false_score_is_refused(rescore, complaint, tmp_path):
    recipe = tiny_recipe("algorithmic", tmp_path / "task", position="none")
    model = recipe.build_model()
    model.positions = type("Mine", (Positions,), {"rescore": rescore})()
    model.positions.gain = torch.nn.Parameter(torch.zeros(()))
    with pytest.raises(InputError, match=complaint):
        causality.check_untrained(model, recipe.batches, recipe.params)


def test_the_delta_rule_in_chunks_is_the_recurrence():
    q, k, v = torch.randn(3, 2, 2, 150, 4, generator=(rng := stream(0, "test"))).double()
    k, beta = functional.normalize(k, dim=-1), 2 * torch.rand(2, 2, 150, 1, generator=rng).double()
    state, outputs = torch.zeros(2, 2, 4, 4).double(), []
    for q_t, k_t, v_t, b in zip(*(x[..., None].unbind(2) for x in (q, k, v, beta)), strict=True):
        state = state @ (torch.eye(4) - b * k_t @ k_t.mT) + b * v_t @ k_t.mT
        outputs.append((state @ q_t)[..., 0])
    torch.testing.assert_close(delta_rule(q, k, v, beta), torch.stack(outputs, dim=2))


@pytest.mark.parametrize(("negative", "highest"), [(False, 1), (True, 2)])
def test_only_negative_eigenvalues_let_beta_pass_one(negative, highest, monkeypatch):
    betas, model = [], DeltaNet(5, 8, 1, 2, negative)
    model[1].beta.weight.data *= 100
    noting = lambda q, k, v, beta: betas.append(beta.detach()) or v  # noqa: E731
    monkeypatch.setattr("lengen_hpc.training.deltanet.delta_rule", noting)
    model(torch.arange(5)[None])
    assert float(betas[0].max()) == pytest.approx(highest, abs=0.01)
