"""A task runs in its own copy of the project, and keeps what it writes."""

import os
import stat

import pytest

from lengen_hpc.snapshot.inventory import INVENTORY, Inventory
from lengen_hpc.snapshot.outputs import examine_copy
from lengen_hpc.store.folder import SweepFolder
from messages import mentions
from waiting import wait_until

pytestmark = pytest.mark.slow

LARGE = 10_000_001
EDITABLE_FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "mapped":
            return importlib.util.spec_from_file_location(name, {path!r})
sys.meta_path.append(Finder)
"""


def printed(project, number=0):
    lines = (project.folder(number, "mine") / "log.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("==")]


def own_files(project, number=0):
    folder = project.folder(number, "mine") / "files"
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def large(project, name):
    project.write(name, "")
    os.truncate(project.path / name, LARGE)


def test_however_a_program_is_started_it_finds_the_project_as_submitted(project, cluster):
    modules = ("pack/value.py", "../lib/linked.py", "src/editable.py", "elsewhere/mapped.py")
    for name in (*modules, "absolute.txt"):
        project.write(name, "VALUE = 1")
    project.write("../beside/data.txt", "1")
    (project.path / "lib").symlink_to("../lib")
    project.write("finder.py", EDITABLE_FINDER.format(path=str(project.path / modules[-1])))
    project.write(
        "pack/main.py",
        f"""
        import sys
        sys.path += ["", "lib", {str(project.path / "src")!r}]
        import finder, editable, linked, mapped, pack.value
        values = [module.VALUE for module in (editable, linked, mapped, pack.value)]
        named = open(sys.argv[-1].removeprefix("--file=")).read()[-1]
        print(*values, named, *open("../beside/data.txt"))
        """,
    )
    project.write("run.sh", 'cd "$SLURM_SUBMIT_DIR" && python pack/main.py "$@"')
    project.environment["SLURM_SUBMIT_DIR"] = str(project.path)
    absolute = project.path / "absolute.txt"
    starts = [
        ["python", "pack/main.py", "-m", f"--file={absolute}"],
        ["python", "-m", "pack.main", "absolute.txt"],
        ["bash", "run.sh", str(absolute)],
        ["bash", "-c", f"python {project.path}/pack/main.py {absolute}"],
    ]
    project.site(finishing_job=False)
    cluster.set(slots=0)
    project.run("submit", project.spec("mine", None, command="{start}", grid={"start": starts}))
    for name in (*modules, "absolute.txt"):
        project.write(name, "VALUE = 2")
    (project.path / "pack/main.py").unlink()
    cluster.set(slots=2)
    cluster.drain()
    assert [printed(project, number) for number in range(4)] == [["1 1 1 1 1 1"]] * 4


def test_what_a_task_writes_is_its_own_and_is_there_after_its_job_is_killed(project, cluster):
    project.git("init", "--quiet")
    for name in ("out/total.txt", "out/lock", "tracked.txt", "unused.txt"):
        project.write(name, "0")
    project.write(".gitignore", "out/")
    (project.path / "out").chmod(0o700)
    code = """
        import atexit, os, pathlib, time
        def run(config: pathlib.Path):
            total = pathlib.Path("out/total.txt")
            total.write_text(str(count := int(total.read_text()) + 1))
            if count == 1:
                os.remove("out/lock")
                config.write_text("changed")
                pathlib.Path(__file__).with_name(".hidden").write_text("beside")
                pathlib.Path("../above.txt").write_text("above")
                pathlib.Path(os.environ["MARKS"], "written").touch()
                time.sleep(600)
            atexit.register(pathlib.Path("last.txt").write_text, "hook")
            locks = os.path.exists("out/lock")
            return {"count": count, "locks": locks, "size": len(config.read_text())}
        """
    params = {"config": str(project.path / "tracked.txt")}
    project.run("submit", project.study(code, params=params, data=["out"]))
    wait_until((project.marks / "written").exists)
    cluster.end("8812", "NODE_FAIL", 9)
    cluster.drain()
    assert project.tasks("status", "mine")[0]["metrics"] == {"count": 2, "locks": 0, "size": 7}
    assert own_files(project) == {
        "out/total.txt": "2",
        "tracked.txt": "changed",
        ".hidden": "beside",
        "__parent__/above.txt": "above",
        "last.txt": "hook",
    }
    folder = project.folder(0, "mine")
    names = {path.name for path in folder.iterdir()}
    assert names == {"attempts", "files", "log.txt", "result.json"}
    assert stat.S_IMODE((folder / "files/out").stat().st_mode) == 0o700
    assert {(project.path / name).read_text() for name in ("out/total.txt", "tracked.txt")} == {"0"}
    assert project.stale() == [[]]


def test_clean_collects_the_outputs_of_a_killed_job_and_loses_nothing(project, cluster):
    project.site(finishing_job=False)
    cluster.set(slots=1)
    command = ["bash", "-c", "echo 1 > weights; : > $MARKS/written; while :; do :; done"]
    project.run("submit", project.spec("mine", None, command=command))
    wait_until((project.marks / "written").exists)
    cluster.end("8812", "NODE_FAIL", 9)
    cluster.drain()
    assert "task_0000/.copy" in project.run("clean", "mine", "--yes").stdout
    assert own_files(project) == {"weights": "1\n"}
    assert not (project.folder(0, "mine") / ".copy").exists()


def test_examining_a_copy_again_after_a_kill_finds_the_same_dependencies(project, cluster):
    """The first examination lists the copy's folders and reads its links, as a task might."""
    project.site(finishing_job=False)
    project.write("../beside/unread.txt", "1")
    project.write("tables/unread.txt", "1")
    code = """
        import os, pathlib, time
        def run():
            pathlib.Path(os.environ["MARKS"], "started").touch()
            time.sleep(600)
        """
    project.run("submit", project.study(code))
    wait_until((project.marks / "started").exists)
    cluster.end("8812", "NODE_FAIL", 9)
    cluster.drain()
    sweep, copy = SweepFolder(project.path, "mine"), project.folder(0, "mine") / ".copy"
    inventory = Inventory.read(copy / INVENTORY)
    first, second = (
        examine_copy(sweep, inventory.reads(sweep, copy), inventory.access_times) for _ in range(2)
    )
    assert first.own_files.dependencies
    assert second == first


