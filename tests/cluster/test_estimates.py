"""Estimates of time and disk space, and how `--dry-run` reports them."""

import json
from dataclasses import replace

import pytest

from lengen_hpc.cluster.estimates import CostModel, Hardware
from lengen_hpc.cluster.packing import packs_of_length
from lengen_hpc.cluster.status import TaskStatus
from lengen_hpc.formatting import rounded
from lengen_hpc.store.sweep import Task
from lengen_hpc.store.task_files import Attempt, Result
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.studies.sorting.study import SortingStudy, batch_shape
from lengen_hpc.sweep.function_study import FunctionStudy
from lengen_hpc.training.cost import step_seconds
from project import REPOSITORY, TINY_SORTING, UNDRAWN_SORTING
from toy_study import ToyParams, ToyStudy

CORE = Hardware(place="local", cores=1, gpus=0, tasks_per_gpu=1)


def task(predicted):
    return Task(0, ToyParams(seconds=predicted), "")


def finished(predicted, took, hardware=CORE, **fields):
    usual = {"task": "task_0000", "metrics": {}, "evaluation": {}, "submission": 1}
    result = Result(**usual, seconds=took, hardware=str(hardware), **fields)
    return TaskStatus(task(predicted), "done", result)


def new(predicted, **fields):
    return TaskStatus(task(predicted), "new", **fields)


@pytest.mark.parametrize(
    ("changes", "hours", "unit"),
    [
        ({}, 3, "core"),
        ({"cores": 4}, 12, "core"),
        ({"cores": 4, "gpus": 2}, 6, "GPU"),
        ({"gpus": 1, "tasks_per_gpu": 4}, 3, "GPU"),
    ],
)
def test_hours_count_the_cores_or_gpus_that_a_task_holds(changes, hours, unit):
    estimate = CostModel(ToyStudy(), replace(CORE, **changes), []).estimate([new(3600), new(7200)])
    assert (estimate.hours, estimate.unit, estimate.measured_tasks) == (hours, unit, 0)


def test_finished_tasks_predict_equal_tasks_and_scale_the_others():
    done = [finished(1000, 1500), finished(1000, 2500), finished(8000, 26_000)]
    model = CostModel(ToyStudy(), CORE, done)
    assert model.seconds(new(1000)) == (2000, "measured")
    assert model.seconds(new(500)) == (pytest.approx(1500, rel=0.01), "guess")


def test_the_gain_from_sharing_a_gpu_is_taken_from_measurements():
    shared = replace(CORE, gpus=1, tasks_per_gpu=4)
    model = CostModel(ToyStudy(), shared, [finished(3600, 7200, shared)])
    assert model.estimate([new(3600)] * 4).hours == 2


def test_other_hardware_diverged_runs_and_brief_trials_do_not_mislead():
    others = [finished(100, 1, replace(CORE, gpus=1)), finished(100, 1, diverged=True)]
    assert CostModel(ToyStudy(), CORE, others).seconds(new(100)).seconds == 100
    assert CostModel(ToyStudy(), CORE, [finished(1, 5)]).seconds(new(100)).seconds < 110


def test_steps_before_the_last_checkpoint_are_not_counted_again():
    saved = Attempt(number=1, submission=1, job="", host="", code="", saved_step=3, step=4, steps=4)
    assert CostModel(ToyStudy(), CORE, []).seconds_left(new(100, attempt=saved)).seconds == 25


def test_without_a_disk_model_the_estimate_comes_from_finished_tasks():
    assert CostModel(ToyStudy(), CORE, []).estimate([new(1)]).disk_bytes is None
    done = [finished(1, 1, disk_bytes=size) for size in (10**6, 3 * 10**6)]
    assert CostModel(ToyStudy(), CORE, done).estimate([new(1)] * 5).disk_bytes == 10**7


def test_without_a_cost_model_the_estimate_comes_only_from_finished_tasks():
    study, tasks = FunctionStudy(lambda: {}), [new(1), new(1)]
    elsewhere = CostModel(study, CORE, [finished(1, 9, replace(CORE, cores=2))])
    unknown = elsewhere.estimate(tasks)
    assert (unknown.hours, unknown.longest_task_seconds, unknown.disk_bytes) == (None,) * 3
    costs = {number: elsewhere.seconds_left(task).seconds for number, task in enumerate(tasks)}
    assert packs_of_length(costs, 600) == [[0], [1]]
    assert elsewhere.estimate([]).hours == 0

    done = [finished(1, 6), finished(1, 12)]
    scored_again = TaskStatus(task(1), "new", result=done[0].result)
    known = CostModel(study, CORE, done).estimate([new(1), scored_again])
    assert (known.hours * 3600, known.longest_task_seconds) == pytest.approx((18, 9))


