"""A model, an encoding or a variant that a spec names, in every trained study."""

import pytest
import torch

import own_parts
from changed_models import changed_study
from lengen_hpc.errors import InputError
from lengen_hpc.explain.mistakes import scored_mask
from lengen_hpc.sweep.loader import load_study
from lengen_hpc.training.evaluation import Accuracy, Evaluator
from lengen_hpc.training.gradients import scored_logits
from lengen_hpc.training.transformer import Transformer
from recipes import SETTINGS, run, tiny_recipe

CHOICES = {
    "own model": {"model": "own_parts:Gru", "model.hidden": 6},
    "own encoding": {"position": "own_parts:Decay", "position.rate": 2},
    "lstm": {"model": "lstm", "model.hidden": 6},
    "variants": {"position": "learned", "random_offset": True, "dropout": 0.1, "block": "geglu"}
    | {"qk_norm": "rmsnorm", "attention_scaling": "ssmax", "mlp_ratio": 2},
}
TOKENS = torch.tensor([[3, 1, 4, 1, 2]])


def logits_of(task):
    return task.study.load_model(task.path)(TOKENS)


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("name", SETTINGS)
def test_it_resumes_bit_for_bit_and_is_scored_again_as_it_was_trained(tmp_path, name, choice):
    whole = run(name, tmp_path / "whole", **CHOICES[choice], eval_every=0)
    torch.rand(1)  # Another process would have other global generators.
    resumed = run(name, tmp_path / "rest", whole.states[1], **CHOICES[choice], eval_every=7)
    assert torch.equal(logits_of(resumed), logits_of(whole))
    assert whole.study.score(whole.params, whole) == whole.outcome == resumed.outcome


def test_a_model_with_unusual_weights_is_accepted_and_resumes_bit_for_bit(tmp_path):
    whole = run("algorithmic", tmp_path / "whole", model="own_parts:Unusual")
    resumed = run("algorithmic", tmp_path / "rest", whole.states[1], model="own_parts:Unusual")
    assert whole.path.read_bytes() == resumed.path.read_bytes()


def test_a_checkpoint_loads_if_a_model_takes_a_path(tmp_path):
    task = run("algorithmic", tmp_path / "t", model="own_parts:gru_from", **{"model.file": "a.txt"})
    assert type(task.study.load_model(task.path)) is own_parts.Gru


