"""Jobs run the code as it was submitted."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from project import REPOSITORY

pytestmark = pytest.mark.slow

STUDY = """
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.study import Outcome, Study

class MyParams(Params):
    x: int = 0

class MyStudy(Study):
    params_class = MyParams

    def run(self, params, workspace):
        from formulas import formula
        return Outcome(metrics={"y": formula(params.x)})

    def figures(self, runs):
        return ()
"""


@pytest.fixture
def write_formula(project):
    (project.path / "my_study.py").write_text(STUDY)
    project.spec("mine", "my_study:MyStudy", grid={"x": [0, 1]})
    return lambda body: (project.path / "formulas.py").write_text(f"formula = lambda x: {body}\n")


def values(project):
    return [float(row["y"]) for row in project.table("mine", "runs")]


def test_an_edit_after_submitting_does_not_reach_queued_jobs(project, cluster, write_formula):
    package = project.path / "lengen_hpc"
    shutil.copytree(REPOSITORY / "lengen_hpc", package)
    write_formula("x + 10")
    cluster.set(slots=0, max_submit_jobs=3, max_array_size=1, warm_server=None)
    project.run_cold("submit", "mine.yaml", "--set", "x=0,1,2")
    for path in (
        package / "__init__.py",
        project.path / "my_study.py",
        project.path / "formulas.py",
    ):
        path.write_text("half an edit")
    cluster.set(slots=2)
    cluster.drain()
    assert values(project) == [10, 11, 12]


def test_after_a_fix_resume_asks_about_the_finished_tasks_and_not_the_failed(
    project, cluster, write_formula
):
    write_formula("1 / x")
    project.run("submit", "mine.yaml", "--wait", status=1)
    write_formula("2 / (x or 4)")
    assert project.stale() == [[], ["formulas.py"]]
    assert "changed since 1 task ran" in project.run("resume", "mine", status=2).stderr
    project.run("resume", "mine", "--wait", "--where", "x=0")
    assert values(project) == [0.5, 1]
    assert "keeps them apart" in (project.path / "analysis/mine/notes.txt").read_text()

    assert "keeps them apart" not in project.run("resume", "mine", "--redo", "--wait").stderr
    assert values(project) == [0.5, 2]


def test_a_task_queued_before_a_fix_is_retried_with_the_fixed_code(project, cluster, write_formula):
    write_formula("1 / 0")
    cluster.set(slots=0)
    project.run("submit", "mine.yaml")
    write_formula("x + 5")
    project.run("resume", "mine")
    cluster.set(slots=2)
    cluster.drain()
    assert values(project) == [5, 6]


def test_a_package_is_found_by_the_script_and_copied_with_its_files(project):
    (project.path / "lab").mkdir()
    (project.path / "lab/__init__.py").write_text("")
    (project.path / "lab/table.txt").write_text("7")
    (project.path / "lab/study.py").write_text(STUDY.replace("from formulas", "from .formulas"))
    (project.path / "lab/formulas.py").write_text(
        "import pathlib\n"
        "formula = lambda x: int(pathlib.Path(__file__).with_name('table.txt').read_text())"
    )
    script = [
        Path(sys.executable).with_name("lengen"),
        "submit",
        project.spec("mine", "lab.study:MyStudy"),
    ]
    subprocess.run(script, cwd=project.path, env=project.environment, check=True)
    assert values(project) == [7]


def test_a_job_finds_all_of_the_project_as_it_was_submitted(project, cluster):
    code = """
        import importlib, pathlib, subprocess, sys
        sys.path.append("vendor")
        HERE = pathlib.Path(__file__).parent
        def run():
            import mylib, vendored
            started = [sys.executable, "-c", "import mylib; print(mylib.VALUE)"]
            return {
                "src": mylib.VALUE,
                "vendored": vendored.VALUE,
                "plugin": importlib.import_module("plug" + "in").VALUE,
                "config": int((HERE / "config.txt").read_text().split()[-1]),
                "child": int(subprocess.check_output(started)),
                "script": int(subprocess.check_output([HERE / "tool.sh"])),
                "data": (HERE / "data/large.bin").stat().st_size,
            }
        """
    names = ("src/mylib/__init__.py", "vendor/vendored.py", "plugin.py", "config.txt")
    for name in names:
        project.write(name, "VALUE = 1")
    project.write("tool.sh", "#!/bin/bash\necho 1")
    (project.path / "tool.sh").chmod(0o755)
    project.write("data/large.bin", "")
    os.truncate(project.path / "data/large.bin", 20_000_000)
    project.environment["PYTHONPATH"] = str(project.path / "src")
    project.site(finishing_job=False)
    cluster.set(slots=0)
    project.run("submit", project.study(code, data=["data"]))
    for name in names:
        project.write(name, "VALUE = 22")
    (project.path / "plugin.py").unlink()
    cluster.set(slots=1)
    cluster.drain()
    metrics = project.tasks("status", "mine")[0]["metrics"]
    assert metrics.pop("data") == 20_000_000
    assert list(metrics.values()) == [1] * 6


def test_relative_paths_and_imports_start_from_the_folder_of_the_first_submit(project):
    spec = project.study("def run(seed: int = 0): return {'x': int(open('value.txt').read())}")
    first = project.path
    project.run("submit", spec, status=1)
    project.write("value.txt", "1")
    project.write("other/value.txt", "22")
    project.write("other/mine.py", (first / "mine.py").read_text().replace("int(", "-int("))
    (first / "other").rename(other := first.with_name("other"))

    def elsewhere(*words):
        project.path = other
        reply = project.run(*words, "--root", first)
        project.path = first
        return reply.stderr

    assert f"taken from {first}" in elsewhere("resume", "mine")
    elsewhere("submit", first / spec, "--set", "seed=0,1")
    assert project.column("x") == [1, 1]
    elsewhere("submit", "mine", "--set", "seed=0,1,2", "--workdir", ".", "--keep")
    assert project.column("x") == [1, 1, -22]
    assert (
        json.loads((first / "checkpoints/mine/manifest.json").read_text())["workdir"] == "../other"
    )
