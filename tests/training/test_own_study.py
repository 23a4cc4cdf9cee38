"""The docs' trained study, which has nothing but its parameters and its batches."""

import json
import runpy

import pytest
import torch
from pydantic import create_model

from examples import EXAMPLES
from lengen_hpc.errors import InputError
from lengen_hpc.training.batches import Batch, SameLengthBatches
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.recipe import Recipe
from workspaces import FinishedTask, Workspace

SHORT = {"max_iters": 16, "n_embd": 8, "n_layers": 1, "eval_samples": 4, "eval_every": 8}


@pytest.fixture
def study(tmp_path):
    (path := tmp_path / "rotation.py").write_text(EXAMPLES["rotation.py"])
    return runpy.run_path(path)["Rotation"]()


@pytest.mark.slow
def test_it_gets_curves_reach_and_explain(project):
    assert len(EXAMPLES["rotation.py"].splitlines()) <= 60
    project.preload_torch()
    project.write("rotation.py", EXAMPLES["rotation.py"])
    project.run("submit", project.spec("mine", "rotation:Rotation", params=SHORT))
    assert project.figures("mine") == ["by_length", "training"]
    assert [row["reach"] for row in project.table("mine", "reach")] == ["0"]
    found = json.loads(project.run("explain", "mine", 0, "--samples", 50, "--json").stdout)
    assert (found["length"], found["mistakes"][0]["given"][-1]) == (7, "SEP")


@pytest.mark.parametrize(
    "changes", [{}, {"position": "rope", "randomize_positions": True, "regime": "curriculum"}]
)
def test_it_resumes_bit_for_bit_and_is_scored_again(study, tmp_path, changes):
    params = study.params_class(**SHORT | changes)
    whole = FinishedTask(study, params, tmp_path / "whole")
    rest = FinishedTask(study, params, tmp_path / "rest", whole.states[1])
    assert whole.outcome == rest.outcome == study.score(params, whole)


def test_it_has_no_estimate_until_it_describes_its_work(study):
    params = study.params_class()
    assert (study.cost(params, training=True, on_gpu=False), study.disk_bytes(params)) == (None, 0)


def test_parameters_without_lengths_are_refused_by_name(study):
    kind = create_model("Bare", __base__=TrainedParams, seed=(int, 0))
    with pytest.raises(InputError, match="train_min_length, train_max_length"):
        type("Mine", (type(study),), {"params_class": kind})


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda tokens: (tokens, tokens), "tuple"),
        (lambda tokens: Batch(tokens, tokens[:, 0]), "shape"),
        (lambda tokens: Batch(tokens.repeat(1, 20), tokens), "max_positions"),
    ],
)
def test_a_mistake_in_a_batch_is_named(study, tmp_path, draw, words):
    params = study.params_class(position="learned")
    batches = SameLengthBatches(params, lambda n, size, _: draw(torch.ones(size, n).long()), "ab")
    with pytest.raises(InputError, match=words):
        Recipe(params, Workspace(tmp_path), batches).train()
