"""The sorting study through the real commands."""

import json

import pytest

from project import REPOSITORY, TINY_SORTING, UNDRAWN_SORTING, imported_modules

PUBLISHED = REPOSITORY / "sweeps/sorting.yaml"
FIGURES = [
    "fig1_main_result",
    "fig2_layernorm_dynamic",
    "fig3_layernorm_fixed",
    "fig4_in_dist_vs_ood",
    "fig5_layernorm_effect_size",
    "fig6_accuracy_by_length",
    "fig7_training",
]


def small_spec(project, grid, **params):
    return project.spec("small", UNDRAWN_SORTING, params=TINY_SORTING | params, grid=grid)


@pytest.fixture
def submit(project, cluster):
    """Return a helper that submits a sweep to the fake SLURM, and waits for it to end."""
    project.preload_torch()
    return lambda *arguments: project.run("submit", *arguments, "--wait")


def checkpoints(project):
    """Return the modification time and content of each task's final checkpoint."""
    paths = project.path.rglob("Final_*.pt")
    return {path.parent.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def test_the_published_grid_is_504_distinct_tasks_planned_without_heavy_imports(project):
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    reply = project.run("submit", PUBLISHED, "--dry-run", "--json")
    tasks = json.loads(reply.stdout)["tasks"]
    assert [task["id"] for task in tasks] == [f"task_{number:04d}" for number in range(504)]
    assert len({json.dumps(task["params"]) for task in tasks}) == 504
    assert len({task["dir"] for task in tasks}) == 504
    assert {task["state"] for task in tasks} == {"new"}
    imported = imported_modules(reply)
    assert "yaml" in imported
    assert not imported & {"torch", "pandas", "matplotlib"}
    assert project.files() == []


@pytest.mark.slow
@pytest.mark.extended
def test_every_architecture_and_regime_of_the_published_grid_runs_and_is_drawn(project, submit):
    shrink = ["max_iters=2", "batch_size=2", "eval_samples=2", "n_embd=8", "test_max_k=18"]
    flags = [f"--set={text}" for text in (*shrink, "train_max_k=4,16", "seed=1", "device=cpu")]
    submit(PUBLISHED, "--name", "trial", *flags)
    summary = project.table("trial", "summary")
    assert (len(summary), {row["n_runs"] for row in summary}) == (48, {"1"})
    assert len(project.table("trial", "min_k_thresholds")) == 24
    assert len(project.table("trial", "runs")) == len(checkpoints(project)) == 48
    for stem in FIGURES:
        assert (project.path / f"analysis/trial/{stem}.png").read_bytes().startswith(b"\x89PNG")
        assert (project.path / f"analysis/trial/{stem}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_a_local_run_and_a_slurm_run_give_the_same_summary(project, cluster):
    spec = small_spec(project, {"regime": ["fixed", "mix"], "seed": [1, 2]}, train_max_k=3)
    project.run("submit", spec, "--local", "--workers", 1, "--name", "here")
    assert cluster.take_calls() == []
    project.site(pack_seconds=0)
    project.preload_torch()
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    assert " torch" not in project.run("submit", spec, "--wait", "--name", "there").stderr
    assert len(cluster.workers) == 4
    assert project.table("here", "summary") == project.table("there", "summary")
    assert all(0 < float(row["mean_gen_em"]) < 1 for row in project.table("here", "summary"))


@pytest.mark.slow
def test_adding_a_seed_and_reordering_the_axes_runs_only_the_new_tasks(project, submit):
    submit(small_spec(project, {"train_max_k": [2, 3], "seed": [1]}))
    before, trained = project.tasks("status", "small"), checkpoints(project)

    spec = small_spec(project, {"seed": [2, 1], "train_max_k": [3, 2]})
    assert "To train: 2 (tasks 2-3)" in submit(spec).stderr
    assert project.tasks("status", "small")[:2] == before
    assert trained.items() < checkpoints(project).items()
    assert [row["n_runs"] for row in project.table("small", "summary")] == ["2", "2"]


@pytest.mark.slow
def test_widening_the_test_lengths_scores_again_and_trains_nothing(project, submit):
    spec = small_spec(project, {"seed": [1, 2]}, train_max_k=3, eval_every=20)
    submit(spec)
    trained = checkpoints(project)
    folder = project.path / project.tasks("status", "small")[0]["dir"]
    metrics = (folder / "metrics.jsonl").read_text()
    assert [json.loads(line)["step"] for line in metrics.splitlines()] == [20, 40]

    widen = (spec, "--set", "test_max_k=7")
    stderr = submit(*widen, "--where", "seed=1").stderr
    assert "scored with other evaluation settings: 1 (task 1)" in stderr
    assert [row["task"] for row in project.table("small", "runs")] == ["task_0000"]
    assert "To score again, without training: 1 (task 1)" in submit(*widen).stderr

    assert checkpoints(project) == trained
    assert (folder / "metrics.jsonl").read_text() == metrics
    result = json.loads((folder / "result.json").read_text())
    assert result["evaluation"]["test_max_k"] == 7
    assert set(result["details"]["exact_match_by_length"]) == set("234567")
    assert len(list(folder.glob("Final_*_testK2to7_*.pt"))) == 1


@pytest.mark.slow
def test_a_half_finished_sweep_keeps_its_columns_and_says_what_is_missing(project, submit):
    grid = {"n_heads": [1, 2], "regime": ["fixed", "curriculum"], "curriculum_iters": [10, 20]}
    spec = small_spec(project, grid, train_max_k=3)
    submit(spec, "--where", "n_heads=1")
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    reply = project.run("aggregate", "small", "--json")
    assert "not finished: 3 (tasks 3-5)" in reply.stderr
    assert " torch" not in reply.stderr
    content = json.loads(reply.stdout)
    assert [task["id"] for task in content["missing"]] == ["task_0003", "task_0004", "task_0005"]
    assert content["n_runs"] == 3
    assert all((project.path / name).is_file() for name in content["files"])
    cells = [(row["n_heads"], row["curriculum_iters"]) for row in project.table("small", "summary")]
    assert cells == [("1", "10"), ("1", "20"), ("1", "")]
    assert {"gen_token_acc", "in_dist_em", "in_dist_token_acc"} < set(
        project.table("small", "runs")[0]
    )