def test_the_seed_alone_decides_an_own_models_run(tmp_path):
    first, again, other = (
        logits_of(run("algorithmic", tmp_path / str(n), model="own_parts:Gru", seed=seed))
        for n, seed in enumerate([1, 1, 2])
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_scoring_does_not_change_the_training_of_a_model_that_is_random_when_scored(tmp_path):
    never, often = (
        run("algorithmic", tmp_path / str(n), model="own_parts:AlwaysNoisy", eval_every=n)
        for n in (0, 3)
    )
    assert never.outcome == often.outcome


def test_load_gives_the_users_own_module_and_leaves_their_generators_alone(tmp_path):
    task, state = run("algorithmic", tmp_path / "t", **CHOICES["own model"]), torch.get_rng_state()
    model = task.study.load_model(task.path)
    assert (type(model), model.gru.hidden_size, model.training) == (own_parts.Gru, 6, False)
    assert torch.equal(torch.get_rng_state(), state)
    content = torch.load(task.path, weights_only=True)
    assert content["model"].keys() == model.state_dict().keys()
    assert content["params"].items() >= CHOICES["own model"].items()


@pytest.mark.parametrize("choice", ["own model", "own encoding"])
def test_a_checkpoint_cannot_ask_for_an_import(tmp_path, choice):
    path = run("sorting", tmp_path / "t", **CHOICES[choice]).path
    with pytest.raises(InputError, match="import only code that"):
        load_study("sorting").load_model(path)


@pytest.mark.parametrize("choice", ["lstm", "variants"])
def test_a_checkpoint_of_built_in_parts_loads_without_its_sweep(tmp_path, choice):
    task = run("algorithmic", tmp_path / "t", **CHOICES[choice])
    assert torch.equal(load_study("algorithmic").load_model(task.path)(TOKENS), logits_of(task))


def test_an_encoding_may_extend_a_built_in_one(tmp_path):
    task = run("algorithmic", tmp_path / "t", position="own_parts:Doubled")
    assert len(task.study.load_model(task.path).positions.weight) == task.params.max_positions == 21


@pytest.mark.parametrize(
    ("name", "choice"),
    [
        *((name, {"model": "own_parts:PeeksAhead"}) for name in SETTINGS),
        ("algorithmic", {"model": "own_parts:PeeksAhead", "problem": "binary_majority"}),
        ("algorithmic", {"model": "own_parts:PeeksThroughAClosedGate"}),
        ("algorithmic", {"model": "own_parts:PeeksWhenLong"}),
        ("algorithmic", {"model": "own_parts:PeeksAndMasks"}),
        ("algorithmic", {"model": "own_parts:Unmasked"}),
        ("algorithmic", {"position": "own_parts:CentredOverTime"}),
    ],
)
def test_a_model_that_sees_later_tokens_is_refused_before_its_first_step(tmp_path, name, choice):
    with pytest.raises(InputError, match="can see later tokens"):
        run(name, tmp_path / "t", **choice, keep_every=1)
    assert not list(tmp_path.rglob("*.pt"))


def test_a_leak_that_shows_only_after_training_gets_no_score(tmp_path):
    with pytest.raises(InputError, match="can see later tokens"):
        run("algorithmic", tmp_path / "t", model="own_parts:LearnsToPeek", keep_every=1)
    assert len(list(tmp_path.rglob("Checkpoint_*.pt"))) == 16


@pytest.mark.parametrize("name", ["algorithmic", "sorting", "addition"])
def test_a_model_that_reads_its_inputs_width_is_scored_as_it_decodes(tmp_path, name):
    recipe = tiny_recipe(name, tmp_path, model="own_parts:CountsWhenLong")
    model, problem = recipe.build_model().eval(), recipe.batches
    length, expected, seen = recipe.params.scored_lengths[-1] + 1, [], []
    (batch,) = problem.test_batches(length, 4)
    for row, column in scored_mask(batch).nonzero().tolist():
        expected.append(model(batch.tokens[row : row + 1, : column + 1])[0, -1])

    class Recording(Accuracy):
        def add(self, logits, batch):
            seen.append(logits.flatten(0, -2))

    Evaluator(model).score([batch], Recording())
    assert not torch.allclose(scored_logits(model, batch).flatten(0, -2), seen[0], atol=1)
    torch.testing.assert_close(seen[0], torch.stack(expected))


def test_the_check_for_leaks_is_not_misled_by_tf32(tmp_path):
    torch.set_float32_matmul_precision("high")
    try:
        assert run("sorting", tmp_path, model="own_parts:BlursInTf32").path.exists()
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_recurrent_model_is_not_autocast_on_a_gpu(tmp_path):
    model, seen = tiny_recipe("sorting", tmp_path, model="lstm").build_model().to("meta"), []
    model.module.lstm.register_forward_pre_hook(
        lambda *_: seen.append(torch.is_autocast_enabled("cpu"))
    )
    with torch.autocast("cpu"):
        model(TOKENS.to("meta"))
    assert seen == [False]


def test_a_model_may_read_the_prompt_both_ways(tmp_path):
    task = run("algorithmic", tmp_path / "t", model="own_parts:ReadsThePromptBothWays")
    assert task.outcome.metrics["steps"] == 16


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"model": "own_parts:Gru", "model.batch_first": False}, "is batch_first=True missing"),
        ({"position": "own_parts:Doubled", "test_max_length": 11}, "than the 21 learned positions"),
        ({"model": "own_parts:CountsWhatFollows"}, "can see how many tokens follow"),
        ({"model": "own_parts:ReturnsStates"}, "gave a tuple for tokens of shape"),
        ({"model": "own_parts:too_narrow"}, r"gave \[8, 8, 7\] .* of shape \[8, 8, 6\]"),
        ({"model": "own_parts:forgets_to_return"}, "returned NoneType, and not a torch.nn.Module"),
    ],
)
def test_a_mistake_in_a_model_is_named(tmp_path, choice, message):
    with pytest.raises(InputError, match=message):
        run("algorithmic", tmp_path / "t", **choice)


def test_a_subclass_changes_the_model_that_the_spec_names(tmp_path):
    study = changed_study(type(load_study("sorting")), lambda model: model)()
    run("sorting", tmp_path / "t", study=study, model="own_parts:Gru")
    assert type(study.built[0].module) is own_parts.Gru


def test_a_recipe_that_would_ignore_the_named_model_is_refused(tmp_path):
    class Study(type(load_study("sorting"))):
        def recipe(self, params, workspace):
            recipe = super().recipe(params, workspace)
            recipe.build_model = lambda: Transformer(params.architecture)
            return recipe

    with pytest.raises(InputError, match="build_model ignores the `model`"):
        run("sorting", tmp_path / "t", study=Study(), model="lstm")
