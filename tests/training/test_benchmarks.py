"""The benchmarks that take a step of a study's recipe still run. Their speed is not tested."""

from importlib import import_module

import pytest

from project import REPOSITORY


@pytest.fixture(autouse=True)
def benchmarks_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")


def test_the_suite_takes_the_same_step_on_both_paths():
    our_step = import_module("suite").our_step
    plain, packed = (our_step("majority", 1, 1, 16, fast_path=each)() for each in ("off", "on"))
    assert float(packed) == pytest.approx(float(plain), rel=1e-4)


def test_the_cost_model_times_a_task_that_it_draws():
    cost_model = import_module("cost_model")
    study, params, _ = next(cost_model.draw_sizes("packed"))
    assert cost_model.step_seconds(study, params) > 0
