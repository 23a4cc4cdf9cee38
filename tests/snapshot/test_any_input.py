"""However a program gets an input, runs from before and after a change of it are not averaged.

Each draw takes a kind of program, a way of reading, a place and a change. The oracle is the program
run by hand. LENGEN_TEST_DRAWS=500 tries more of them.
"""

import os
import random
import subprocess
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from lengen_hpc import api
from lengen_hpc.errors import InputError

pytestmark = pytest.mark.slow

DRAWS = int(os.environ.get("LENGEN_TEST_DRAWS", 6))
FIRST = int(os.environ.get("LENGEN_TEST_FIRST_DRAW", 0))
ONCE_MISSED = (78, 81, 97, 248, 163, 268, 370, 676, 910)
PYTHONS = {
    "python": "python train.py",
    "module": "python -m train",
    "isolated": "python -I train.py",
    "unrecorded": "python -S -E train.py",
    "child": "python driver.py",
    "shell": "bash run.sh",
    "shell with its own PYTHONPATH": "bash own_path.sh",
    "function": None,
}
PYTHON_READS = {
    "open": "open(path).read(99)",
    "pathlib": "pathlib.Path(path).read_bytes()[:99]",
    "resolved": "open(os.path.realpath(path)).read(99)",
    "descriptor": "os.read(os.open(path, os.O_RDONLY), 99)",
    "exists": "os.path.exists(path)",
    "is_file": "pathlib.Path(path).is_file()",
    "size": "os.path.getsize(path)",
    "glob": "[open(file).read(99) for file in sorted(glob.glob(os.path.dirname(path) + '/*'))[:9]]",
    "walk": "sorted(next(os.walk(os.path.dirname(path)), [0, 0, []])[2])[:9]",
    "module": "runpy.run_path(path)['VALUE']",
    "C": "read_in_c(path)",
    "head": "subprocess.run(['head', '-c99', path], capture_output=True).stdout",
}
SHELL_READS = {
    "head": 'head -c99 "$path"',
    "exists": '[ -e "$path" ] && echo yes',
    "glob": 'head -qc99 "${path%/*}"/a*',
}
PROGRAM = """
import ctypes, glob, json, os, pathlib, runpy, subprocess, sys, zlib

def read_in_c(path):
    libc, content = ctypes.CDLL(None), ctypes.create_string_buffer(99)
    libc.read(libc.open(os.fsencode(path), 0), content, 98)
    return content.value

def value(argument):
    path = {path}
    try:
        return zlib.crc32(repr({read}).encode())
    except OSError:
        return 0

def run(workspace, seed: int, argument: str, later: int = 0):
    x = int((workspace.previous / "x").read_text()) if later else value(argument)
    (workspace.folder / "x").write_text(str(x))
    return {{"x": x}}

if __name__ == "__main__":
    argument, seed, out, later, previous = [*sys.argv[1:], ""][:5]
    x = int(open(previous + "/x").read()) if int(later) else value(argument)
    open(out + "/x", "w").write(str(x))
    print("x", x)
"""
SHELL_PROGRAM = """
path={path}
if [ "$4" = 1 ]; then x=$(<"$5/x"); else x=$({{ {read}; }} | cksum); fi
echo "$x" > "$3/x"
echo "x ${{x%% *}}"
"""
PLACES = (
    *("tracked", "ignored", "small data", "large data", "beside", "outside", "outside data"),
    *("project by its absolute path", "symlink to outside", "symlink within"),
)
ROUTES = ("literal", "argument", "variable", "config", "joined")
CHANGES = ("edit", "same size", "older", "ahead", "delete", "create", "neighbour")
NAMES = ("a.txt", "a.png", "a.md", "a.log", "a", "a.yaml", "a.py")


def drawn(seed):
    rng = random.Random(seed)
    program = rng.choice([*PYTHONS, "only shell"])
    return SimpleNamespace(
        program=program,
        read=rng.choice(list(SHELL_READS if program == "only shell" else PYTHON_READS)),
        place=rng.choice(PLACES),
        route=rng.choice(ROUTES),
        change=rng.choice(CHANGES),
        name=rng.choice(NAMES),
        has_stage=rng.random() < 0.25,
    )


