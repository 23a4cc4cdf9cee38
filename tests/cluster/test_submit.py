"""One `submit`: what it reads, what it returns, and what it stores."""

import os
from unittest import mock

import pytest

from lengen_hpc import api
from lengen_hpc.cli.json_output import survey_json
from lengen_hpc.cluster import status
from lengen_hpc.cluster.scope import read_scope

pytestmark = pytest.mark.filterwarnings("ignore::lengen_hpc.errors.LengenWarning")


@pytest.fixture
def in_process(project, cluster, monkeypatch):
    """Lets the test call the API in the project's folder, on a cluster that only queues."""
    cluster.set(slots=0)
    monkeypatch.chdir(project.path)
    with mock.patch.dict(os.environ, project.environment, clear=True):
        yield


def comparable(survey):
    """Return a survey's JSON without pending reasons, which only the scheduler knows."""
    content = survey_json(survey)
    return content | {"tasks": [task | {"pending_reason": None} for task in content["tasks"]]}


def test_a_sweep_goes_from_submit_to_tables_with_every_process_started_cold(project, cluster):
    cluster.set(warm_server=None)
    stderr = project.run_cold("submit", project.spec(grid={"x": [1, 2]})).stderr
    assert "Submitted job 8812: 2 tasks" in stderr
    cluster.drain()
    assert project.column("y", "toy") == [1, 2]


def test_a_submit_reads_each_result_and_the_queue_once(project, cluster, in_process, monkeypatch):
    api.submit(project.spec(grid={"x": [1, 2]}))
    folders, read = [], status.read_result_file
    monkeypatch.setattr(
        status, "read_result_file", lambda *path: folders.append(path[-1]) or read(*path)
    )
    cluster.take_calls()
    api.submit(project.spec(grid={"x": [1, 2, 3]}))
    assert folders == ["task_0000", "task_0001", "task_0002"]
    assert [call for call in cluster.take_calls() if call in ("squeue", "sacct")] == ["squeue"]


def test_a_submit_asks_the_queue_once_about_tasks_older_than_a_parameter(project, cluster):
    cluster.set(slots=0)
    project.run("submit", project.study("def run(lr: float = 0.1): ..."))
    cluster.take_calls()
    spec = project.study("def run(lr: float = 0.1, decay: float = 0): ...")
    assert "decay is new" in project.run("submit", spec).stderr
    assert cluster.take_calls().count("squeue") == 1


@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"max_array_size": 2, "max_submit_jobs": 4},
        {"max_submit_jobs": 4, "tests_limits": False},
    ],
    ids=["no limit", "tasks held back", "an array refused"],
)
def test_a_submit_returns_what_status_then_finds(project, cluster, in_process, limits):
    cluster.set(**limits)
    spec = project.spec(grid={"x": [1, 2, 3, 4, 5, 6]})
    assert comparable(api.submit(spec).survey) == comparable(api.status(spec))
    api.cancel(spec, where=["x=1,6"])
    assert comparable(api.resume(spec).survey) == comparable(api.status(spec))


def test_a_redo_that_is_held_back_returns_what_status_then_finds(project, cluster, in_process):
    cluster.set(slots=2)
    project.run("submit", project.spec(grid={"x": [1, 2, 3]}), "--wait")
    cluster.drain()
    cluster.set(slots=0, max_submit_jobs=3)
    survey = api.redo("toy").survey
    assert [task.state for task in survey.statuses] == ["queued", "queued", "new"]
    assert comparable(survey) == comparable(api.status("toy"))


def test_a_manifest_revised_while_waiting_for_the_lock_is_read_again(
    project, in_process, monkeypatch
):
    api.submit(project.spec(grid={"x": [1]}))

    def read_and_be_overtaken(options):
        monkeypatch.setattr("lengen_hpc.cluster.submit.read_scope", read_scope)
        scope = read_scope(options)
        api.submit(project.spec(grid={"x": [1, 2]}))
        return scope

    monkeypatch.setattr("lengen_hpc.cluster.submit.read_scope", read_and_be_overtaken)
    assert [task.state for task in api.resume("toy").survey.statuses] == ["queued", "queued"]
