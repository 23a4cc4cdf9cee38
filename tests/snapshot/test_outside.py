"""What a task reads outside its project counts, and what the sweep's tasks write there does not."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from project import REPOSITORY

pytestmark = pytest.mark.slow

IN_C = """
import ctypes, os
def read_in_c(path):
    libc, content = ctypes.CDLL(None), ctypes.create_string_buffer(9)
    libc.read(libc.open(os.fsencode(path), 0), content, 8)
    return int(content.value or 0)
"""


@pytest.fixture
def scratch(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    return folder


def test_data_on_scratch_counts_until_it_is_purged(project, scratch):
    (data := scratch / "train.txt").write_text("1")
    os.utime(data, (2**32, 2**32))
    spec = project.study(
        f"def run(seed: int): return {{'x': int(open('{data}').read())}}", grid={"seed": [1]}
    )
    project.run("submit", spec)
    os.utime(data)
    assert project.stale() == [[]], "a small file counts by its content"
    data.write_text("2")
    assert project.stale() == [[str(data)]]
    data.unlink()
    assert project.stale() == [[]]
    assert (
        f"cannot be checked for changes, because files are missing there: {data}"
        in project.run("status", "mine").stdout
    )


def test_a_folder_that_a_parameter_names_counts_as_a_whole(project, scratch):
    for name in ("a", "b"):
        (scratch / name).write_text("1")
    (scratch / "loop").symlink_to("loop")
    project.run(
        "submit",
        project.study("def run(data: str): return {'x': 1}", params={"data": str(scratch)}),
    )
    (scratch / "a").unlink()
    assert project.stale() == [[]], "as after a purge"
    (scratch / "c").touch()
    assert project.stale() == [[str(scratch)]]


def test_what_tasks_write_there_never_counts_and_an_input_beside_it_does(project, scratch):
    (scratch / "input").write_text("1")
    (scratch / "runs.db").touch()
    code = """
        import glob, sqlite3
        def run(seed: int, out: str):
            if not os.path.exists(cache := f"{out}/cache"):
                open(cache, "w").write("0")
            os.makedirs(f"{out}/{seed}")
            sqlite3.connect(f"{out}/runs.db").execute(f"create table run{seed} (x)")
            os.system(f"echo {seed} > {out}/{seed}/weights; echo {seed} > {out}/last")
            glob.glob(f"{out}/*/weights"), open(cache).read(), open(f"{out}/last").read()
            return {"x": read_in_c(f"{out}/input")}
        """
    spec = project.study(
        IN_C + textwrap.dedent(code), params={"out": str(scratch)}, grid={"seed": [1, 2]}
    )
    project.run("submit", spec, "--workers", 1)
    project.run("submit", spec, "--set", "seed=1,2,3")
    assert project.stale() == [[]] * 3
    assert [row["n_runs"] for row in project.table("mine", "summary")] == ["3"]
    (scratch / "input").write_text("2")
    assert project.stale() == [[str(scratch / "input")]] * 3


def test_a_new_input_in_a_folder_where_tasks_also_write_keeps_runs_apart(project, scratch):
    (scratch / "a.txt").touch()
    code = f"""
        import glob
        def run(seed: int):
            open(f"{scratch}/{{seed}}.cache", "w").close()
            return {{"x": len(glob.glob("{scratch}/*.txt"))}}
        """
    project.run("submit", spec := project.study(code, grid={"seed": [1]}))
    project.run("submit", spec, "--set", "seed=1,2")
    (scratch / "b.txt").touch()
    assert f"differ in {scratch}/b.txt" in project.run("submit", spec, "--set", "seed=1,2,3").stderr
    assert sorted(row["n_runs"] for row in project.table("mine", "summary")) == ["1", "2"]


def test_a_task_goes_on_from_its_own_save_outside(project, scratch):
    code = f"""
        import os
        def run():
            step = int(open("{scratch}/save").read()) if os.path.exists("{scratch}/save") else 0
            os.system(f"echo {{step + 1}} > {scratch}/save")
            return {{"x": step if step == 2 else 1 / 0}}
        """
    project.run("submit", project.study(code), status=1)
    project.study(code.replace("1 / 0", "2 / 0"))
    assert project.stale() == [["mine.py"]], "it would go on from a save of the old code"
    project.run("resume", "mine", "--keep", status=1)
    project.run("resume", "mine")
    assert (project.column("x"), project.stale()) == ([2], [[]])


def test_the_system_caches_temporary_files_and_dotfiles_never_count(project, scratch):
    places = {"HOME": ".config/tool", "HF_HOME": "weights", "TMPDIR": "part"}
    for variable, name in places.items():
        project.environment[variable] = str(scratch / variable)
        (scratch / variable / name).parent.mkdir(parents=True)
        (scratch / variable / name).write_text("1")
    code = f"""
        import os
        def run():
            for variable, name in {places}.items():
                open(os.path.join(os.environ[variable], name)).read()
            return {{"x": len(open("/proc/self/stat").read())}}
        """
    project.run("submit", project.study(code))
    for variable, name in places.items():
        (scratch / variable / name).write_text("22")
    assert project.stale() == [[]]
    assert "cannot be checked" not in project.run("status", "mine").stdout


def test_c_code_that_reads_beside_the_project_counts_and_the_other_neighbours_do_not(project):
    for name in ("used", "unused"):
        project.write(f"../{name}/a", "1")
    project.run(
        "submit",
        project.study(IN_C + "def run(): return {'x': read_in_c('/'.join(['..', 'used', 'a']))}"),
    )
    project.write("../unused/a", "2")
    assert project.stale() == [[]]
    project.write("../used/a", "2")
    assert project.stale() == [["../used"]]


def test_without_access_times_all_that_could_have_been_read_counts(project):
    for name in ("masks/a.png", "README.md", "plots.py"):
        project.write(name, "1")
    spec = project.study(IN_C + "def run(): return {'x': read_in_c('/'.join(['masks', 'a.png']))}")
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    script = f"""
        mkdir checkpoints && mount -t tmpfs -o noatime none checkpoints &&
        {sys.executable} -m lengen_hpc.submit {spec} --local && cp -a checkpoints ../kept
        """
    environment = project.environment | {"PATH": os.defpath}
    words = ["unshare", "-Urm", "sh", "-c", script]
    subprocess.run(words, cwd=project.path, env=environment, check=True)
    project.path.with_name("kept").replace(project.path / "checkpoints")
    for name in ("README.md", "plots.py", "new.py"):
        project.write(name, "2")
    assert (project.column("x"), project.stale()) == ([1], [[]])
    project.write("masks/a.png", "2")
    project.write("masks/b.png", "2")
    assert project.stale() == [["masks/a.png", "masks/b.png"]]


def test_an_editable_install_behind_a_scripts_own_pythonpath_gets_the_submitted_code(
    project, cluster
):
    project.write("src/ours.py", "X = 1")
    project.write(
        "train.py",
        f"import sys; sys.path.append('{project.path}/src'); import ours; print('x', ours.X)",
    )
    project.write("run.sh", "PYTHONPATH=. python train.py")
    cluster.set(slots=0)
    project.run(
        "submit", project.spec("mine", None, command="bash run.sh", metrics={"x": "x (.+)"})
    )
    project.write("src/ours.py", "X = 22")
    cluster.set(slots=1)
    cluster.drain()
    assert project.column("x") == [1]


def test_a_python_with_no_recorder_that_reached_the_live_project_is_kept_apart(project):
    project.write("ours.py", "X = 1")
    code = """
        import os, sys
        sys.path.insert(0, os.environ["LENGEN_LIVE"])
        import ours
        print("x", ours.X)
        os.system("echo X = 22 > $LENGEN_LIVE/ours.py")
        """
    project.write("train.py", code)
    project.environment["LENGEN_LIVE"] = str(project.path)
    keys = {"metrics": {"x": "x (.+)"}, "grid": {"seed": [1, 2]}}
    project.run(
        "submit",
        project.spec("mine", None, command="python -S -B train.py {seed}", **keys),
        "--workers",
        1,
    )
    assert (project.column("x"), project.stale()) == ([1, 22], [["ours.py"]] * 2)
    assert [row["n_runs"] for row in project.table("mine", "summary")] == ["1", "1"]


def test_an_edit_of_our_own_transformer_counts_and_an_upgrade_does_not(project):
    ours = project.path / "lengen_hpc"
    shutil.copytree(REPOSITORY / "lengen_hpc", ours, ignore=shutil.ignore_patterns("__pycache__"))
    project.write("train.py", "import lengen_hpc.problems.parts; print('x 1')")
    project.environment["PYTHONPATH"] = str(project.path)
    project.run_cold("submit", project.spec("mine", None, command="python train.py"))

    def stale_after(name, text):
        (ours / name).write_text((ours / name).read_text() + text)
        return "Stale" in project.run_cold("status", "mine").stdout

    assert not stale_after("problems/parts.py", "# A comment.\n")
    assert not stale_after("training/transformer.py", "UNUSED_HERE = 1\n")
    assert stale_after("problems/parts.py", "EDITED = 1\n")
    assert "+ EDITED = 1" in project.run_cold("resume", "mine", status=2).stderr
    version = (ours / "__init__.py").read_text().replace('__version__ = "', '__version__ = "1')
    (ours / "__init__.py").write_text(version)
    assert not stale_after("problems/parts.py", "")


def test_a_program_on_the_path_counts_and_so_does_one_in_a_build_folder(project, scratch):
    project.environment["PATH"] += f":{scratch}"
    project.write("target/CACHEDIR.TAG", "")
    programs = [scratch / "tool", project.path / "target/tool"]
    for path in programs:
        path.write_text("#!/bin/bash\necho 1")
        path.chmod(0o755)
    grid = {"tool": ["tool", "target/tool"]}
    project.run("submit", project.spec("mine", None, command="{tool}", grid=grid))
    for path in programs:
        path.write_text("#!/bin/bash\necho 2")
    assert project.stale() == [[str(programs[0]), "target/tool"], ["target/tool"]]