@pytest.fixture
def sorting(load):
    """Makes the status of a sorting task, finished if it is given its measurements."""
    loaded = load("study: sorting\ngrid: {model: [transformer, lstm]}")

    def sorting(fixed=None, a_step=None, steps=None, disk_bytes=None, **values):
        params = loaded.study.params_class(**values)
        if fixed is None:
            return TaskStatus(Task(0, params, ""), "new")
        steps = steps or params.max_iters
        timing = {"steps": steps, "step_seconds": a_step, "disk_bytes": disk_bytes}
        return replace(finished(0, fixed + steps * a_step, **timing), task=Task(0, params, ""))

    sorting.model = lambda *statuses: CostModel(loaded.study, CORE, statuses)
    return sorting


@pytest.mark.parametrize("model", ["transformer", "lstm"])
@pytest.mark.parametrize(("fixed", "a_step"), [(2, 20.0), (300, 0.001), (5, 0.2)])
def test_a_short_task_gives_the_fixed_cost_and_the_cost_a_step(sorting, model, fixed, a_step):
    costs = sorting.model(sorting(fixed, a_step, model=model, max_iters=10, eval_every=0))
    longer = sorting(model=model, max_iters=100_000, eval_every=0, lr=0.5)
    assert costs.seconds(longer).seconds == pytest.approx(fixed + 100_000 * a_step)


def test_a_task_that_stopped_early_does_not_make_steps_look_cheap(sorting):
    costs = sorting.model(sorting(1, 0.5, steps=100, max_iters=10_000))
    assert costs.seconds(sorting(max_iters=10_000, seed=1)).seconds == 51
    assert costs.seconds(sorting(max_iters=10_000, lr=0.5)).seconds == pytest.approx(5001)


def test_an_unfinished_task_has_measured_its_steps_too(sorting):
    place = {"number": 1, "submission": 1, "job": "", "host": "", "code": "", "hardware": str(CORE)}
    attempt = Attempt(**place, step=50, steps=40_000, steps_per_second=0.1)
    costs = sorting.model(replace(sorting(model="lstm"), attempt=attempt))
    assert costs.seconds(sorting(model="lstm", seed=1)).seconds == pytest.approx(400_000, rel=0.01)


def test_another_model_is_unknown_until_it_has_run_at_that_size(sorting):
    ours, small = sorting(1, 0.01, disk_bytes=10**6), {"model": "lstm", "model.hidden": 8}
    costs = sorting.model(ours, sorting(1, 1.0, disk_bytes=5 * 10**7, max_iters=250, **small))
    for unknown in (sorting(model="lstm"), sorting(**small | {"model.hidden": 4096})):
        estimate = costs.estimate([sorting(), unknown])
        assert (estimate.hours, estimate.disk_bytes) == (None, None)
    kept = costs.estimate([sorting(**small, max_iters=1000, keep_every=250)])
    assert kept.disk_bytes == pytest.approx(5 * 5 * 10**7, rel=0.01)
    assert costs.seconds(sorting(lr=0.5)).seconds == pytest.approx(401)


