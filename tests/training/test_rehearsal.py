"""The short trial of a trained task that `doctor` runs."""

import pytest
import torch

from lengen_hpc.cluster.doctor.forecast import Forecast, costliest_task
from lengen_hpc.cluster.site import Site
from lengen_hpc.spec.spec import load_spec
from lengen_hpc.store.files import write_bytes
from lengen_hpc.store.rehearsal_report import RehearsalReport
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.rehearsal import SpeedUp, TaskTiming
from lengen_hpc.training import rehearsal
from lengen_hpc.training.fast import selector
from project import REPOSITORY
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
        ("sorting", {}, "off"),
        ("sorting", {"fast_path": "off"}, "on"),
        ("algorithmic", {"model": "own_parts:Gru"}, "off"),
        ("algorithmic", {}, "off"),
        ("algorithmic", {"dropout": 0.3}, "off"),
        ("addition", {"fast_path": "off"}, "on"),
    ],
)
def test_the_other_path_is_tried_and_agrees(name, changes, tried, rehearsal_of):
    (speed_up,) = rehearsal_of(name, **changes).try_speed_ups()
    assert (speed_up.settings, speed_up.objection) == ({"fast_path": tried}, None)
    assert speed_up.speed > 0


def test_a_model_with_one_path_has_no_other_to_try():
    settings = rehearsal.speed_up_settings(SortingParams(model="lstm"), on_gpu=True)
    assert list(settings) == [{"cuda_graphs": True}]


def test_a_gpu_also_tries_graphs_alone_and_with_the_fast_path():
    assert list(rehearsal.speed_up_settings(SortingParams(), on_gpu=True)) == [
        {"fast_path": "on"},
        {"cuda_graphs": True},
        {"fast_path": "on", "cuda_graphs": True},
    ]


def test_the_plain_path_is_not_tried_with_a_batch_that_could_fill_the_jobs_memory():
    (settings,) = rehearsal.speed_up_settings(SortingParams(), on_gpu=False)
    assert settings == {"fast_path": "off", "micro_batch_size": 256}


def test_the_costliest_task_of_the_published_grid_is_its_largest():
    params = costliest_task(load_spec(REPOSITORY / "sweeps/sorting.yaml"))
    assert (params.n_layers, params.use_mlp, params.use_layernorm) == (2, True, True)
    assert (params.regime, params.train_max_k) == ("fixed", 16)


def test_only_a_speed_up_that_agrees_and_wins_is_suggested(load):
    loaded = load("study: sorting\nresources: {gpus: 1, time: 4h}")
    seconds = {"step_seconds": 0.05, "training_seconds": 2000, "fixed_seconds": 10}
    timing = TaskTiming(**seconds, steps=40_000, longest_length=32, longest_scoring_seconds=1)

    def suggested(*speed_ups):
        peaks = {"peak_bytes": 2**30, "peak_bytes_with_speed_ups": 2**31}
        report = RehearsalReport(python="3", sees_lock=True, speed_ups=speed_ups, **peaks)
        return Forecast(loaded, Site(), loaded.tasks[0], report, timing).spec_lines(report)

    wrong = SpeedUp(settings={"fast_path": "on"}, objection="its loss is off")
    idle, fast = (SpeedUp(settings={"cuda_graphs": True}, speed=speed) for speed in (1.05, 3))
    assert suggested(wrong, idle) == 'resources: {gpus: 1, mem: 2G, time: "1:10:00"}\n'
    spec = load(f"study: sorting\n{suggested(wrong, idle, fast)}").spec
    assert (spec.params, spec.resources.mem, spec.resources.time) == (
        {"cuda_graphs": True},
        "3G",
        70,
    )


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
    (speed_up,) = rehearsal_of("sorting", fast_path="off").try_speed_ups()
    assert speed_up.speed is None
    assert {"error": "no such kernel", "NaN": "gradient"}.get(fault, fault) in speed_up.objection
