"""A trained task that starts from other weights, and one that trains on its own answers."""

import numpy as np
import pytest
import torch

from lengen_hpc.errors import InputError
from lengen_hpc.problems.huang import Sort
from lengen_hpc.problems.sequences import ABSENT
from lengen_hpc.studies.algorithmic.params import AlgorithmicParams
from lengen_hpc.studies.algorithmic.study import AlgorithmicStudy
from lengen_hpc.training.checkpoints import load_checkpoint
from recipes import SETTINGS, run, tiny_recipe

SORT = {"problem": "sort", "problem.vocab_size": 12, "position": "none", "n_embd": 32}
SELF_TRAINED = SORT | {"self_train": True, "true_max_length": 3, "train_max_length": 5}
SELF_TRAINED |= {"test_max_length": 7, "lr": 1e-3}


def weights(task):
    return load_checkpoint(task.path).model.state_dict()


@pytest.fixture(scope="module")
def sorter(tmp_path_factory):
    """A model that has learned to sort three numbers."""
    folder = tmp_path_factory.mktemp("sorter") / "task"
    rule = {"stop_every": 100, "stop_samples": 20, "eval_every": 0, "test_max_length": 7}
    task = run("algorithmic", folder, **SORT, **rule, max_iters=3000, batch_size=32)
    assert task.outcome.metrics["val_em"] == 1
    return task


@pytest.mark.parametrize("name", SETTINGS)
def test_a_stage_starts_from_the_final_weights_on_fresh_samples_and_resumes(tmp_path, name):
    first = run(name, tmp_path / "first")
    fresh, staged = (
        tiny_recipe(name, tmp_path / "new", previous=folder).set_up()
        for folder in (None, first.folder)
    )
    torch.testing.assert_close(staged.trainer.model.state_dict(), weights(first), rtol=0, atol=0)
    assert not staged.trainer.optimizer.state
    assert all(
        rng.initial_seed() != fresh.rngs[key].initial_seed() for key, rng in staged.rngs.items()
    )
    whole = run(name, tmp_path / "whole", previous=first.folder)
    resumed = run(name, tmp_path / "rest", whole.states[15], previous=first.folder)
    assert whole.path.read_bytes() == resumed.path.read_bytes()


def test_a_table_of_positions_grows_and_keeps_its_rows_and_another_encoding_is_new(tmp_path):
    def start(**changes):
        recipe = tiny_recipe("algorithmic", tmp_path / "new", previous=first.folder, **changes)
        return recipe.set_up().trainer.model.state_dict(), recipe.seeded_model().state_dict()

    first = run("algorithmic", tmp_path / "first")
    rows, (grown, untrained) = weights(first)["positions.weight"], start(train_max_length=6)
    expected = torch.cat([rows, untrained["positions.weight"][len(rows) :]])
    assert len(expected) > len(rows)
    assert torch.equal(grown["positions.weight"], expected)
    other, untrained = start(position="t5")
    assert torch.equal(other["positions.weight"], untrained["positions.weight"])
    assert torch.equal(other["tokens.weight"], weights(first)["tokens.weight"])


def test_init_from_needs_only_the_sweeps_copy(tmp_path):
    first = run("algorithmic", tmp_path / "first")
    recipe = tiny_recipe("algorithmic", tmp_path / "new", init_from=str(first.path))
    expected = weights(first)
    first.path.unlink()
    torch.testing.assert_close(recipe.set_up().trainer.model.state_dict(), expected)
    with pytest.raises(InputError, match=r"no final checkpoint here.*pull --checkpoints"):
        run("algorithmic", tmp_path / "stage", previous=first.folder)


def test_a_subclasss_own_init_from_and_self_train_keep_their_meaning(tmp_path):
    class Mine(AlgorithmicParams):
        init_from: int = 3
        self_train: str = "always"

    class Study(AlgorithmicStudy):
        params_class = Mine

    first = run("algorithmic", tmp_path / "first", study=Study())
    identity = first.params.identity()
    assert (identity["init_from"], identity["self_train"]) == (3, "always")
    assert not {"run_init_from", "run_self_train", "init_sha256"} & identity.keys()
    second = run("algorithmic", tmp_path / "second", study=Study(), run_init_from=str(first.path))
    assert second.outcome.metrics["val_loss"] < first.outcome.metrics["val_loss"]


