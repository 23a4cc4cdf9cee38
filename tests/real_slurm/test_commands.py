"""The commands on a real SLURM."""

import json
import re

import pytest
import yaml

from project import REPOSITORY, TINY_SORTING, UNDRAWN_SORTING
from waiting import wait_until
from wrappers import SWALLOWS_SIGNALS, WITHOUT_EXEC, write_wrapper

# The sandbox only declares its GPUs.
NO_GPU = "is a CPU build|finds no GPU driver"


def toys(project, count, stem="toy", **sections):
    return project.spec(stem, grid={"x": list(range(count))}, **sections)


def test_a_sweep_goes_from_submit_to_figures_with_the_weights_of_a_local_run(project, slurm):
    grid = {"regime": ["fixed", "mix"], "train_max_k": [2, 3], "seed": [1, 2]}
    spec = project.spec("small", "sorting", params=TINY_SORTING, grid=grid, resources={"cpus": 1})
    project.site(pack_seconds=0, mail="me@example.org")
    project.run("submit", spec)
    slurm.drain()
    assert slurm.array_sizes() == [5, 3]
    assert {job.state for job in slurm.jobs} == {"COMPLETED"}
    assert "fig1_main_result" in project.figures("small")
    wait_until(lambda: slurm.mails)
    (mail,) = slurm.mails
    assert f"Job_id={slurm.finishers[0].id} " in mail
    assert mail.endswith("me@example.org")

    project.run("submit", spec, "--local", "--name", "here")
    assert len(project.weights("small")) == 8
    assert project.weights("small") == project.weights("here")
    assert project.table("small", "summary") == project.table("here", "summary")


@pytest.mark.parametrize("pack_seconds", [0, 300])
def test_three_stages_finish_unattended_with_the_weights_of_a_local_run(
    project, slurm, pack_seconds
):
    stages = [{"max_iters": 30}, {"train_max_k": 4, "lr": [0.001, 0.003]}]
    sections = {"params": TINY_SORTING | {"train_max_k": 3}, "grid": {"seed": [1, 2]}}
    spec = project.spec("small", UNDRAWN_SORTING, **sections, stages=stages, resources={"cpus": 1})
    project.site(pack_seconds=pack_seconds)
    project.run("submit", spec)
    slurm.drain()
    assert len(slurm.workers) == (1 if pack_seconds else 8)
    project.run("submit", spec, "--local", "--name", "here")
    assert len(project.weights("small")) == len(project.table("small", "runs")) == 8
    assert project.weights("small") == project.weights("here")


def test_the_finishing_job_makes_the_outputs_and_a_stage_is_reproduced_in_jobs(project, slurm):
    sections = {
        "params": TINY_SORTING | {"train_max_k": 3},
        "stages": [{"max_iters": 30}],
        "outputs": {"t.tex": "table --rows stage"},
    }
    project.run("submit", project.spec("small", UNDRAWN_SORTING, **sections, resources={"cpus": 1}))
    slurm.drain()
    assert "tabular" in (project.path / "analysis/small/outputs/t.tex").read_text()
    files, workers = project.files(), len(slurm.workers)
    assert "1 earlier stage: identical" in project.run("reproduce", "small", 1).stdout
    slurm.drain()
    assert len(slurm.workers) == workers + 2
    assert project.files() == files


def test_a_tuned_sweep_finishes_unattended(project, slurm):
    grid = {"lr": [1e-5, 1e-4, 1e-2], "max_iters": [10, 30], "seed": [1, 2]}
    params = {name: value for name, value in TINY_SORTING.items() if name not in grid}
    params["train_max_k"] = 3
    tune = {"over": ["lr"], "budget": "max_iters", "by": "min:loss"}
    sections = {"params": params, "grid": grid, "tune": tune, "resources": {"cpus": 1}}
    project.run("submit", project.spec("small", UNDRAWN_SORTING, **sections))
    slurm.drain()
    assert project.states("small").count("done") == 8
    assert [row["lr"] for row in project.table("small", "tune") if row["outcome"] == "chosen"] == [
        "0.01"
    ]


def test_decode_and_logs_take_every_id_that_slurm_shows(project, slurm):
    project.run("submit", toys(project, 6))
    slurm.drain()
    assert slurm.array_sizes() == [5, 1]
    for number, job in enumerate(slurm.workers):
        (task,) = project.tasks("decode", "toy", job.id)
        assert (task["params"]["x"], task["attempts"][0]["job"]) == (number, job.id)
        assert f"task_000{number}: done" in project.run("logs", "toy", job.id, "--job").stdout
    # As in SLURM's own messages and mails.
    assert [
        task["params"]["x"] for task in project.tasks("decode", "toy", slurm.workers[1].raw_id)
    ] == [1]
    assert "6 runs" in project.run("logs", "toy", slurm.finishers[0].id).stdout


def test_decode_takes_the_id_range_of_a_pending_array(project, slurm):
    slurm.pause()
    project.site(max_running=2, finishing_job=False)
    project.run("submit", toys(project, 5))
    slurm.run("scancel", slurm.workers[2].id)
    folded = slurm.run("squeue", "--noheader", "--format=%i").strip()
    assert [task["params"]["x"] for task in project.tasks("decode", "toy", folded)] == [0, 1, 3, 4]