@pytest.mark.parametrize(
    ("changes", "length", "milliseconds"),
    [({}, 9, 3), ({"n_layers": 1, "use_mlp": False, "use_layernorm": False}, 3, 0.9)],
)
def test_a_gpus_step_is_priced_by_its_counted_operations_and_traffic(changes, length, milliseconds):
    shape = batch_shape(4096, length)
    seconds = step_seconds(SortingParams(**changes).architecture, shape, True, None)
    assert 1000 * seconds == pytest.approx(milliseconds, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("tasks_per_gpu", [1, 4])
def test_a_guess_packs_about_20_tasks_into_a_job(project, cluster, tasks_per_gpu):
    shortened = ["max_iters=2", "batch_size=2", "eval_samples=2", "device=cpu"]
    flags = [f"--set={text}" for text in (*shortened, f"resources.tasks_per_gpu={tasks_per_gpu}")]
    plan = project.run("submit", REPOSITORY / "sweeps/sorting.yaml", "--dry-run", *flags).stdout
    assert "To train: 504 (tasks 0-503)\nOn SLURM: 26 jobs" in plan


@pytest.mark.slow
def test_tasks_whose_other_seeds_have_finished_share_a_job_freely(project, cluster):
    code = "def run(seed: int = 0): return {'y': 1}"
    project.run("submit", project.study(code, grid={"seed": [0]}), "--wait")
    cluster.set(slots=0)
    stderr = project.run("submit", project.study(code, grid={"seed": list(range(60))})).stderr
    assert "On SLURM: 1 job in 1 array" in stderr


def test_a_dry_run_says_what_is_unknown(project):
    (project.path / "mine.py").write_text("def run(seed: int = 0): ...")
    spec = project.spec(study="mine:run")
    text = project.run("submit", spec, "--dry-run").stdout
    assert "core-hours are unknown" in text
    assert "on disk is unknown" in text
    predicted = json.loads(project.run("submit", spec, "--dry-run", "--json").stdout)["estimate"]
    assert [predicted[key] for key in ("hours", "longest_task_seconds", "disk_bytes")] == [None] * 3


def test_the_longest_jobs_go_first_and_tasks_that_share_a_gpu_end_together():
    costs = dict(enumerate([200, 900, 100, 950, 100, 210, 500]))
    assert packs_of_length(costs, 300) == [[3], [1], [6], [5], [0], [2, 4]]
    assert packs_of_length(costs, 300, at_once=2) == [[3, 1], [6, 5], [0], [2, 4]]


@pytest.mark.parametrize(
    ("amount", "text"), [(0.04321, "0.043"), (2, "2"), (57.3, "57"), (4567, "4,600"), (0, "0")]
)
def test_hours_are_given_to_two_digits(amount, text):
    assert rounded(amount) == text


@pytest.mark.slow
def test_a_dry_run_says_what_its_estimate_is_based_on(project, cluster):
    def dry_run(*flags):
        return project.run("submit", "toy.yaml", "--dry-run", *flags).stdout

    project.spec(params={"seconds": 1800}, grid={"x": [1, 2, 3, 4]}, resources={"gpus": 1})
    assert "About 2 GPU-hours (a guess until" in dry_run()
    project.run("submit", "toy.yaml", "--where", "x=1", "--wait")
    assert "GPU-hours (from 1 task that ran on this hardware; a guess for 3 tasks with" in dry_run()
    took = json.loads((project.folder(0) / "result.json").read_text())["seconds"]
    assert json.loads(dry_run("--json"))["estimate"]["hours"] == pytest.approx(3 * took / 3600)
    assert "About 1.5 core-hours (from the study's cost model" in dry_run("--local")


@pytest.mark.slow
def test_a_sorting_task_takes_the_predicted_disk_space(project, cluster):
    project.preload_torch()
    params = TINY_SORTING | {"n_embd": 64, "use_mlp": True, "train_max_k": 4, "keep_every": 10}
    spec = project.spec("small", UNDRAWN_SORTING, params=params | {"eval_every": 1})
    predicted = json.loads(project.run("submit", spec, "--dry-run", "--json").stdout)["estimate"]
    project.run("submit", spec, "--wait")
    (folder,) = project.path.rglob("task_0000")
    used = sum(path.stat().st_size for path in folder.rglob("*.*"))
    assert predicted["disk_bytes"] == pytest.approx(used, rel=0.1)


def test_each_setting_that_slows_a_sorting_task_raises_its_estimate():
    def seconds(**changes):
        params = SortingParams(**{"n_layers": 1, "use_mlp": False, "train_max_k": 8} | changes)
        return SortingStudy().cost(params, training=True, on_gpu=False)

    slower = {"n_layers": 2, "use_mlp": True, "train_max_k": 9, "regime": "fixed", "n_heads": 2}
    slower |= {"fast_path": "off", "position": "learned", "eval_every": 10, "batch_size": 5000}
    assert [name for name, value in slower.items() if seconds(**{name: value}) <= seconds()] == []
    assert seconds(regime="curriculum") < seconds()
