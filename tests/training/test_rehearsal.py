"""The short trial of a trained task that `doctor` runs."""

import pytest
import torch

from lengen_hpc.store.files import write_bytes
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.training import rehearsal
from lengen_hpc.training.fast import selector
from recipes import SETTINGS, study_and_params
from workspaces import Workspace


@pytest.fixture
def rehearsal_of(tmp_path, monkeypatch):
    monkeypatch.setattr(rehearsal, "SECONDS_TO_TIME", 0.01)

    def rehearsal_of(name, **changes):
        study, params = study_and_params(name, tmp_path / "task", **changes)
        params, workspace = study.pin(params), Workspace(tmp_path / "task", None, None)
        for file, content in study.prepare([params], workspace.inputs).items():
            write_bytes(workspace.inputs / file, content)
        return study.rehearsal(params, workspace)

    return rehearsal_of


@pytest.mark.parametrize("name", SETTINGS)
def test_every_study_is_timed_saves_and_resumes_with_more_steps_than_it_has(name, rehearsal_of):
    first = rehearsal_of(name, max_iters=2, regime="curriculum" if name == "sorting" else "mix")
    timing = first.measure()
    assert timing.steps == 2
    assert timing.training_seconds == pytest.approx(2 * timing.step_seconds)
    assert timing.fixed_seconds > timing.longest_scoring_seconds > 0
    rehearsal_of(name, max_iters=2).resume(first.save())


@pytest.mark.parametrize(
    ("name", "changes", "tried"),
    [
        ("sorting", {}, "on"),
        ("algorithmic", {}, "off"),
        ("algorithmic", {"dropout": 0.3}, "off"),
        ("addition", {"fast_path": "off"}, "on"),
    ],
)
def test_the_other_path_is_tried_and_agrees(name, changes, tried, rehearsal_of):
    (speed_up,) = rehearsal_of(name, **changes).try_speed_ups()
    assert (speed_up.settings, speed_up.objection) == ({"fast_path": tried}, None)
    assert speed_up.speed > 0


def test_a_model_with_one_path_has_nothing_to_try(rehearsal_of):
    assert rehearsal_of("sorting", model="lstm").try_speed_ups() == []


def test_a_gpu_also_tries_graphs_alone_and_with_the_fast_path():
    assert list(rehearsal._speed_up_settings(SortingParams(), on_gpu=True)) == [
        {"fast_path": "on"},
        {"cuda_graphs": True},
        {"fast_path": "on", "cuda_graphs": True},
    ]


@pytest.mark.parametrize("fault", ["loss", "gradient", "NaN", "error"])
def test_a_speed_up_that_is_wrong_or_fails_is_not_offered(fault, rehearsal_of, monkeypatch):
    right = selector.folded_gradient

    def wrong(model, batch, size):
        if fault == "error":
            raise RuntimeError("no such kernel")
        loss = right(model, batch, size)
        for weights in model.parameters():
            weights.grad *= {"gradient": 1.1, "NaN": torch.nan}.get(fault, 1)
        return loss * 1.1 if fault == "loss" else loss

    monkeypatch.setattr(selector, "folded_gradient", wrong)
    (speed_up,) = rehearsal_of("sorting").try_speed_ups()
    assert speed_up.speed is None
    assert {"error": "no such kernel", "NaN": "gradient"}.get(fault, fault) in speed_up.objection
