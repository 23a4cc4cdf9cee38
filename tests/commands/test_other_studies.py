"""Addition, the character model, RoPE scaling and the tutorial's study, through the commands."""

import json

import pytest

from examples import EXAMPLES
from project import REPOSITORY, TINY_ADDITION, TINY_CHARLM, VERSE, imported_modules

FULL_SPECS = {"addition": 270, "charlm": 45, "rope": 628, "suite": 80}


@pytest.mark.slow
@pytest.mark.parametrize(("stem", "tasks"), FULL_SPECS.items())
def test_a_full_spec_is_planned_with_no_network_and_no_heavy_import(project, stem, tasks):
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    reply = project.run("submit", REPOSITORY / f"sweeps/{stem}.yaml", "--dry-run", "--json")
    assert len(json.loads(reply.stdout)["tasks"]) == tasks
    heavy = {"torch", "pandas", "transformers", "huggingface_hub", "urllib.request"}
    assert "yaml" in imported_modules(reply)
    assert not imported_modules(reply) & heavy
    assert project.files() == []


@pytest.mark.slow
def test_addition_goes_from_submit_to_figures_and_its_checkpoints_decode(project, cluster):
    project.preload_torch()
    grid = {"init_seed": [0, 1], "data_seed": [0, 1]}
    spec = project.spec("sums", "addition", params=TINY_ADDITION, grid=grid)
    project.run("submit", spec, "--wait")
    assert [row["n_runs"] for row in project.table("sums", "summary")] == ["4"]
    assert len(project.figures("sums")) == 4
    (path,) = project.folder(2, "sums").glob("Final_addition_*_init1_data0_iters20.pt")
    assert [task["id"] for task in project.tasks("decode", path.name)] == ["task_0002"]


@pytest.mark.slow
def test_a_job_reads_the_corpus_as_it_was_submitted(project, cluster):
    project.preload_torch()
    (project.path / "NA").write_text(VERSE)
    params = TINY_CHARLM | {"corpus": "NA"}
    spec = project.spec("verse", "charlm", params=params, grid={"position": ["learned", "alibi"]})
    project.run("submit", spec)
    (project.path / "NA").unlink()
    cluster.drain()
    assert [row["corpus"] for row in project.table("verse", "runs")] == ["NA", "NA"]
    assert "| alibi | learned | 16 |" in project.report("verse")
    assert len(project.figures("verse")) == 3


@pytest.mark.slow
def test_the_tutorial_works_as_written(project, cluster):
    project.preload_torch()
    assert len(EXAMPLES["copy_task.py"].splitlines()) <= 30
    for name in ("copy_task.py", "copy.yaml"):
        project.write(name, EXAMPLES[name])
    project.run("submit", "copy.yaml")
    cluster.drain()
    summary = project.table("copy", "summary")
    assert [(row["position"], row["n_runs"]) for row in summary] == [("learned", "2"), ("t5", "2")]
    assert all(float(row["mean_as_trained"]) > 0.9 for row in summary)
    assert project.figures("copy") == ["summary"]
