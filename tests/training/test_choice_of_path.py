"""A user's code takes a faster path only if that gives the plain path's gradient."""

import pytest
import torch

from lengen_hpc.training.building import build_objective
from lengen_hpc.training.fast import grouped, scoring
from lengen_hpc.training.fast.packed.gradient import packed_gradient
from lengen_hpc.training.fast.selector import choose_gradient
from lengen_hpc.training.gradients import plain_gradient, scored_logits
from models import loss_and_gradients, random_model, scattered_batch
from own_parts import Decay, NeedsSquareScores, TurnsByIndex, TurnsByWidestSoFar
from recipes import run, tiny_recipe
from workspaces import SAVED_STEPS

SORT = {"problem": "sort", "train_max_length": 6, "test_max_length": 7, "batch_size": 24}
SORT |= {"n_layers": 2, "max_positions": 0}
PACKED, GROUPS = "the packed path", "groups of similar length"


@pytest.fixture(autouse=True)
def cheap_groups(monkeypatch):
    monkeypatch.setattr(grouped, "FEWEST_TOKENS_A_PASS", 4)
    monkeypatch.setattr(grouped, "WEIGHTS_AN_OPERATION", 0)


def step_of(folder, **changes):
    """Take one gradient on the chosen path, compare it with the plain one, and count the passes."""
    recipe = tiny_recipe("algorithmic", folder / "task", **SORT | changes)
    params, source = recipe.params, recipe.batches
    model = recipe.seeded_model()
    chosen = choose_gradient(params, model, source, recipe.seeded_model)
    batch = source.batch(params.train_lengths, params.batch_size, source.rngs(5, "cpu"))
    passes = []
    model.register_forward_hook(lambda *_: passes.append(1))
    found, count = loss_and_gradients(chosen, model, batch), len(passes)
    objective = build_objective(params, model)
    plain = loss_and_gradients(lambda *given: plain_gradient(*given, objective), model, batch)
    torch.testing.assert_close(found, plain, rtol=1e-4, atol=1e-6)
    return count


@pytest.fixture
def no_dropout(monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda inputs, *_, **__: inputs)


@pytest.mark.parametrize(
    "changes",
    [
        *({"position": name} for name in ("forgetting", "cope")),
        *(
            {"position": f"own_parts:{name}"}
            for name in ("Decay", "Salience", "LearnedTurns", "SmoothedTokens", "Doubled")
        ),
        {"objective": "own_parts:plus_vocabulary"},
    ],
    ids=str,
)
def test_an_encoding_or_objective_takes_the_packed_path(tmp_path, capsys, changes):
    assert step_of(tmp_path, **changes) == 0
    assert "does not use" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [
        ("TurnsByIndex", "it gives other logits"),
        ("TurnsByWidthWhenLong", "it gives other logits"),
        ("NeedsSquareScores", "it fails with RuntimeError"),
    ],
)
def test_an_encoding_that_packing_changes_falls_back_and_says_why(
    tmp_path, capsys, encoding, cause
):
    assert step_of(tmp_path, position=f"own_parts:{encoding}", regime="curriculum") > 0
    assert f"does not use {PACKED}. Unlike the plain path, {cause}" in capsys.readouterr().out


@pytest.mark.parametrize("model", ["lstm", "deltanet", "own_parts:Encoder"])
def test_any_model_goes_through_in_groups(tmp_path, capsys, model):
    arguments = {"model.dropout": 0.0} if "Encoder" in model else {"model.hidden": 8}
    assert step_of(tmp_path, model=model, **arguments) > 1
    assert "does not use" not in capsys.readouterr().out


@pytest.mark.parametrize("model", ["Encoder", "Gru", "DropsAttention"])
def test_dropout_is_no_reason_for_one_pass(tmp_path, capsys, model):
    tiny_recipe("algorithmic", tmp_path / "task", **SORT, model=f"own_parts:{model}").set_up()
    assert "does not use" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": "own_parts:WithBatchNorm"}, "it gives other logits"),
        ({"model": "own_parts:CountsItsSteps"}, "it leaves other values"),
        (
            {"model": "own_parts:WithAuxiliaryLoss", "objective": "own_parts:with_auxiliary_loss"},
            "it leaves other values",
        ),
    ],
    ids=str,
)
def test_a_batch_norm_a_state_or_an_auxiliary_loss_keeps_one_pass(
    tmp_path, capsys, no_dropout, changes, cause
):
    assert step_of(tmp_path, **changes) == 1
    assert f"does not use {GROUPS}. Unlike the plain path, {cause}" in capsys.readouterr().out


@pytest.mark.parametrize("changes", [{"model": "lstm"}, {"position": "own_parts:Decay"}], ids=str)
def test_fast_path_off_keeps_one_plain_pass(tmp_path, changes):
    assert step_of(tmp_path, fast_path="off", **changes) == 1


@pytest.mark.parametrize(
    ("changes", "is_packed"), [({}, False), ({"fast_path": "on"}, True)], ids=str
)
def test_a_gpu_packs_only_if_asked_and_never_makes_groups(tmp_path, changes, is_packed):
    recipe = tiny_recipe("algorithmic", tmp_path / "task", **changes)
    model = recipe.build_model().to("meta")
    chosen = choose_gradient(recipe.params, model, recipe.batches, recipe.seeded_model)
    assert (chosen is packed_gradient) == is_packed
    assert recipe.params.model_copy(update={"model": "lstm"}).faster_path(on_gpu=True) is None


@pytest.mark.parametrize(
    "changes",
    [
        {"model": "own_parts:Encoder"},
        {"position": "own_parts:Salience", "dropout": 0.1},
        {"position": "own_parts:TurnsByIndex"},
    ],
    ids=str,
)
def test_a_resumed_run_makes_the_same_choice_and_ends_bit_for_bit(tmp_path, capsys, changes):
    settings = SORT | {"max_iters": SAVED_STEPS[-1] + 1} | changes
    whole = run("algorithmic", tmp_path / "whole", **settings)
    log = capsys.readouterr().out
    rest = run("algorithmic", tmp_path / "rest", whole.states[SAVED_STEPS[-1]], **settings)
    assert rest.path.read_bytes() == whole.path.read_bytes()
    assert capsys.readouterr().out.count("does not use") == log.count("does not use")


@pytest.mark.parametrize("encoding", [Decay, TurnsByIndex, NeedsSquareScores, TurnsByWidestSoFar])
@torch.no_grad()
def test_scoring_gives_the_plain_logits_whether_or_not_it_can_pack(monkeypatch, encoding):
    monkeypatch.setattr(scoring, "TOKENS_A_PASS", 50)
    monkeypatch.setattr(scoring, "TOKENS_A_PACKED_PASS", 50)
    model = random_model(n_heads=2).eval()
    model.positions = encoding(model.architecture)
    (batch,) = scattered_batch(0).split(None)
    expected = scored_logits(model, batch)
    found = scoring.FasterLogits(model)(model, batch)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)
    assert torch.tensor(1e-37) / 1000 > 0  # Denormal numbers are flushed only while scoring.