def test_git_gives_the_submitted_commit_and_leaves_the_repository_alone(project, cluster):
    script = "git rev-parse HEAD --show-toplevel; pwd; git describe --tags --dirty"
    project.write("run.sh", f"{script}; git tag theirs; git rm --quiet run.sh; git stash --quiet")
    for words in (["init", "--quiet"], ["add", "."], ["commit", "-m", "a"], ["tag", "first"]):
        project.git(*words)
    submitted = project.git("rev-parse", "HEAD")
    project.site(finishing_job=False)
    cluster.set(slots=0)
    project.run("submit", project.spec("mine", None, command="bash run.sh"))
    project.git("commit", "--allow-empty", "-m", "b")
    repository = project.path / ".git"
    before = {path: path.read_bytes() for path in repository.rglob("*") if path.is_file()}
    cluster.set(slots=1)
    cluster.drain()
    commit, top, folder, description = printed(project)[:4]
    assert (commit, top, description) == (submitted, folder, "first")
    assert before == {path: path.read_bytes() for path in repository.rglob("*") if path.is_file()}


def test_overwriting_a_linked_file_stops_the_sweep_until_it_is_shared(project):
    project.git("init", "--quiet")
    project.write(".gitignore", "out/")
    large(project, "out/last.pt")
    code = """
        import os
        def run(seed: int):
            os.system(f"echo {seed} >> $MARKS/started; echo more >> out/last.pt; : > out/own.pt")
            return {"x": seed}
        """
    spec = project.study(code, grid={"seed": [1, 2, 3]}, data=["out/last.pt"])
    stderr = project.run("submit", spec, "--workers", 1, status=1).stderr
    assert "out/last.pt changed under running tasks" in stderr
    assert "`shared:`" in stderr
    assert (project.marks / "started").read_text() == "1\n"
    assert [task["metrics"] for task in project.tasks("status", "mine")] == [None] * 3

    project.study(code, grid={"seed": [1, 2, 3]}, shared=["out/last.pt"])
    project.run("submit", spec, "--workers", 1)
    assert (project.column("x"), project.stale()) == ([1, 2, 3], [[]] * 3)
    assert own_files(project, 2) == {"out/own.pt": ""}


def test_no_task_starts_from_a_file_that_a_running_one_has_overwritten(project, cluster):
    large(project, "last.pt")
    code = """
        import os, time
        def run(seed: int):
            os.system("echo more >> last.pt") if seed == 1 else None
            open(os.environ["MARKS"] + "/written", "w")
            while seed == 1 and not os.path.exists(os.environ["MARKS"] + "/release"):
                time.sleep(0.05)
            return {"size": os.path.getsize("last.pt")}
        """
    project.site(finishing_job=False, pack_seconds=0)
    cluster.set(slots=1)
    project.run("submit", project.study(code, grid={"seed": [1, 2]}, data=["last.pt"]))
    wait_until((project.marks / "written").exists)
    cluster.set(slots=2)
    wait_until(lambda: project.attempts(1, "mine"))
    (project.marks / "release").touch()
    cluster.drain()
    assert all(cause.startswith("last.pt changed under") for cause in project.causes("mine"))