@pytest.mark.slow
def test_a_stage_whose_stopping_rule_holds_takes_no_step(sorter, tmp_path):
    stage = run("algorithmic", tmp_path / "stage", previous=sorter.folder, **SORT, batch_size=32)
    assert (stage.outcome.metrics["steps"], stage.outcome.metrics["val_em"]) == (0, 1)
    assert stage.outcome.metrics["val_loss"] == sorter.outcome.metrics["val_loss"]
    torch.testing.assert_close(weights(stage), weights(sorter), rtol=0, atol=0)
    longer = run(
        "algorithmic",
        tmp_path / "on",
        previous=sorter.folder,
        **SORT,
        train_max_length=9,
        test_max_length=9,
    )
    assert longer.outcome.metrics["steps"] == 16


@pytest.mark.slow
def test_no_true_answer_beyond_the_true_lengths_reaches_self_training(
    sorter, tmp_path, monkeypatch
):
    answers = Sort.answers

    def spoiled(problem, prompts):
        """Give a wrong answer to a prompt of more than three numbers: only its first number."""
        is_long = (prompts != ABSENT).sum(axis=1, keepdims=True) > 3
        first = np.where(np.arange(prompts.shape[1]) == 0, prompts, ABSENT)
        return np.where(is_long, first, answers(problem, prompts))

    honest = run("algorithmic", tmp_path / "honest", previous=sorter.folder, **SELF_TRAINED)
    monkeypatch.setattr(Sort, "answers", spoiled)
    misled = run("algorithmic", tmp_path / "misled", previous=sorter.folder, **SELF_TRAINED)
    torch.testing.assert_close(weights(misled), weights(honest), rtol=0, atol=0)
    declared = honest.study.declared_metrics(honest.params)
    chosen_by = [metric.name for metric in declared if metric.on_training_lengths]
    assert chosen_by == ["em_1x", "val_em", "val_loss", "loss"]
    ours, theirs = honest.outcome.metrics, misled.outcome.metrics
    assert all(ours[name] == theirs[name] for name in (*chosen_by, "steps", "labels_kept"))
    assert ours["steps"] == 16
    assert ours["label_em"] > theirs["label_em"] == 0


@pytest.mark.slow
def test_self_training_has_the_models_own_answers_and_resumes_bit_for_bit(sorter, tmp_path):
    recipe = tiny_recipe("algorithmic", tmp_path / "t", previous=sorter.folder, **SELF_TRAINED)
    trainer, rngs, _ = recipe.set_up()
    batch = recipe.batches.batch(recipe.params.train_lengths, 400, rngs)
    sizes = (batch.tokens == 13).byte().argmax(dim=1) - 1  # 13 is SEP.
    assert (set(sizes.tolist()), (sizes == 5).float().mean()) == (
        {1, 2, 3, 4, 5},
        pytest.approx(0.5, abs=0.1),
    )
    written = trainer.model(batch.tokens).argmax(dim=-1)
    assert ((written == batch.targets) | ~batch.is_scored)[sizes > 3].all()

    whole = run("algorithmic", tmp_path / "whole", previous=sorter.folder, **SELF_TRAINED)
    rest = run(
        "algorithmic", tmp_path / "r", whole.states[1], previous=sorter.folder, **SELF_TRAINED
    )
    assert whole.path.read_bytes() == rest.path.read_bytes()
    assert whole.study.score(whole.params, whole) == whole.outcome
    scores = whole.outcome.details["exact_match_by_length"]
    assert whole.outcome.metrics["em_1x"] == pytest.approx(np.mean([scores[n] for n in "123"]))
    assert whole.study.train_lengths(whole.params) == range(1, 4)
