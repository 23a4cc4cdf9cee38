"""A stored sweep survives any edit of its study, and no edit silently relabels its runs."""

import json
from typing import Annotated

import pytest

from lengen_hpc.store.study_changes import read_params
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.params import Params, Role
from messages import mentions

FIRST = "def run(lr: float = 0.1): return {'used': 0}"
WITH_DECAY = "def run(lr: float = 0.1, decay: float = 0.1): return {'used': decay}"
EDITS = {
    "def run(lr: float = 0.1:": "SyntaxError",
    "raise SystemExit": "SystemExit",
    "def run(rate: float = 0.1): ...": "no longer has lr, and has gained rate",
    "def run(): ...": "bring back lr",
    "def run(n: int, lr: float = 0.1): ...": "`submit --assume n=VALUE`",
    "def run(lr: int = 1): ...": "accept lr = 0.1 again",
}


@pytest.mark.slow
def test_a_sweep_can_be_inspected_and_cleaned_after_any_change_to_its_study(project):
    project.run("submit", project.study(FIRST, grid={"lr": [0.1, 0.2]}))
    for code, complaint in (*EDITS.items(), (None, "No module named 'mine'")):
        project.study(code or "", grid={"lr": [0.1, 0.2]})
        if code is None:
            (project.path / "mine.py").unlink()
        assert complaint in project.run("submit", "mine.yaml", status=2).stderr
        assert project.states("mine.yaml") == ["done", "done"]
        (task,) = project.tasks("decode", "--where", "lr=2e-1")
        assert (task["id"], task["params"]["lr"]) == ("task_0001", 0.2)
        assert "== done" in project.run("logs", "mine", 0).stdout
        project.run("clean", "mine")


def test_cancel_stops_jobs_without_importing_the_study(project, cluster):
    cluster.set(slots=0)
    project.run("submit", project.study(FIRST, grid={"lr": [0.1, 0.2]}))
    project.write("mine.py", "import os; os._exit(3)")
    assert "Cancelled task 1." in project.run("cancel", "mine", "--where", "lr=0.2").stderr
    project.run("cancel", "mine")
    assert not any(job.is_alive for job in cluster.queue.jobs)


@pytest.mark.slow
def test_a_new_parameter_is_not_swept_until_the_user_has_said_what_old_runs_had(project):
    project.run("submit", project.study(FIRST))
    spec = project.study(WITH_DECAY, grid={"lr": [0.1, 0.2]})
    stderr = project.run("submit", spec, "--keep").stderr
    assert mentions(stderr, "task 0", "assumed", "0.1")
    assert (
        "the default, 0.1, is assumed: task 0"
        in (project.path / "analysis/mine/notes.txt").read_text()
    )

    spec = project.study(WITH_DECAY, grid={"lr": [0.1, 0.2], "decay": [0, 0.1]})
    before = project.files()
    assert "--assume decay=VALUE" in project.run("submit", spec, status=2).stderr
    assert project.files() == before
    assert (
        "did you mean decay?" in project.run("submit", spec, "--assume", "deca=0", status=2).stderr
    )
    project.run("submit", spec, "--assume", "decay=0")
    assert project.column("decay") == project.column("used") == [0, 0.1, 0.1, 0]
    assert "is new" not in project.run("submit", spec).stderr


@pytest.mark.slow
def test_assume_is_asked_for_first_and_keeps_only_the_functions_own_edit(project):
    project.write("helper.py", "ONE = 1")
    project.run("submit", project.study(f"import helper\n{FIRST}"))
    project.write("helper.py", "ONE = 2")
    spec = project.study(f"import helper\n{WITH_DECAY}", grid={"decay": [0, 0.1]})
    assert "has changed" not in project.run("submit", spec, "--redo", status=2).stderr
    stderr = project.run("submit", spec, "--assume", "decay=0", status=2).stderr
    assert stderr.startswith("helper.py has changed since 1 task ran")
    project.write("helper.py", "ONE = 1")
    project.run("submit", spec, "--assume", "decay=0")
    assert project.stale() == [[], []]


@pytest.mark.slow
def test_nothing_is_assumed_of_a_task_that_has_not_started_or_is_redone(project):
    project.run("submit", project.study(FIRST, grid={"lr": [0.1, 0.2]}), "--where", "lr=0.1")
    spec = project.study(WITH_DECAY, grid={"lr": [0.1, 0.2], "decay": [0.1]})
    assert "parameter for task 0." in project.run("submit", spec, status=2).stderr
    project.run("redo", "mine", "--all")
    assert "is new" not in project.run("submit", spec).stderr
    assert project.column("used") == [0.1, 0.1]


def test_a_queued_task_counts_as_older_than_a_new_parameter(project, cluster):
    cluster.set(slots=0)
    project.run("submit", project.study(FIRST))
    spec = project.study("def run(n: int, lr: float = 0.1): ...", grid={"n": [3]})
    assert "Nothing to submit" in project.run("submit", spec, "--assume", "n=3").stderr
    (task,) = json.loads((project.path / "checkpoints/mine/manifest.json").read_text())["tasks"]
    assert (task["params"]["n"], task["assumed"]) == (3, {"n": "stated"})


def test_built_in_fields_are_never_assumed():
    class Mine(SortingParams):
        decay: float = 0.1
        verbose: Annotated[bool, Role.OPERATION] = False

    assert read_params(Mine, {"seed": 1}, {}, {})[1] == {"decay": "default"}


@pytest.mark.parametrize(
    ("option", "status", "complaint"),
    [("default=3", 0, "keep their defaults"), ("required=True", 2, "fails with no arguments")],
)
def test_a_module_that_parses_its_arguments_on_import_is_reported(
    project, option, status, complaint
):
    code = f"""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--epochs", {option})
        print("options:", parser.parse_args())
        def run(): ...
        """
    reply = project.run("submit", project.study(code), "--dry-run", "--json", status=status)
    assert "sys.argv" in reply.stderr
    assert complaint in reply.stderr
    assert "options:" not in reply.stdout


def test_a_default_of_0_for_a_boolean_is_the_same_task_once_it_is_stored():
    class Loose(Params):
        flag: bool = 0

    assert read_params(Loose, Loose().model_dump(warnings=False), {}, {})[0].key() == Loose().key()