def test_a_fix_replaces_the_version_that_a_failed_task_made_of_the_file(project):
    code = """
        import pathlib
        def run():
            config = pathlib.Path("config.txt")
            config.write_text((text := config.read_text()) + "0")
            return {"x": 1 / int(text)}
        """
    project.write("config.txt", "0")
    project.run("submit", project.study(code), status=1)
    project.write("config.txt", "4")
    project.run("resume", "mine", "--keep")
    assert project.column("x") == [0.25]
    assert sorted(own_files(project).values()) == ["00", "40"]


def test_python_cannot_write_to_linked_data(project):
    large(project, "data/large.bin")
    code = """
        import os, shutil
        def run():
            refused = 0
            for write in (
                lambda: open("data/large.bin", "w"),
                lambda: open(os.path.realpath("data") + "/new", "a"),
                lambda: os.remove("data/large.bin"),
                lambda: os.replace("mine.py", "data/large.bin"),
                lambda: os.mkdir("data/new"),
            ):
                try:
                    write()
                except PermissionError:
                    refused += 1
            open("data/cache/allowed", "w")
            return {"refused": refused}
        """
    project.run("submit", project.study(code, data=["data"], shared=["data/cache"]))
    assert project.column("refused") == [5]
    assert sorted(path.name for path in project.path.glob("data/**/*")) == [
        "allowed",
        "cache",
        "large.bin",
    ]


def test_short_tasks_share_a_look_at_many_files_and_none_outlives_a_change(project):
    for number in range(1001):
        project.write(f"data/{number}", "")
    code = """
        import os
        def run(seed: int):
            os.system("echo more >> data/7") if seed == 4 else None
            return {"x": seed}
        """
    spec = project.study(code, data=["data"], grid={"seed": [1, 2, 3]})
    project.run("submit", spec, "--workers", 1)
    assert project.column("x") == [1, 2, 3]
    project.run("submit", spec, "--set", "seed=4,5,6", "--workers", 1, status=1)
    assert project.causes("mine")[0].startswith("data/7 changed under")
    assert project.states("mine") == ["failed"] * 3


def test_no_task_goes_on_from_an_ignored_file_of_a_run_by_hand(project):
    project.git("init", "--quiet")
    project.write(".gitignore", "out/")
    for name in ("ckpt", "best", "train.log"):
        project.write(f"out/{name}", "5")
    code = """
        import os, pathlib
        def run():
            os.system("echo 1 > out/best"), open("out/best").read()
            open("out/train.log", "a").write("1")
            save = pathlib.Path("out/ckpt")
            save.write_text(text := save.read_text() + "1" if save.exists() else "1")
            return {"x": int(text)}
        """
    said = project.run("submit", spec := project.study(code), status=1).stderr
    assert mentions(said, "out/ckpt was read and then overwritten", "`data`, `shared` and `omit`")
    project.run("submit", spec, "--set", "omit=[out/ckpt]")
    assert project.column("x") == [1]


def test_a_link_to_its_own_output_works_in_files(project):
    code = """
        import os, pathlib
        def run():
            os.mkdir("out"), pathlib.Path("out/7.pt").write_text("weights")
            os.symlink("7.pt", "out/last.pt"), os.symlink(os.path.abspath("out/7.pt"), "best.pt")
            return {"x": 1}
        """
    project.run("submit", project.study(code))
    assert own_files(project) == dict.fromkeys(["out/7.pt", "out/last.pt", "best.pt"], "weights")


@pytest.mark.parametrize(("written", "is_stale"), [("ckpt.bin", True), ("train_log.txt", False)])
def test_a_failed_task_is_stale_after_an_edit_only_if_it_has_left_work(project, written, is_stale):
    code = "def run(): open({!r}, 'a').write('1'); return {{'x': len(open({!r}).read()) / {}}}"
    project.run("submit", project.study(code.format(written, written, 0)), status=1)
    spec = project.study(code.format(written, written, 1))
    assert project.stale() == [["mine.py"] if is_stale else []]
    project.run("submit", spec, "--redo")
    assert project.column("x") == [1 if is_stale else 2]


def test_our_own_table_in_the_project_is_no_input_of_a_shell_script(project):
    project.write("run.sh", "echo x 1")
    project.run(
        "submit", project.spec("mine", None, command="bash run.sh", metrics={"x": "x (.+)"})
    )
    project.run("table", "mine", "--rows", "sweep", "--out", "paper/table.tex")
    assert project.stale() == [[]]
