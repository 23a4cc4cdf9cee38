"""Stages and tuning, run round by round through the ordinary commands."""

import shutil

import pytest

from lengen_hpc.cluster.packing import chains
from messages import mentions
from project import TINY_SORTING, UNDRAWN_SORTING

slow = pytest.mark.slow

ADDS_UP = """
import os, pathlib

def run(workspace, x: int = 0, seed: int = 0):
    marks = pathlib.Path(os.environ["MARKS"])
    if (marks / f"fail-{x}").exists():
        raise ValueError("not today")
    with (marks / "runs").open("a") as runs:
        print(workspace.folder.name, file=runs)
    before = float((workspace.previous / "sum").read_text()) if workspace.previous else 0
    total = before + (x if x >= 0 else float("nan"))
    (workspace.folder / "sum").write_text(str(total))
    return {"total": total}
"""
HAS_A_BEST_RATE = """
def run(workspace, best: int = 0, lr: int = 0, steps: int = 0, seed: int = 0):
    return {"loss": abs(lr - best) + 1 / steps, "is_later": float(workspace.stage)}
"""
STAGES = [{"x": 10}, {"x": [100, 200]}]
RATES = {"best": [2, 9], "lr": [1, 2, 3, 4], "steps": [1, 2, 4]}
TUNE = {"over": ["lr"], "budget": "steps", "by": "min:loss", "factor": 2}


def runs(project):
    return [int(name[-4:]) for name in (project.marks / "runs").read_text().split()]


def test_short_stages_follow_their_parent_until_the_job_is_long_enough():
    parents, seconds = {0: None, 1: None, 2: 0, 3: 1, 4: 2, 5: 3, 6: 4, 7: 9}, {3: 11}
    found = chains(parents, lambda number, _: seconds.get(number, 4), limit=10)
    assert found == {0: [0, 2, 4], 1: [1]}


@slow
def test_stages_added_to_a_finished_sweep_repeat_nothing_and_share_a_job(project, cluster):
    project.run("submit", project.study(ADDS_UP, grid={"x": [1, 2]}))
    cluster.drain()
    project.run("submit", project.study(ADDS_UP, grid={"x": [1, 2]}, stages=STAGES))
    cluster.drain()
    assert (sorted(runs(project)), len(cluster.workers)) == (list(range(8)), 2)
    assert project.column("total") == [1, 2, 11, 12, 111, 211, 112, 212]
    # Stage 1 has the same x for both parents.
    assert [row["n_runs"] for row in project.table("mine", "summary")] == ["1"] * 8
    assert [task["parent"] for task in project.tasks("status", "mine", "--where", "stage=1")] == [
        *("task_0000", "task_0001")
    ]
    before = project.files()
    project.run("clean", "mine", "--yes")
    assert [name for name in before if name.endswith("/sum")] == [
        name for name in project.files() if name.endswith("/sum")
    ]


@slow
def test_long_stages_go_round_by_round_and_a_parent_is_the_reason_that_they_wait(project, cluster):
    project.site(pack_seconds=0)
    (project.marks / "fail-2").touch()
    spec = project.study(ADDS_UP, grid={"x": [1, 2, -1]}, stages=STAGES)
    assert "earlier stages have ended: 9" in project.run("submit", spec).stderr
    cluster.drain()
    assert sorted(runs(project)) == [0, 2, 3, 6, 7]
    text = project.run("status", "mine", status=1).stdout
    assert mentions(text, "6 waiting", "task_0001 has failed: 3", "task_0002 has diverged: 3")
    assert (
        "an earlier stage has diverged: 3" in (project.path / "analysis/mine/notes.txt").read_text()
    )
    (project.marks / "fail-2").unlink()
    project.run("resume", "mine")
    cluster.drain()
    assert sorted(runs(project)) == [0, 1, 2, 3, 4, 6, 7, 8, 9]
    assert "Nothing to submit." in project.run("submit", spec).stderr


@slow
def test_a_stage_behind_a_parent_that_fails_in_their_job_is_no_failure(project):
    (project.marks / "fail-10").touch()
    project.run("submit", project.study(ADDS_UP, params={"x": 1}, stages=STAGES), status=1)
    tasks = project.tasks("status", "mine")
    assert [(task["state"], task["waits_for"]) for task in tasks] == [
        *(("done", None), ("failed", None), ("new", "task_0001"), ("new", "task_0001"))
    ]
    (project.marks / "fail-10").unlink()
    project.run("resume", "mine")
    assert project.column("total") == [1, 11, 111, 211]


