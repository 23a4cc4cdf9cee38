"""`submit` asks about an edit that may affect results, and ignores an edit that cannot."""

import json
import os
import shutil

import pytest

from lengen_hpc import api
from messages import mentions
from waiting import wait_until

pytestmark = pytest.mark.slow

VALUE = "import helper\ndef run(seed: int, a: int = 1): return {'x': helper.X}\n"
SAVES = """
    import os, time, helper
    def run(workspace, seed: int):
        total = int(workspace.restore() or 0) + helper.X
        open(f"{os.environ['MARKS']}/started-{seed}-{total}", "w")
        while not os.path.exists(os.environ["MARKS"] + "/release"):
            workspace.progress(total, 99, str(total).encode)
            time.sleep(0.05)
        return {"x": total}
    """


def keeps_access_times(path):
    os.utime(path, (5, path.stat().st_mtime))
    path.read_text()
    return path.stat().st_atime != 5


def stale_after(project, name, text="edited"):
    """Return each task's changed files while the file `name` has this text, and then restore it."""
    path = project.path / name
    before = path.exists() and (path.read_bytes(), path.stat())
    project.write(name, text)
    found = [list(status.stale) for status in api.list_sweeps(root=project.path)[0].statuses]
    if before:
        path.write_bytes(before[0])
        os.utime(path, ns=(before[1].st_atime_ns, before[1].st_mtime_ns))
    else:
        path.unlink()
    return found


def test_each_program_depends_on_what_it_may_have_read(project):
    project.git("init", "--quiet")
    project.add_programs("env")
    project.environment["PROJECT"] = str(project.path)
    texts = ["absolute.txt", "model.txt"]
    texts += ["conf.txt", "parts/a.txt", "named.txt", "unused.txt", "data/small.txt", "v1/a.txt"]
    for name in (*texts, "../beside/a.txt", "README.md", "wandb/old/log", "data/large.bin"):
        project.write(name, "1")
    os.truncate(project.path / "data/large.bin", 10_000_001)
    (project.path / "current").symlink_to("v1")
    project.write(".gitignore", "data/\nwandb/")
    for name in ("helper.py", "child.py", "plots.py"):
        project.write(name, "X = 1")
    project.write("tool.sh", ":")
    project.write(
        "train.py",
        """
        import glob, os, subprocess, sys, helper
        try:
            import local_settings
        except ImportError:
            pass
        for name in ("conf.txt", "data/small.txt", "../beside/a.txt", "current/a.txt"):
            open(name).read()
        glob.glob("parts/*"), glob.glob("later/*")
        open(os.environ["PROJECT"] + "/absolute.txt").read()
        open("model.txt", "w").write("weights")
        subprocess.run([sys.executable, "child.py"])
        subprocess.run(["git", "rev-parse", "--git-dir"])
        if "tool" in sys.argv:
            subprocess.run("bash tool.sh", shell=True)
        """,
    )
    project.write("run.sh", 'exec python train.py "$@"')
    starts = [
        ["env", "A=1", "python", "train.py"],
        ["bash", "run.sh"],
        ["python", "train.py", "tool"],
    ]
    keys = {"grid": {"start": starts}, "data": ["data/large.bin"]}
    spec = project.spec("mine", None, command="{start} --file=named.txt", **keys)
    project.run("submit", spec, "--workers", 1)

    everyone = ["helper.py", "child.py", "local_settings.py", "conf.txt", "named.txt", "v1/a.txt"]
    everyone += ["parts/new.bin", "data/small.txt", "data/large.bin", "../beside/a.txt"]
    for name in (*everyone, "later/a.txt", "absolute.txt"):
        assert stale_after(project, name) == [[name]] * 3
    for name in ("plots.py", "unused.txt", "data/new.txt", "tool.sh", "fig.png", "new.py"):
        assert stale_after(project, name) == [[], [name], [name]]
    for name in ("README.md", "a.ipynb", "submit.log", "wandb/old/log", "../beside/b.txt"):
        assert stale_after(project, name) == [[]] * 3
    assert stale_after(project, "helper.py", "# Why.\nX = (1)") == [[]] * 3
    for edit in ("X = 1\ndef new(): pass", "'Why.'\nX = 1"):
        assert stale_after(project, "helper.py", edit) == [["helper.py"]] * 3
    if keeps_access_times(project.path / "named.txt"):
        assert stale_after(project, "model.txt") == [[]] * 3, "it was only written"
    assert stale_after(project, spec, "command: other") == [[]] * 3
    (project.path / "current").unlink()
    (project.path / "current").symlink_to("parts")
    assert project.stale() == [["current"]] * 3