def lay_out(project, draw):
    """Create the input's folder. Return it, the program's path to it, and the spec's `data`."""
    inside, far = project.path / "inputs", project.path.parents[1] / "scratch/inputs"
    folder, called, data = {
        "beside": (project.path.parent / "inputs", "../inputs", []),
        "outside": (far, far, []),
        "outside data": (far, far, [str(far)]),
        "project by its absolute path": (inside, inside, []),
        "symlink to outside": (far, "inputs", []),
        "symlink within": (project.path / "v1", "inputs", []),
    }.get(draw.place, (inside, "inputs", ["inputs"] if "data" in draw.place else []))
    folder.mkdir(parents=True)
    (folder / "other").write_text("other")
    if "symlink" in draw.place:
        inside.symlink_to(folder)
    if draw.place == "large data":
        os.truncate(folder / "other", 10_000_001)
    project.git("init", "--quiet")
    project.write(".gitignore", "inputs" if draw.place == "ignored" else "")
    return folder, str(called), data


def write_program(project, draw, called):
    """Write the drawn program. Return its command (None for a function) and its argument."""
    path = f"{called}/{draw.name}"
    project.environment["INPUT"] = path
    project.write("config.json", f'{{"path": "{path}"}}')
    project.write("config.sh", f"path={path}")
    routes = {
        "literal": (repr(path), path),
        "argument": ("argument", '"$1"'),
        "variable": ("os.environ['INPUT']", '"$INPUT"'),
        "config": ("json.load(open('config.json'))['path']", "; . ./config.sh"),
        "joined": (
            f"os.path.join({called!r}, {draw.name!r})",
            f'{called}; path="$path/{draw.name}"',
        ),
    }
    in_python, in_shell = routes[draw.route]
    argument = path if draw.route == "argument" else "none"
    if draw.program == "only shell":
        project.write("only.sh", SHELL_PROGRAM.format(path=in_shell, read=SHELL_READS[draw.read]))
        return "bash only.sh", argument
    project.write("train.py", PROGRAM.format(path=in_python, read=PYTHON_READS[draw.read]))
    child = "subprocess.run([sys.executable, 'train.py', *sys.argv[1:]], check=True)"
    project.write("driver.py", f"import subprocess, sys\n{child}")
    project.write("run.sh", 'python train.py "$@"')
    project.write("own_path.sh", 'PYTHONPATH=. python train.py "$@"')
    return PYTHONS[draw.program], argument


def change(file, kind):
    before = file.stat() if file.exists() else None
    if kind == "delete":
        file.unlink()
    elif kind == "neighbour":
        file.with_name("a2").write_text("VALUE = 5")
    else:
        file.write_text("VALUE = 2" if kind == "same size" else "VALUE = 22")
    if kind == "older":
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def by_hand(project, command, argument, scratch):
    path = f"{Path(sys.executable).parent}:{project.environment['PATH']}"
    environment = project.environment | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    words = [*(command or "python train.py").split(), argument, "1", scratch, "0"]
    output = subprocess.run(words, cwd=project.path, env=environment, capture_output=True).stdout
    assert output.startswith(b"x ")
    return zlib.crc32(output)


def is_averaged(project, draw):
    where = [f"stage={int(draw.has_stage)}"] if draw.has_stage else []
    try:
        table = api.table("mine", rows="sweep", value="x", where=where, root=project.path)
    except InputError as error:
        if "differ in code" in str(error):
            return False
        raise
    return table["n"].max() == 2


@pytest.mark.filterwarnings("ignore::lengen_hpc.errors.LengenWarning")
@pytest.mark.parametrize("seed", sorted({*range(FIRST, FIRST + DRAWS), *ONCE_MISSED}))
def test_runs_that_would_differ_by_hand_are_never_averaged(project, tmp_path, seed):
    project.add_programs("head", "cksum")
    folder, called, data = lay_out(project, draw := drawn(seed))
    file = folder / draw.name
    if draw.change != "create":
        file.write_text("VALUE = 1")
    if draw.change == "ahead":
        os.utime(file, (2**32, 2**32))
    command, argument = write_program(project, draw, called)
    sections = {
        "params": {"argument": argument, "later": 0},
        "grid": {"seed": [1, 2]},
        "data": data,
    }
    sections |= {"stages": [{"later": 1}]} if draw.has_stage else {}
    if command:
        words = "{argument} {seed} {dir} {later}" + (" {previous}" if draw.has_stage else "")
        spec = project.spec(
            "mine", None, command=f"{command} {words}", metrics={"x": "^x (.+)"}, **sections
        )
    else:
        spec = project.spec("mine", "train:run", **sections)

    project.run("submit", spec, "--workers", 1, "--where", "seed=1")
    assert not any(project.stale()), draw
    before = by_hand(project, command, argument, tmp_path)
    change(file, draw.change)
    after = by_hand(project, command, argument, tmp_path)
    # With --where, `submit` does not ask about the first seed.
    project.run("submit", spec, "--workers", 1, "--where", "seed=2")
    first, *_, second = project.column("x")
    assert (first != second) == (before != after), draw
    assert before == after or not is_averaged(project, draw), draw
