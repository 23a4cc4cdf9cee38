"""`reproduce` runs a task again from the code that it ran with, and says what differs."""

import json
import shutil
import signal

import pytest

from lengen_hpc.cluster.reproduce.comparison import is_timing
from project import TINY_ALGORITHMIC
from waiting import wait_until


def contents(project):
    paths = (
        path for name in ("checkpoints", "analysis") for path in (project.path / name).rglob("*")
    )
    return {path: path.is_file() and path.read_bytes() for path in paths}


def edit_result(project, number, change):
    path = project.folder(number, "run") / "result.json"
    result = json.loads(path.read_text())
    change(result)
    path.write_text(json.dumps(result))


@pytest.mark.slow
def test_a_stage_comes_again_from_its_own_code_and_a_tampered_result_does_not(script):
    script.run("submit", "run.yaml")
    script.write("train.py", "raise SystemExit('The project has moved on.')")
    script.write("config.json", "{}")
    before = contents(script)
    assert script.run("reproduce", "run", 2).stdout == (
        "task_0002 and its 1 earlier stage: identical, in 2 numbers.\nNot compared: train_time.\n"
    )
    assert contents(script) == before

    edit_result(
        script, 0, lambda result: result["metrics"].update(loss=result["metrics"]["loss"] + 0.01)
    )
    assert "not reproduced" in script.run("reproduce", "run", 0, status=1).stdout
    reply = json.loads(script.run("reproduce", "run", 0, "--tolerance", 0.02, "--json").stdout)
    (number,) = reply["numbers"]
    assert (reply["identical"], number["stored"] - number["again"]) == (False, pytest.approx(0.01))

    # Another task's whole result, with that task's parameters.
    shutil.copy(script.folder(1, "run") / "result.json", script.folder(0, "run"))
    script.run("reproduce", "run", 0, status=1)

    (snapshot,) = script.path.glob("checkpoints/run/code/*/project/train.py")
    snapshot.write_text("print('loss 1')")
    assert (
        "has lost or changed project/train.py" in script.run("reproduce", "run", 1, status=1).stderr
    )


@pytest.mark.slow
def test_a_script_that_ignores_its_seed_is_not_reproduced(script):
    script.write("train.py", (script.path / "train.py").read_text().replace("random.seed(", "("))
    script.run("submit", "run.yaml", "--where", "lr=1", "--where", "stage=0")
    lines = script.run("reproduce", "run", 0, status=1).stdout.splitlines()
    assert lines[1].split()[:3] == ["task_0000", "loss", str(script.column("loss", "run")[0])]
    assert "without its seed" in lines[3]
    assert (
        "no number to compare"
        in script.run("reproduce", "run", 0, "--ignore", "loss", status=1).stdout
    )
    assert "no result to compare" in script.run("reproduce", "run", 1, status=2).stderr


@pytest.mark.slow
def test_it_names_the_data_the_variables_and_the_hardware_that_differ(script):
    script.git("init")
    script.write(".gitignore", "config.json")
    script.write(
        "train.py", (script.path / "train.py").read_text() + "import os; os.getenv('SUBSET')"
    )
    script.run("submit", "run.yaml", "--where", "lr=1", "--where", "stage=0")
    attempt = script.folder(0, "run") / "attempts/0001.json"
    record = json.loads(attempt.read_text())
    packages = record["packages"] | {"numpy": "0.1"}
    attempt.write_text(json.dumps(record | {"processor": "Abacus", "packages": packages}))
    script.write("config.json", '{"scale": 11}')
    script.environment["SUBSET"] = "small"
    text = script.run("reproduce", "run", 0, status=1).stdout
    for difference in ("processor: Abacus then", "numpy: 0.1 then", "since: $SUBSET; config.json"):
        assert difference in text

    (script.path / "config.json").unlink()
    text = script.run("reproduce", "run", 0, status=1).stdout
    assert "FileNotFoundError" in text
    assert "missing now: config.json" in text


@pytest.mark.slow
def test_it_runs_on_slurm_and_leaves_no_job_or_file_when_interrupted(project, cluster):
    project.run("submit", project.spec(grid={"x": [3]}), "--local")
    before = contents(project)
    assert "on SLURM" in project.run("reproduce", "toy", 0).stderr

    project.hold()
    process = project.start("reproduce", "toy", 0)
    wait_until(lambda: any(project.path.rglob("at-1")))
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 130
    assert contents(project) == before


@pytest.mark.slow
@pytest.mark.extended
def test_a_score_by_length_counts_too(project):
    project.preload_torch()
    project.run("submit", project.spec("run", "algorithmic", params=TINY_ALGORITHMIC))
    project.run("reproduce", "run", 0)
    edit_result(
        project, 0, lambda result: result["details"]["exact_match_by_length"].update({"5": 0.123})
    )
    assert "em at length 5" in project.run("reproduce", "run", 0, status=1).stdout


def test_a_timing_is_known_by_its_name():
    timings = (
        "seconds train_time time_s runTime elapsed tokens_per_second ms_per_step perf/it_s tok/s"
    )
    others = "loss time_series_acc ms_ssim steps times_solved seconds_hand_acc em_2x"
    assert [name for name in timings.split() if not is_timing(name)] == []
    assert list(filter(is_timing, others.split())) == []