def test_a_file_that_a_c_library_has_read_counts_where_access_times_are_kept(project):
    project.write("vocabulary.model", "1")
    if not keeps_access_times(project.path / "vocabulary.model"):
        pytest.skip("this file system keeps no access times")
    code = """
        import ctypes
        def run():
            c = ctypes.CDLL(None)
            return {"x": c.read(c.open(b"vocabulary.model", 0), ctypes.create_string_buffer(9), 9)}
        """
    project.run("submit", project.study(code))
    assert stale_after(project, "vocabulary.model") == [["vocabulary.model"]]


def test_versions_stay_apart_until_they_are_kept_or_redone(project, tmp_path):
    project.write("helper.py", "X = 1")
    spec = project.study(VALUE, grid={"seed": [1, 2, 3], "a": [1]})
    project.run("submit", spec, "--where", "seed=1,2", "--workers", 1)
    project.write("helper.py", "X = 3")
    before = project.files()
    assert project.run("submit", spec, status=2).stderr == (
        "helper.py has changed since 2 tasks ran (under 0.1 core-hours).\n"
        "  helper.py, line 1:\n"
        "    - X = 1\n"
        "    + X = 3\n"
        "  --redo   runs them again, and sets their results aside\n"
        "  --keep   keeps them: the change affects no result\n"
    )
    assert "To train: 3" in project.run("submit", spec, "--redo", "--dry-run").stdout
    assert project.files() == before
    assert "(2 stale)" in project.run("list").stdout
    assert "helper.py: 2 (tasks 0-1)" in project.run("status", "mine").stdout

    project.run("submit", spec, "--redo", "--where", "seed=2,3", "--workers", 1)
    assert project.column("x") == [1, 3, 3]
    assert sorted(row["n_runs"] for row in project.table("mine", "summary")) == ["1", "2"]
    assert "helper.py: 1 (task 0)" in (project.path / "analysis/mine/report.html").read_text()
    project.run("pull", project.path, "--root", pulled := tmp_path / "pulled")
    for root in (project.path, pulled):
        flags = ("mine", "--rows", "a", "--root", root)
        assert "differ in code" in project.run("table", *flags, status=2).stderr
    newest = project.table("mine", "runs")[-1]["code"]
    assert "3.00" in project.run("table", *flags, "--where", f"code={newest}").stdout

    project.run("submit", spec, "--keep")
    project.write("helper.py", "X = 3  # Kept.")
    project.run("submit", spec, "--set", "seed=1,2,3,4")
    project.run("pull", project.path, "--root", pulled)
    assert "2.50" in project.run("table", *flags).stdout
    page = (pulled / "analysis/mine/report.html").read_text()
    assert page.count("Kept after a change of helper.py: task 0.") == 1
    assert mentions(page, "Set aside", "helper.py: task 1.")
    assert stale_after(project, "helper.py", "X = 4") == [["helper.py"]] * 4


def test_an_original_that_is_read_by_its_absolute_path_counts_as_it_was_read(project, cluster):
    project.write("value.txt", "1")
    code = f"def run(): return {{'x': int(open({str(project.path / 'value.txt')!r}).read())}}"
    cluster.set(slots=0)
    project.run("submit", project.study(code))
    project.write("value.txt", "22")
    cluster.set(slots=1)
    cluster.drain()
    assert (project.column("x"), project.stale()) == ([22], [[]])
    assert stale_after(project, "value.txt", "1") == [["value.txt"]]


