"""A search, run round by round through the ordinary commands."""

import pytest

from messages import mentions

pytestmark = pytest.mark.slow

GRID = {"turn": [2, 9], "k": [1, 2, 3], "seed": [0, 1]}
SEARCH = {"axis": "k", "metric": "score"}


def spec(project, **search):
    return project.spec(study="step_study:StepStudy", grid=GRID, search=SEARCH | search)


def started(project):
    tasks = project.tasks("status", "toy")
    return [(t["params"]["turn"], t["params"]["k"]) for t in tasks if t["state"] != "new"]


def test_a_search_runs_unattended_and_the_full_grid_then_repeats_no_run(project, cluster):
    assert "To train: 2 (tasks 2, 8)" in project.run("submit", spec(project)).stderr
    cluster.drain()
    assert (started(project), len(cluster.arrays)) == ([(2, 1), (2, 2), (9, 2), (9, 3)], 2)
    rows = [(row["min_k"], row["search"]) for row in project.table("toy", "search")]
    assert rows == [("2", "found"), ("", "gave up")]
    assert (project.path / "analysis/toy/notes.txt").read_text().startswith("4 of 4 runs")
    assert mentions(project.run("status", "toy").stdout, "4 done, 8 not needed", "ended for 2 of 2")

    project.run("submit", "toy", "--set", "search=null", "--local", "--workers", 1)
    assert project.run_counts() == [1] * 12


def test_a_search_respects_where_and_cancel_and_continues_on_resume(project, cluster):
    cluster.set(slots=0)
    project.run("submit", spec(project), "--where", "turn=2")
    project.run("cancel", "toy")
    cluster.set(slots=2)
    cluster.drain()
    assert project.run_counts() == []
    project.run("resume", "toy", "--local")
    assert started(project) == [(2, 1), (2, 2)]


def test_a_metric_that_the_study_lacks_ends_a_search_after_one_round(project):
    stderr = project.run("submit", spec(project, metric="scor"), "--workers", 1, status=1).stderr
    assert "search.metric is scor" in stderr
    assert project.run_counts() == [1, 1]