@slow
def test_a_stage_is_stale_once_an_earlier_one_is_run_again(project):
    spec = project.study(ADDS_UP, grid={"x": [1, 2]}, stages=[{"x": 10}, {"x": 100}])
    # Selecting a stage also selects the unfinished stages before it.
    project.run("submit", spec, "--where", "stage=2")
    project.run("redo", "mine", "--where", "stage=0")
    assert project.stale() == [[], [], *[["the earlier stage"]] * 4]
    refusal = project.run("submit", spec, status=2).stderr
    assert "the earlier stage has changed since 4 tasks ran" in refusal
    project.run("submit", spec, "--keep", "--where", "stage0.x=1")
    project.run("submit", spec, "--redo")
    assert (runs(project)[8:], project.stale()) == ([3, 5], [[]] * 6)


@slow
def test_a_command_builds_on_the_earlier_stages_folder_in_a_sweep_that_has_moved(project):
    project.write(
        "add.py",
        """
        import pathlib, sys
        x, out, *before = sys.argv[1:]
        total = int(x) + sum(int(pathlib.Path(it).read_text()) for it in before)
        pathlib.Path(out, "sum").write_text(str(total))
        print("total", total)
    """,
    )
    spec = (
        "command: python add.py {x} {dir} {previous}/sum\nparams: {x: 1}\nmetrics: {total: total}"
    )
    project.write("mine.yaml", spec + "\nstages: [{x: 10}, {x: 100}]")
    project.run("submit", "mine.yaml", "--where", "stage=0", "--root", "../first")
    project.run("pull", "../first", "--root", "../results")
    project.run("submit", "mine.yaml", "--root", "../results", status=1)
    assert (
        "pull --checkpoints" in project.tasks("status", "mine", "--root", "../results")[1]["cause"]
    )
    project.run("pull", "../first", "--checkpoints")
    shutil.rmtree(project.path.with_name("first"))
    project.run("submit", "mine.yaml")
    assert (project.column("total"), project.stale()) == ([1, 11, 111], [[]] * 3)


@slow
def test_a_tuning_runs_unattended_and_only_its_choices_go_on_to_a_stage(project, cluster):
    spec = project.study(HAS_A_BEST_RATE, grid=RATES, tune=TUNE, stages=[{"steps": 8}])
    assert "To train: 8 " in project.run("submit", spec).stderr
    cluster.drain()
    assert mentions(project.run("status", "mine").stdout, "16 done, 32 not needed", "for 2 of 2")
    rounds = [
        [row[key] for key in ("round", "lr", "outcome")] for row in project.table("mine", "tune")
    ]
    assert rounds[:7] == [
        *(
            ["1", "2", "goes on"],
            ["1", "1", "goes on"],
            ["1", "3", "dropped"],
            ["1", "4", "dropped"],
        ),
        *(["2", "2", "goes on"], ["2", "1", "dropped"], ["3", "2", "chosen"]),
    ]
    summary = [
        [row[key] for key in ("best", "stage", "lr")] for row in project.table("mine", "summary")
    ]
    assert summary == [["2", "0", "2"], ["2", "1", "2"], ["9", "0", "4"], ["9", "1", "4"]]
    assert len(project.table("mine", "runs")) == 16


@slow
def test_a_cancelled_candidate_that_the_tuning_drops_is_not_trained_after_all(project, cluster):
    cluster.set(slots=0)
    project.run("submit", project.study(HAS_A_BEST_RATE, grid=RATES))
    project.run("cancel", "mine")
    project.run("submit", project.study(HAS_A_BEST_RATE, grid=RATES, tune=TUNE), "--local")
    assert sorted(project.states("mine")) == ["done"] * 14 + ["new"] * 10
    project.run("submit", "mine", "--set", "tune=null", "--local", "--dry-run")
    stuck = project.run("submit", "mine", "--set", "tune.by=min:los", "--local", status=1)
    assert "tune.by is min:los, but the results have no such metric" in stuck.stderr


@slow
def test_a_trained_chain_that_is_pulled_midway_ends_as_an_undisturbed_one(project):
    project.preload_torch()
    stages = [{"max_iters": 30}, {"train_max_k": 4, "position": "learned"}]
    params = TINY_SORTING | {"train_max_k": 3, "test_min_k": 5, "test_max_k": 6}
    spec = project.spec("chain", UNDRAWN_SORTING, params=params, stages=stages)
    project.run("submit", spec, "--name", "calm")
    project.run("submit", spec, "--where", "stage=1", "--root", "../first")
    project.run("pull", "../first", "--checkpoints")
    shutil.rmtree(project.path.with_name("first"))
    assert "To train: 1 (task 2)" in project.run("submit", spec).stderr
    assert len(project.weights("chain")) == 3
    assert project.weights("chain") == project.weights("calm")
