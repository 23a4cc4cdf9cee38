import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lengen_hpc.store import metrics_log
from lengen_hpc.store.metrics_log import MetricsLog


@pytest.fixture
def path(tmp_path):
    return tmp_path / "metrics.jsonl"


def attempt(path, steps, **values):
    log = MetricsLog(path)
    for step in steps:
        log.append(step, values)
    return log


def logged(path, name="step"):
    return [json.loads(line).get(name) for line in path.read_text().splitlines()]


def test_tensors_and_numpys_values_are_logged_as_numbers(path):
    row = {
        "a": np.float32(0.5),
        "b": torch.tensor(0.25, requires_grad=True),
        "c": {1: np.arange(2)},
    }
    MetricsLog(path).append(np.int64(3), row)
    assert path.read_text() == '{"format": 1, "step": 3, "a": 0.5, "b": 0.25, "c": {"1": [0, 1]}}\n'


def test_a_task_that_resumes_by_itself_keeps_its_rows_and_repeats_none(path):
    attempt(path, range(6), run=1)
    attempt(path, [0, 3, 4], run=2)
    assert (logged(path), logged(path, "run")) == ([0, 1, 2, 3, 4], [2, 1, 1, 2, 2])


def test_rows_of_another_series_are_left_alone(path):
    log = attempt(path, [1, 2, 3], pretraining=1)
    log.append(1, {"tuning": 1})
    attempt(path, [1, 2], tuning=2)
    assert logged(path, "pretraining").count(1) == 3
    assert [value for value in logged(path, "tuning") if value] == [2, 2]


def test_several_rows_of_one_step_all_stay(path):
    attempt(path, [1, 1, 2, 2], run=1)
    attempt(path, [2, 2, 3, 3], run=2)
    assert (logged(path), logged(path, "run")) == ([1, 1, 2, 2, 3, 3], [1, 1, 2, 2, 2, 2])


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [([1000, 2000, 3000], [3000], [1000, 2000, 3000]), ([0, 1], [1, 2], [0, 1, 1, 2])],
    ids=["tokens", "epochs"],
)
def test_resuming_drops_no_row_whose_step_is_in_another_unit(path, before, after, expected):
    attempt(path, before)
    (log := MetricsLog(path)).rewind_to(2, 10)
    for step in after:
        log.append(step, {})
    assert logged(path) == expected


def test_a_truncated_line_loses_only_that_row(path):
    attempt(path, [1, 2])
    path.write_bytes(path.read_bytes()[:-1])
    attempt(path, [3])
    assert logged(path) == [1, 3]


def test_the_file_is_rewritten_at_most_twice_in_an_attempt(path, monkeypatch):
    rewrites, write = [], metrics_log.write_bytes
    monkeypatch.setattr(metrics_log, "write_bytes", lambda *given: rewrites.append(write(*given)))
    attempt(path, range(100), run=1)
    assert not rewrites
    attempt(path, range(100), run=2)
    assert (len(rewrites), logged(path, "run")) == (2, [2] * 100)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), max_size=4), st.booleans())
def test_after_any_interruptions_the_rows_are_those_of_a_whole_run(
    tmp_path_factory, kills, is_ours
):
    def run(path, saved, last):
        log = attempt(path, [0], loss=0)
        if saved and is_ours:
            log.rewind_to(saved, 12)
        for step in range(saved + 1, last + 1):
            log.append(step, {"loss": step})
            if step % 4 == 0:
                log.append(step, {"accuracy": step})

    folder, saved = tmp_path_factory.mktemp("logs"), 0
    for next_save, last in map(sorted, kills):
        run(folder / "interrupted", saved, last)
        saved = max(saved, next_save)
    run(folder / "interrupted", saved, 12)
    run(folder / "whole", 0, 12)
    interrupted, whole = ((folder / name).read_text() for name in ("interrupted", "whole"))
    assert sorted(interrupted.splitlines()) == sorted(whole.splitlines())
