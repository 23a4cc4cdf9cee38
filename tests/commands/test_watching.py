"""Following a sweep as it runs, and acting on what its tasks have logged."""

import json
import re
import shutil

import pytest

from lengen_hpc import api
from lengen_hpc.errors import LengenWarning
from project import Project

pytestmark = pytest.mark.slow


def log(project, number, **row):
    with (project.folder(number) / "metrics.jsonl").open("a") as file:
        print(json.dumps({"step": 1, **row}), file=file)


def test_status_shows_the_latest_numbers_and_cancel_stops_the_hopeless(project, cluster):
    cluster.set(slots=2)
    project.hold()
    project.run("submit", project.spec(grid={"x": [0, 1, 2, 3]}, params={"seconds": 9999}))
    project.wait_at(1, 0, 1)
    log(project, 0, lr=0.1, acc=0.5, loss=0.25)
    log(project, 1, loss=0.1)
    log(project, 1, loss=7)

    lines = project.run("status", "toy").stdout
    assert re.search(r"task_0000 .* 0:\d\d:\d\d so far.*  loss=0.25 acc=0.5\n", lines)
    assert [task["latest"] for task in project.tasks("status", "toy")][1:3] == [{"loss": 7}, None]
    assert "4 tasks: 2 queued, 2 running" in project.run("list").stdout

    assert "did you mean loss?" in project.run("cancel", "toy", "--where", "los>1", status=2).stderr
    assert "no task or job 9" in project.run("cancel", "toy", "3", "9", status=2).stderr
    assert "Cancelled task 1." in project.run("cancel", "toy", "--where", "loss>1").stderr
    assert "Cancelled task 3." in project.run("cancel", "toy", "task_0003").stderr
    project.release()
    cluster.drain()
    assert project.states() == ["done", "cancelled", "done", "cancelled"]


def test_where_compares_parameters_and_results_and_redo_keeps_to_its_choice(project):
    project.run("submit", project.spec(grid={"x": [1, 2, 3]}))
    for where, expected in [("x>=2", [2, 3]), ("x!=1,3", [2]), ("y < 2", [1]), ("y=1,3", [1, 3])]:
        tasks = project.tasks("status", "toy", "--where", where)
        assert [task["params"]["x"] for task in tasks] == expected
    project.run("redo", "toy", "--where", "y>1")
    assert project.states() == ["done"] * 3
    assert sorted(path.name for path in project.path.glob("*/toy/set_aside/*/*")) == [
        *("task_0001", "task_0002")
    ]


def test_list_shows_every_sweep_that_can_be_read(project):
    assert "There is no sweep" in project.run("list").stderr
    project.run("submit", project.spec(grid={"x": [1, 2]}), "--where", "x=1")
    (project.path / "checkpoints/broken").mkdir()
    (project.path / "checkpoints/broken/manifest.json").write_text("{")
    reply = project.run("list", "--json")
    (sweep,) = json.loads(reply.stdout)["sweeps"]
    assert (sweep["sweep"], sweep["counts"]["done"], sweep["counts"]["new"]) == ("toy", 1, 1)
    assert '"broken" is left out' in reply.stderr


def test_a_pulled_copy_can_be_analysed_without_the_studys_code_and_follows_the_source(
    project, tmp_path
):
    code = "def run(x: int = 0): return {'y': x, 'by_length': {'em': {20: 1.0, 40: x / 2}}}"
    project.write("pulled_study.py", code)
    project.run("submit", project.spec("mine", "pulled_study:run", grid={"x": [1, 2]}))
    laptop = Project(tmp_path / "laptop")
    laptop.run("pull", project.path)
    assert [row["value"] for row in laptop.table("mine", "by_length")] == [
        "1.0",
        "0.5",
        "1.0",
        "1.0",
    ]
    with pytest.warns(LengenWarning, match="as they were stored"):
        assert api.load("mine", root=laptop.path)["reach"].tolist() == [20, 40]
    assert "plots/plot_em_by_length.pdf" in laptop.run("plot", "mine").stdout

    shutil.rmtree(project.folder(1, "mine"))
    laptop.run("pull", project.path)
    assert laptop.states("mine") == ["done", "new"]
    assert len(list(laptop.path.glob("checkpoints/mine/set_aside/*/task_0001/result.json"))) == 1

    shutil.rmtree(project.path / "checkpoints")
    project.run("submit", project.spec("mine", "pulled_study:run", grid={"x": [7]}))
    laptop.run("pull", project.path)
    assert laptop.run("table", "mine", "--rows", "x").stdout.splitlines()[1].startswith("7  7.000")
