"""A task's code behaves as it would if it were run alone."""

import json
import signal

import pytest

from waiting import wait_until


def run_packed(project, spec, status=0):
    reply = project.run("submit", spec, "--workers", 1, status=status)
    assert len({task["job"] for task in project.tasks("status", "mine")}) == 1
    return reply


def test_no_task_sees_what_another_of_its_job_has_changed(project):
    code = """
        import math, os, sys
        PRELOAD = ("numpy.random",)
        HISTORY = []
        def run(seed: int):
            import numpy
            seen = [HISTORY, os.environ.get("RUN"), math.pi == 3, os.path.exists("mine.py") - 1]
            found = {"leaks": sum(map(bool, seen)), "arguments": len(sys.argv[1:])}
            HISTORY.append(seed)
            os.environ["RUN"], math.pi = "begun", 3
            os.chdir("/")
            return found | {"unseeded": numpy.random.rand()}
        """
    run_packed(project, project.study(code, grid={"seed": [1, 2, 3]}))
    assert project.column("leaks") == project.column("arguments") == [0, 0, 0]
    assert len(set(project.column("unseeded"))) == 3


def test_a_task_exits_as_a_python_program_does(project):
    code = """
        import atexit, threading
        def run(workspace, seed: int):
            global NOTES
            NOTES = open(workspace.folder / "unflushed.txt", "w")
            NOTES.write("kept")
            atexit.register((workspace.folder / "hook.txt").write_text, "kept")
            threading.Timer(0.2, (workspace.folder / "thread.txt").write_text, ["kept"]).start()
            if seed == 2:
                raise ValueError
            return {"x": 1}
        """
    run_packed(project, project.study(code, grid={"seed": [1, 2]}), status=1)
    for number in (0, 1):
        paths = (
            project.folder(number, "mine") / f"{n}.txt" for n in ("unflushed", "hook", "thread")
        )
        assert [path.read_text() for path in paths] == ["kept"] * 3


@pytest.mark.slow
def test_a_tasks_children_take_signals_as_usual(project):
    code = """
        import multiprocessing, os, signal, subprocess, sys, time
        def square(x): return x * x
        def run():
            children = [multiprocessing.Process(target=time.sleep, args=[99]) for _ in range(9)]
            for child in children:
                child.start()
                child.terminate()
                child.join()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                squared = pool.apply(square, [3])
            program = subprocess.Popen(["bash", "-c", "read"], stdin=subprocess.PIPE)
            program.send_signal(signal.SIGHUP)
            if not (pid := os.fork()):
                sys.exit(7)
            return {
                "terminated": sum(child.exitcode == -signal.SIGTERM for child in children),
                "squared": squared,
                "program": program.wait(20),
                "forked": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]),
            }
        """
    run_packed(project, project.study(code))
    (task,) = project.tasks("decode", "mine", 0)
    assert task["metrics"] == {"terminated": 9, "squared": 9, "program": -1, "forked": 7}
    assert "SystemExit" not in (project.path / task["log"]).read_text()


@pytest.mark.slow
def test_the_time_warning_does_not_kill_a_tasks_subprocess(project, cluster):
    code = """
        import subprocess
        def run():
            script = "cd $MARKS; : > begun; until [ -e warned ]; do :; done"
            return {"status": subprocess.run(["bash", "-c", script]).returncode}
        """
    project.site(finishing_job=False)
    project.run("submit", project.study(code))
    wait_until((project.marks / "begun").exists)
    cluster.workers[0].send(signal.SIGUSR2)
    (project.marks / "warned").touch()
    cluster.drain()
    assert project.tasks("status", "mine")[0]["metrics"] == {"status": 0}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_sigterm_to_a_task_and_its_data_loader_leaves_a_save_of_a_whole_step(
    project, cluster, method
):
    code = """
        import multiprocessing, os, pathlib, time
        def run(workspace, method: str):
            multiprocessing.set_start_method(method)
            (other := multiprocessing.Process(target=time.sleep, args=[600])).start()
            other.terminate(), other.join()
            import torch
            from lengen_hpc.training.resuming import resumable_steps
            batches = iter(torch.utils.data.DataLoader(range(99), num_workers=1))
            for step in resumable_steps(workspace, 9, model=torch.nn.Linear(1, 1)):
                next(batches)
                if step == 3:
                    pathlib.Path(os.environ["MARKS"], "begun").touch()
                    while not pathlib.Path(os.environ["MARKS"], "signalled").exists():
                        time.sleep(0.05)
                    for _ in range(9):  # More than were fetched ahead.
                        next(batches)
            return {"x": 1}
        """
    project.preload_torch()
    project.site(finishing_job=False)
    project.run("submit", project.study(code, params={"method": method}))
    wait_until((project.marks / "begun").exists)
    cluster.end("8812", "PREEMPTED")
    (project.marks / "signalled").touch()
    cluster.drain()
    (attempt,) = project.attempts(0, "mine")
    assert (attempt["ending"], attempt["saved_step"]) == ("interrupted", 3)
    log = (project.folder(0, "mine") / "log.txt").read_text()
    assert "Traceback" not in log
    assert "killed" not in log


@pytest.mark.slow
def test_any_exception_is_shown_once_as_plain_text(project):
    code = r"""
        class Unprintable(Exception):
            def __str__(self): return 1 / 0
        ERRORS = [
            ValueError("no file \udcff"),
            ValueError("\x1b[31mred\x1b[0m \x1b]0;title\x07"),
            Unprintable(),
            KeyboardInterrupt("by hand"),
        ]
        def run(index: int):
            raise ERRORS[index]
        """
    shown = run_packed(project, project.study(code, grid={"index": [0, 1, 2, 3]}), None).stderr
    assert project.causes("mine") == [
        r"ValueError: no file \udcff",
        r"ValueError: red \x1b]0;title\x07",
        "Unprintable: <exception str() failed>",
        "KeyboardInterrupt: by hand",
    ]
    assert [len(project.attempts(number, "mine")) for number in range(4)] == [1] * 4
    assert "\x1b" not in shown + project.run("status", "mine", status=1).stdout


def test_a_study_that_returns_no_number_is_reported(project):
    project.run("submit", project.study(r"def run(): return {'acc': '0.9', 'file': 'a\udcff'}"))
    assert "Returned no number" in project.run("status", "mine").stdout
    assert "Returned no number" in (project.path / "analysis/mine/notes.txt").read_text()
    result = json.loads((project.folder(0, "mine") / "result.json").read_text())
    assert result["details"] == {"acc": "0.9", "file": r"a\udcff"}
