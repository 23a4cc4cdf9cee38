"""Jobs that a release has queued still run that release's code after an upgrade, and must finish.

Meanwhile today's commands write to the same sweep, so the old jobs read today's records.
"""

import json
import shutil
import subprocess
import sys

import pytest
from releases import COMMITS, extract_release

import lengen_hpc

*OLDER, LATEST = COMMITS
RELEASES = [*(pytest.param(release, marks=pytest.mark.extended) for release in OLDER), LATEST]
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("release", RELEASES)]

STUDY = """
    import lengen_hpc
    from lengen_hpc.sweep.function_study import FunctionStudy

    def run(seed: int):
        return {"x": 10 * seed, "package": lengen_hpc.__version__}

    class Undrawn(FunctionStudy):
        def __init__(self):
            super().__init__(run)

        def figures(self, runs):
            return ()
"""
VERSIONS = {"first": "0.1.0", "second": "0.1.0", "third": "0.2.0"}


@pytest.fixture(autouse=True)
def queued(project, cluster, tmp_path, release):
    """Submit two seeds with the release, keep their jobs pending, and uninstall the release."""
    package = tmp_path / "release"
    try:
        extract_release(release, package)
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"this checkout's history lacks the commit {COMMITS[release]}")
    # A warm server has imported today's package, which the jobs would then run.
    cluster.set(slots=0, warm_server=None, task_server=None)
    project.write("mine.py", STUDY)
    spec = project.spec("mine", "mine:Undrawn", grid={"seed": [1, 2]})
    subprocess.run(
        [sys.executable, "-m", "lengen_hpc.submit", spec],
        cwd=project.path,
        env=project.environment | {"PYTHONPATH": str(package)},
        check=True,
    )
    shutil.rmtree(package)
    assert project.states("mine") == ["queued", "queued"]


def run_jobs(project, cluster):
    """Run the queue, one job at a time. No job may fail, or find a record that it cannot read."""
    cluster.set(slots=1)
    cluster.drain()
    paths = sorted(project.path.glob("checkpoints/mine/journal/*/*.out"))
    logs = "".join(path.read_text() for path in paths)
    assert {job.state for job in cluster.queue.jobs} <= {"COMPLETED", "CANCELLED"}, logs
    assert not [word for word in ("Traceback", "damaged", "upgrade") if word in logs], logs


def check_finished(project, release):
    """Check that all three seeds are done and reported, and that the release ran the first two."""
    assert project.states("mine") == ["done"] * 3
    assert project.column("x") == [10, 20, 30]
    assert (project.path / "analysis/mine/report.html").exists()
    results = [(project.folder(number, "mine") / "result.json").read_text() for number in range(3)]
    packages = [json.loads(result)["details"]["package"] for result in results]
    assert packages == [VERSIONS[release], VERSIONS[release], lengen_hpc.__version__]


def test_old_workers_finish_after_a_new_submit_has_added_a_seed(project, cluster, release):
    project.run("submit", "mine.yaml", "--set", "seed=1,2,3")
    run_jobs(project, cluster)
    assert {job.state for job in cluster.workers} == {"COMPLETED"}
    check_finished(project, release)


def test_the_old_finishing_job_reports_a_seed_that_the_new_code_has_run(project, cluster, release):
    # A submit to SLURM would replace the finishing job.
    project.run("submit", "mine.yaml", "--set", "seed=1,2,3", "--where", "seed=3", "--local")
    shutil.rmtree(project.path / "analysis")
    run_jobs(project, cluster)
    assert [job.state for job in cluster.finishers] == ["COMPLETED"]
    check_finished(project, release)


def test_the_old_finishing_job_hands_over_while_a_new_job_is_queued(project, cluster, release):
    project.site(finishing_job=False)
    project.run("submit", "mine.yaml", "--set", "seed=1,2,3", "--site", "slurm/generic.yaml")
    run_jobs(project, cluster)
    assert [job.state for job in cluster.finishers] == ["COMPLETED"] * 2
    check_finished(project, release)


def test_an_old_worker_skips_a_task_that_the_new_code_has_cancelled(project, cluster, release):
    # With scancel out of order, only the journal can tell the worker.
    cluster.set(broken={"scancel": "Unable to contact slurm controller"})
    project.run("cancel", "mine", "--where", "seed=2", status=None)
    cluster.set(broken={})
    run_jobs(project, cluster)
    assert {job.state for job in cluster.queue.jobs} == {"COMPLETED"}
    assert project.states("mine") == ["done", "cancelled"]
    assert project.attempts(1, "mine") == []
    assert project.column("x") == [10]
