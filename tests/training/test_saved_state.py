"""Loaded weights never undo a setting, and a score depends only on the weights and the test."""

import pytest
import torch

from lengen_hpc.errors import InputError
from recipes import SETTINGS, run, tiny_recipe
from stateful_parts import Rotary

ROTARY = {"position": "stateful_parts:Rotary"}
NORMED = {"model": "stateful_parts:Normed"}
LONGEST = {
    "sorting": "train_max_k",
    "addition": "train_max_digits",
    "charlm": "train_length",
    "algorithmic": "train_max_length",
}


def saved(task):
    return torch.load(task.path, weights_only=True)["model"]


def start(folder, **changes):
    return tiny_recipe("algorithmic", folder, **changes).set_up().trainer.model.state_dict()


def test_a_buffer_follows_a_new_setting_and_a_random_one_stays(tmp_path, capsys):
    first = run("algorithmic", tmp_path / "first", **ROTARY)
    state = start(tmp_path / "t", previous=first.folder, **ROTARY, seed=5, **{"position.base": 2})
    assert torch.equal(state["positions.rates"], Rotary(base=2).rates)
    assert "buffers for the new settings: positions.rates." in capsys.readouterr().out
    torch.testing.assert_close(
        state | {"positions.rates": 0}, saved(first) | {"positions.rates": 0}
    )


@pytest.mark.parametrize(
    ("first", "change", "complaint"),
    [
        (
            ROTARY | {"position.learns": True},
            {"position.base": 2},
            "positions.rates.* from position.base",
        ),
        (NORMED, {"model.ties": True}, "ties embedding.weight and head.weight"),
        ({"model": "own_parts:Gru"}, {"seed": 5}, "shift is drawn from the seed"),
    ],
)
def test_what_a_stage_would_overrule_or_lose_is_refused_by_name(tmp_path, first, change, complaint):
    parent = run("algorithmic", tmp_path / "first", **first)
    with pytest.raises(InputError, match=complaint):
        start(tmp_path / "t", previous=parent.folder, **first | change)


def test_submit_refuses_a_new_tie_before_the_parent_trains(refusal):
    spec = "study: algorithmic\nparams: {problem: sort, model: 'stateful_parts:Normed'}\n"
    assert "the model ties" in refusal(spec + "stages: [{model.ties: true}]")[0]
    assert "needs a default" in refusal(spec.replace("Normed", "needs_a_sign"))[0]


def test_a_bare_state_dict_keeps_its_statistics_and_overrules_no_constant(tmp_path):
    state = saved(run("algorithmic", tmp_path / "first", **NORMED))
    torch.save(state, path := tmp_path / "bare.pt")
    torch.testing.assert_close(start(tmp_path / "t", **NORMED, init_from=str(path)), state)
    torch.save(state | {"scale": torch.tensor(3.0)}, path := tmp_path / "other.pt")
    with pytest.raises(InputError, match="buffer scale would overrule"):
        start(tmp_path / "t", **NORMED, init_from=str(path))


@pytest.mark.parametrize("name", SETTINGS)
def test_a_stage_on_shorter_inputs_is_scored_as_its_parent_is(name, tmp_path):
    field, settings = LONGEST[name], SETTINGS[name] | {"max_iters": 16, "eval_samples": 4}
    parent = run(name, tmp_path / "first", eval_every=0)
    still = {
        field: settings[field] - 1,
        "lr": 1e-30,
        "min_lr": 0,
        "max_positions": parent.params.max_positions,
    }
    still |= {"test_lengths": [16]} if name == "charlm" else {}
    child = run(name, tmp_path / "child", init_from=str(parent.path), **still)
    assert child.params.longest_seen == settings[field]
    own = {"loss", "val_em", "val_loss", "steps"}  # These are of the run's own training.
    for metric, value in parent.outcome.metrics.items():
        assert metric in own or child.outcome.metrics[metric] == pytest.approx(value), metric


def test_only_lengths_with_true_answers_are_inherited_and_a_gap_is_in_no_mean(load):
    spec = "study: algorithmic\nparams: {problem: sort, regime: fixed, train_max_length: 8}\n"
    stages = "stages:\n- {self_train: true, train_max_length: 12}\n"
    stages += "- {self_train: false, train_max_length: 3}"
    *_, last = load(spec + stages).tasks
    assert (last.inherited_lengths, last.test_max_length) == (((8, 8),), 36)
    assert last.bins(last.scored_lengths)[1] == [3, 8]
    stages = "stages: [{train_max_length: 3, inherited_lengths: []}, {train_max_length: 2}]"
    assert [task.longest_seen for task in load(spec + stages).tasks] == [8, 3, 3]


@pytest.mark.parametrize(
    ("part", "argument"), [(NORMED, {"model.sign": -1}), (ROTARY, {"position.stretch": 4.0})]
)
def test_an_argument_for_tests_reaches_the_tests_and_never_the_training(tmp_path, part, argument):
    plain = run("algorithmic", tmp_path / "plain", **part, further_tests={"other": argument})
    changed = run("algorithmic", tmp_path / "changed", **part | argument)
    assert plain.path.read_bytes() == changed.path.read_bytes()
    scores, key = plain.outcome.details, "token_accuracy_by_length"
    assert scores[f"other.{key}"] == changed.outcome.details[key]
    if part is NORMED:
        assert scores[key] != scores[f"other.{key}"]
    else:
        recipe = tiny_recipe("algorithmic", tmp_path / "t", **part | argument)
        rates = recipe.load_for_test(changed.path).positions.rates
        assert torch.equal(rates, Rotary(stretch=4).rates)
    assert plain.outcome.metrics["val_loss"] == changed.outcome.metrics["val_loss"]


def test_a_baseline_skips_a_test_of_an_argument_that_it_lacks(tmp_path):
    tests = {"other": {"position.stretch": 4.0}, "long": {"test_max_length": 5}}
    metrics = run("algorithmic", tmp_path / "t", further_tests=tests).outcome.metrics
    assert ("long.gen_em" in metrics, "other.gen_em" in metrics) == (True, False)


def test_scoring_leaves_no_trace_in_the_training_or_in_other_lengths(tmp_path):
    dynamic = {"position": "stateful_parts:Dynamic", "eval_samples": 30}
    near = run("algorithmic", tmp_path / "near", **dynamic, test_max_length=4, eval_every=0)
    far = run("algorithmic", tmp_path / "far", **dynamic, test_max_length=20, eval_every=4)
    assert near.path.read_bytes() == far.path.read_bytes()
    assert near.outcome.metrics["val_loss"] == far.outcome.metrics["val_loss"]

    recipe = tiny_recipe("algorithmic", tmp_path / "t", **dynamic, test_max_length=20)
    model = recipe.load_for_test(far.path)
    up, down = (recipe.score_lengths(model, recipe.batches, [n], 30) for n in (20, 3))
    stored = far.outcome.details["token_accuracy_by_length"]
    assert [up[20].token_accuracy, down[3].token_accuracy] == [stored["20"], stored["3"]]
    assert model.positions.longest.value == 8


def test_a_memory_that_cannot_be_undone_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"GloballyDynamic\) remembers earlier inputs"):
        run("algorithmic", tmp_path / "t", position="stateful_parts:GloballyDynamic")