def test_another_copy_of_a_module_is_another_version(project):
    for folder, value in (("first", 1), ("second", 2)):
        project.write(f"../{folder}/other.py", f"def run(): return {{'x': {value}}}")
    spec = project.spec("mine", "other:run")
    project.environment["PYTHONPATH"] = str(project.path.with_name("first"))
    project.run("submit", spec)
    project.environment["PYTHONPATH"] = str(project.path.with_name("second"))
    assert "../second/other.py has changed" in project.run("submit", spec, status=2).stderr


def test_a_sweep_moves_with_its_project_and_a_lost_record_hides_no_edit(project):
    project.write("helper.py", "X = 1")
    project.run("submit", project.study(VALUE, grid={"seed": [1]}))
    project.path = project.path.rename(project.path.with_name("moved"))
    assert project.stale() == [[]]
    assert stale_after(project, "helper.py") == [["helper.py"]]
    shutil.rmtree(project.path / "checkpoints/mine/dependencies")
    assert "count as stale" in project.run("submit", "mine.yaml", status=2).stderr


def test_redo_stops_running_tasks_and_replaces_queued_ones(project, cluster):
    project.write("helper.py", "X = 1")
    project.site(pack_seconds=0)
    cluster.set(slots=1)
    project.run("submit", spec := project.study(SAVES, grid={"seed": [1, 2]}))
    wait_until((project.marks / "started-1-1").exists)
    project.write("helper.py", "X = 10")
    assert (project.states("mine"), project.stale()) == (["running", "queued"], [["helper.py"], []])
    project.run("submit", spec, "--redo")
    (project.marks / "release").touch()
    cluster.drain()
    assert (project.column("x"), project.stale()) == ([10, 10], [[], []])


def test_an_interrupted_task_goes_on_under_its_own_code_unless_the_edit_is_kept(project, cluster):
    project.write("helper.py", "X = 1")
    project.site(pack_seconds=0)
    spec = project.study(SAVES, grid={"seed": [1, 2]})
    project.run("submit", spec, "--where", "seed=1")
    wait_until((project.marks / "started-1-1").exists)
    project.write("helper.py", "X = 10")
    # This gives the finishing job the new code.
    project.run("submit", spec, "--where", "seed=2")
    wait_until((project.marks / "started-2-10").exists)
    for job in cluster.workers:
        cluster.end(job.id, "PREEMPTED")
    for name in ("started-1-2", "started-2-20"):
        wait_until((project.marks / name).exists)

    project.run("cancel", "mine")
    cluster.drain()
    assert "helper.py has changed since 1 task" in project.run("resume", "mine", status=2).stderr
    (project.marks / "release").touch()
    project.run("resume", "mine", "--keep")
    cluster.drain()
    assert (project.column("x"), project.stale()) == ([12, 30], [[], []])


def test_a_requeued_task_does_not_go_on_with_other_data(project, cluster):
    project.git("init", "--quiet")
    project.write(".gitignore", "helper.py")
    project.write("helper.py", "X = 1")
    project.run("submit", project.study(SAVES, grid={"seed": [1]}))
    wait_until((project.marks / "started-1-1").exists)
    project.write("helper.py", "X = 10")
    cluster.end("8812", "PENDING")
    cluster.drain()
    (task,) = project.tasks("status", "mine")
    assert task["cause"] == "helper.py has changed since the task began"
    assert task["stale"] == ["helper.py"]
    assert [path.name for path in project.marks.iterdir()] == ["started-1-1"]


def test_the_output_of_a_failed_attempt_is_no_result_of_the_fixed_program(project):
    project.write("train.py", "print('y 1')")
    spec = project.spec("mine", None, command="python train.py", metrics={"x": "x (.+)"})
    project.run("submit", spec, status=1)
    project.write("train.py", "print('y 2')")
    project.spec("mine", None, command="python train.py", metrics={"x": "y (.+)"})
    reply = project.run("submit", spec, "--json")
    assert json.loads(reply.stdout)["tasks"][0]["metrics"] == {"x": 2}
