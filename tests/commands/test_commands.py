"""What all commands share, and `decode` and `init`."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile

import pytest

from lengen_hpc import api
from lengen_hpc.__main__ import COMMANDS
from lengen_hpc.errors import InputError
from project import REPOSITORY, imported_modules

PUBLISHED = REPOSITORY / "sweeps/sorting.yaml"
FINAL = "Final_N128_d128_H1_L1_npos1_mlp0_ln1_lenmix_trainK4to4_testK17to32_nodup1_iters40000.pt"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_a_module_and_a_subcommand_with_the_same_help(project, command):
    usage = project.run(command, "--help").stdout
    assert usage.startswith(f"usage: lengen {command} ")
    assert project.run("__main__", command, "--help").stdout == usage


@pytest.mark.slow
@pytest.mark.parametrize("command", ["submit", "status", "compare", "init"])
def test_each_module_of_commands_starts_without_heavy_imports(project, command):
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = imported_modules(project.run(command, "--help"))
    assert "lengen_hpc.cli.base" in imported
    assert not imported & {"torch", "pandas", "matplotlib", "rich", "submitit"}


def test_decode_takes_every_kind_of_identifier(project, cluster):
    project.run("submit", project.spec(grid={"x": [5, 6]}), "--wait")
    folder = "checkpoints/toy/task_0001"
    for words in (
        ["toy", "1"],
        ["toy.yaml", "task_0001"],
        ["8812_1"],
        ["8812_[1-1%2]"],
        ["toy", "0-1", "--where", "x=6"],
        [folder],
        ["toy", project.path / folder / "result.json"],
        ["toy", "--where", "x=6"],
        ["toy", "--where", "x=6", "8812"],
    ):
        (task,) = project.tasks("decode", *words)
        assert (task["id"], task["state"], task["dir"]) == ("task_0001", "done", folder)
        assert f"{folder}/result.json" in task["files"]
    assert "x=6" in project.run("decode", "toy", 1).stdout


def test_decode_takes_ranges_and_lists(tmp_path):
    decoded = api.decode(PUBLISHED, ["3-5", "9,task_0011-task_0012", 4], root=tmp_path)
    assert [status.task.number for status in decoded.statuses] == [3, 4, 5, 9, 11, 12]


def test_a_job_id_finds_its_sweep_and_a_finishing_job_is_recognized(project, cluster):
    cluster.set(slots=0)
    for name in ("one", "two"):
        project.run("submit", project.spec(name, grid={"x": [1, 2]}))
    assert [task["dir"] for task in project.tasks("decode", "8815_1")] == [
        "checkpoints/two/task_0001"
    ]
    assert "is a finishing job" in project.run("decode", "two", 8817, status=2).stderr


def test_a_checkpoint_name_decodes_without_a_sweep(project):
    content = json.loads(project.run("decode", f"elsewhere/{FINAL}", "--json").stdout)
    (name,) = content["checkpoints"]
    assert (content["tasks"], name["study"]) == ([], "sorting")
    assert {"n_layers": 1, "use_mlp": False, "train_max_k": 4}.items() <= name["fields"].items()
    assert "use_layernorm=true" in project.run("decode", FINAL).stdout


def test_a_checkpoint_name_decodes_to_the_task_of_each_seed(tmp_path):
    tasks = [status.task for status in api.decode(PUBLISHED, [FINAL], root=tmp_path).statuses]
    assert [task.params.seed for task in tasks] == [1337, 2337, 3337]
    assert {(task.params.regime, task.params.train_max_k) for task in tasks} == {("fixed", 4)}


@pytest.mark.parametrize(
    "word", ["504", "task_0504", "7-3", "500-504", "1_2", "nothing", FINAL.replace("d128", "d8")]
)
def test_an_unknown_identifier_is_refused(tmp_path, word):
    with pytest.raises(InputError, match='"sorting" has no'):
        api.decode(PUBLISHED, [word], root=tmp_path)


@pytest.mark.slow
def test_other_commands_read_the_spec_as_last_submitted(project):
    project.run("submit", project.spec(grid={"x": [1]}), "--set", "x=7,8", "--workers", 1)
    (project.path / "toy.yaml").write_text("study: in the middle of an edit\n")
    assert [task["params"]["x"] for task in project.tasks("status", "toy.yaml")] == [7, 8]
    first, *_, last = project.run("status", "toy", "--where", "x=8").stdout.splitlines()
    assert (first, last) == ("toy: 1 task: 1 done", "task_0001  done       x=8")


@pytest.mark.slow
def test_dropped_tasks_are_announced_leave_the_tables_and_can_return(project):
    spec = project.spec(grid={"x": [1, 2]})
    project.run("submit", spec, "--workers", 1)
    stderr = project.run("submit", spec, "--set", "x=2").stderr
    assert "drops 1 finished task from the tables (task 0)" in stderr
    assert [row["task"] for row in project.table("toy", "runs")] == ["task_0001"]
    assert "done, no longer in the spec" in project.run("decode", "toy", 0).stdout
    project.run("submit", spec)
    assert (len(project.table("toy", "runs")), project.run_counts()) == (2, [1, 1])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["submit", "absent.yaml"], "absent.yaml: cannot read it"),
        (["submit", "toy.yaml", "--set", "x=one"], "is not a whole number"),
        (["submit", "toy.yaml", "--where", "x=9"], "no task of"),
        (["submit", "toy.yaml", "--name", "../out"], "one folder's name"),
        (["submit", "toy.yaml", "--site", "absent"], "no site profile absent"),
        (["submit", "toy.yaml", "--workers", "0"], "at least 1"),
        (["submit", "toy.yaml", "--root", "toy.yaml"], "is a file"),
        (["status", "absent"], "neither a spec file nor a sweep"),
        (["aggregate", "toy.yaml"], "has not been submitted"),
        (["decode", "3"], "say which sweep"),
        (["decode"], "give a task number"),
        (["resume", "toy.yaml"], "has not been submitted"),
        (["cancel", "toy.yaml"], "has not been submitted"),
        (["redo", "toy.yaml"], "say which tasks"),
        (["status", "toy.yaml", "--watch", "--every", "0"], "a time above 0"),
        (["doctor", "--timeout", "-1"], "0 or more"),
        (["pull", "absent"], "is not a folder"),
        (["pull", "."], "has no sweep"),
        (["pull", ".", "../up"], "one folder's name"),
        (["pull", "a b:path"], "is not a host"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(project, words, cause):
    project.spec()
    reply = project.run(*words, status=2)
    assert cause in reply.stderr
    assert (reply.stdout, project.files()) == ("", ["toy.yaml"])


def test_a_reader_that_leaves_early_causes_no_traceback(project):
    process = project.start_cold("status", PUBLISHED, "--json")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


def test_init_never_overwrites_an_edited_file(project):
    project.run("init")
    assert "already there" in project.run("init").stderr
    (project.path / "slurm/generic.yaml").write_text("partition: mine")
    assert "slurm/generic.yaml" in project.run("init", status=2).stderr
    assert (project.path / "slurm/generic.yaml").read_text() == "partition: mine"


@pytest.mark.slow
def test_a_wheel_works_with_no_checkout(project, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as wheel:
        wheel.extractall(tmp_path / "site")
    # A mark shows that the files come from the wheel, and not from the checkout.
    (tmp_path / "site/lengen_hpc/shipped/sweeps/mark").touch()
    project.environment["PYTHONPATH"] = str(tmp_path / "site")

    project.run_cold("__main__", "init")
    shipped = [*REPOSITORY.glob("sweeps/*"), *REPOSITORY.glob("slurm/*")]
    expected = {"sweeps/mark", *(str(path.relative_to(REPOSITORY)) for path in shipped)}
    assert expected <= set(project.files())
    assert os.access(project.path / "slurm/sandbox", os.X_OK)
    reply = project.run_cold("__main__", "submit", "sweeps/quickstart.yaml", "--dry-run", "--json")
    assert len(json.loads(reply.stdout)["tasks"]) == 24

    project.write("echo.yaml", "command: /bin/echo loss 1\nmetrics: {loss: loss}")
    project.run_cold("__main__", "submit", "echo.yaml")
    project.run_cold("__main__", "export", "echo", "--out", "a.tar.gz")
    with tarfile.open(project.path / "a.tar.gz") as archive:
        assert "a/tool/lengen_hpc_recorder.pth" in archive.getnames()