def test_cancel_touches_only_its_own_sweep(project, slurm):
    other = slurm.submit_other()
    project.hold()
    project.run("submit", toys(project, 1, "toy-too"))
    project.run("submit", toys(project, 7))
    project.wait_at(1, 0, 1)
    project.run("cancel", "toy")
    wait_until(lambda: slurm.run("squeue", "--noheader").count("\n") == 3)
    assert [job.state for job in slurm.jobs if job.id == other] == ["RUNNING"]
    slurm.run("scancel", other)
    project.release()
    slurm.drain()
    assert (project.states(), project.states("toy-too")) == (["cancelled"] * 7, ["done"])
    project.run("resume", "toy", "--wait")
    assert project.first_steps(0) == [0, 1]


def test_cancel_where_keeps_the_rest_of_an_array(project, slurm):
    slurm.pause()
    project.run("submit", toys(project, 4))
    project.run("cancel", "toy", "--where", "x=1,3")
    slurm.unpause()
    slurm.drain()
    assert project.states() == ["done", "cancelled"] * 2
    assert len(project.table("toy", "runs")) == 2


def test_a_users_scancel_shows_as_a_cancel_and_is_never_undone(project, slurm):
    project.site(max_running=1)
    project.hold()
    project.run("submit", toys(project, 5))
    project.wait_at(1, 0)
    first, _, third, fourth, _ = slurm.workers
    slurm.run("scancel", third.id, fourth.id)
    slurm.run("scancel", first.id)
    wait_until(lambda: project.run_counts() == [1, 1])
    project.release()
    slurm.drain()
    assert project.states() == ["cancelled", "done", "cancelled", "cancelled", "done"]
    assert project.run_counts() == [1, 1, 1]


@pytest.mark.parametrize("flag", ["gres", "gpus", "gpus-per-node"])
def test_each_way_to_ask_for_a_gpu_gets_one(project, slurm, flag):
    del project.environment["CUDA_VISIBLE_DEVICES"]
    project.site(gpu_flag=flag, gpu_type="fake")
    project.run("submit", toys(project, 3, resources={"gpus": 1, "cpus": 2}))
    slurm.drain()
    result = json.loads((project.folder(2) / "result.json").read_text())
    assert result["details"] == {
        "CUDA_VISIBLE_DEVICES": "0",
        "OMP_NUM_THREADS": "2",
        "micro_batch": 8,
    }
    assert len(project.table("toy", "runs")) == 3


def test_awkward_text_stays_text(project, slurm):
    awkward = 'it\'s a "trial" $(touch hacked) `touch hacked`; #1'
    project.environment["LENGEN_ROOT"] = awkward
    project.run("submit", project.spec(name=awkward, grid={"label": [awkward, "=1+1"]}))
    slurm.drain()
    assert project.states(awkward) == ["done", "done"]
    assert "task_0001: done" in project.run("logs", awkward, 1, "--job").stdout
    assert "2 runs" in project.run("logs", awkward, slurm.finishers[0].id).stdout
    assert not list(project.path.parent.rglob("hacked"))


def test_doctor_checks_the_site_and_drafts_its_profile(project, slurm):
    reply = project.run("doctor")
    levels = {line[6:21].strip(): line[:5].strip() for line in reply.stderr.splitlines()}
    assert levels.pop("accounting") == ("ok" if slurm.has_accounting else "note")
    assert (len(levels), set(levels.values())) == (12, {"ok"})
    draft = {"partition": "normal", "max_mem": "8G", "max_array_size": 5}
    assert (yaml.safe_load(reply.stdout), project.files()) == (draft, [])


def test_doctor_rehearses_the_quickstart(project, slurm):
    stderr = project.run("doctor", REPOSITORY / "sweeps/quickstart.yaml").stderr
    assert "core-hours for 24 tasks" in stderr
    assert "the job requeued itself, and loaded its checkpoint" in stderr
    assert (len(slurm.workers), len(slurm.finishers), project.files()) == (1, 1, [])


@pytest.mark.parametrize(
    ("wrapper", "cause"),
    [(WITHOUT_EXEC, "killed the wrapper"), (SWALLOWS_SIGNALS, "did not reach Python")],
    ids=["without exec", "swallowing"],
)
def test_doctor_fails_a_wrapper_that_keeps_the_warning_from_python(project, slurm, wrapper, cause):
    project.site(python=write_wrapper(project, wrapper))
    assert cause in project.run("doctor", "--timeout=10", status=1).stderr
    assert project.files() == ["slurm", "slurm/generic.yaml"]


def test_doctor_reports_what_the_site_cannot_provide(project, slurm):
    spec = project.spec(study="sorting", resources={"gpus": 1})
    assert re.search(NO_GPU, project.run("doctor", spec, status=1).stderr)
    project.site(partition="urgent")
    stderr = project.run(
        "doctor", project.spec(resources={"time": 31}), "--timeout=0", status=1
    ).stderr
    assert "resources.time exceeds that" in stderr


def test_a_sweep_that_cannot_use_its_gpus_halts_after_its_first_jobs(project, slurm):
    params = TINY_SORTING | {"train_max_k": 3}
    sections = {"params": params, "grid": {"seed": list(range(20))}, "resources": {"gpus": 1}}
    project.site(pack_seconds=0)
    project.run("submit", spec := project.spec(study=UNDRAWN_SORTING, **sections))
    slurm.drain()
    assert project.states().count("cancelled") >= 16
    assert "done" not in project.states()
    assert any(re.search(NO_GPU, cause or "") for cause in project.causes())
    project.run("submit", spec, "--set", "device=cpu", "--where", "seed=0,19", "--wait")
    assert project.states().count("done") == 2
