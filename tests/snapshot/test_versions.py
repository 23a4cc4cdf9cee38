"""Another library version or variable makes no task stale, but keeps runs apart until `--keep`."""

import shutil

import pytest

from messages import mentions
from project import TINY_ALGORITHMIC

pytestmark = pytest.mark.slow


def seeds_in_each_row(project, sweep="mine"):
    return sorted(int(row["n_runs"]) for row in project.table(sweep, "summary"))


def notes(project):
    return (project.path / "analysis/mine/notes.txt").read_text()


@pytest.fixture
def install(project, tmp_path):
    packages = tmp_path / "env/site-packages"
    project.environment["PYTHONPATH"] += f":{packages}"

    def install(**versions):
        shutil.rmtree(packages, ignore_errors=True)
        for module, version in versions.items():
            (info := packages / f"py_{module}-{version}.0.dist-info").mkdir(parents=True)
            (info / "RECORD").write_text(f"{module}.py,,\n")
            needs = "import inner\n" if module == "scorer" else ""
            (packages / f"{module}.py").write_text(f"{needs}X = {version}")

    return install


def test_a_library_that_the_code_imports_makes_a_version(project, install):
    code = """
        import importlib, numpy
        def run(seed: int): return {"x": importlib.import_module("scorer").X}
        """
    spec = project.study(code, grid={"seed": [1]})
    for seeds, versions in {"1": (4, 1), "1,2": (4, 2), "1,2,3": (55, 2)}.items():
        install(scorer=versions[0], inner=versions[1])
        project.run("submit", spec, "--set", f"seed={seeds}")
    assert (seeds_in_each_row(project), project.stale()) == ([1, 2], [[]] * 3)
    assert "scorer (4.0, 55.0)" in notes(project)
    assert "scorer (4.0, 55.0)" in project.run("table", "mine", "--rows", "code").stdout
    assert mentions(project.run("decode", "mine", "2").stdout, "numpy", "scorer 55.0")
    project.run("resume", "mine", "--keep")
    assert seeds_in_each_row(project) == [3]


def test_an_optional_library_counts_by_its_absence_too(project, install):
    code = """
        try:
            from fast import X
        except ImportError:
            X = 0
        def run(seed: int): return {"x": X}
        """
    project.run("submit", spec := project.study(code, grid={"seed": [1]}))
    install(fast=1)
    project.run("submit", spec, "--set", "seed=1,2")
    assert "fast (1.0, not installed)" in notes(project)


def test_only_a_variable_that_the_code_names_makes_a_version(project):
    code = """
        import os, shutil
        dict(os.environ), os.environ.copy(), list(os.environ.items()), shutil.get_terminal_size()
        os.getenv("MASTER_PORT"), os.getenv("HF_TOKEN"), os.getenv("SLURM_ACCOUNT")
        print("x", len(os.environ.get("SUBSET", "")))
        """
    project.write("train.py", code)
    project.write("run.sh", "# $COMMENTED\npython train.py ${EPOCHS:-1}")
    project.write("other.sh", "echo $UNUSED")
    spec = project.spec("mine", None, command="bash run.sh {seed}", grid={"seed": [1]})
    project.run("submit", spec)
    idle = ("UNUSED", "COMMENTED", "COLUMNS", "SLURM_ACCOUNT", "HF_TOKEN")
    project.environment |= dict.fromkeys(idle, "hush0123456789")
    project.run("submit", spec, "--set", "seed=1,2")
    assert "versions" not in notes(project)
    project.environment |= {"SUBSET": "private-value", "EPOCHS": "2"}
    project.run("submit", spec, "--set", "seed=1,2,3")
    assert "differ in $EPOCHS; $SUBSET." in notes(project)
    stored = (path.read_bytes() for path in project.path.glob("checkpoints/**/*") if path.is_file())
    assert not any(b"private-value" in content for content in stored)


def test_a_stage_has_the_versions_of_its_parent(project):
    code = """
        import os
        def run(workspace, seed: int, later: int = 0):
            return {"x": 0 if later else len(os.environ["SUBSET"])}
        """
    spec = project.study(code, grid={"seed": [1, 2]}, stages=[{"later": 1}])
    for seed in (1, 2):
        project.environment["SUBSET"] = "a" * seed
        project.run("submit", spec, "--where", f"seed={seed}")
    assert seeds_in_each_row(project) == [1] * 4


@pytest.mark.parametrize(
    "policy",
    [
        {
            "tune": {"over": "lr", "budget": "steps", "by": "max:x"},
            "grid": {"lr": [1, 2, 3], "steps": [1, 3]},
        },
        {
            "search": {"axis": "lr", "metric": "x", "threshold": 0.9},
            "grid": {"lr": list(range(1, 10)), "seed": [1, 2]},
        },
    ],
)
def test_a_tuning_or_a_search_stops_when_it_is_split(project, policy):
    code = """
        import os
        def run(lr: int, steps: int = 1, seed: int = 1):
            assert os.environ["SUBSET"] == "b" or not os.listdir(os.environ["MARKS"])
            open(os.environ["MARKS"] + "/ran", "w")
            return {"x": float(lr > 2)}
        """
    project.environment["SUBSET"] = "a"
    project.run("submit", project.study(code, **policy), "--workers", 1, status=1)
    project.environment["SUBSET"] = "b"
    said = project.run("resume", "mine", "--workers", 1, status=1).stderr
    assert mentions(said, "differ in $SUBSET", "lengen resume mine --keep", "redo mine --all")
    done = project.states("mine").count("done")
    assert "has ended for 1 of 1" in project.run("resume", "mine", "--keep").stderr
    assert project.states("mine").count("done") > done


def test_a_pulled_copy_and_a_moved_project_say_what_was_last_found(project, tmp_path):
    project.write("helper.py", "X = 1")
    root = ("--root", tmp_path / "results")
    project.run("submit", project.study("import helper\ndef run(): return {'x': helper.X}"), *root)
    project.write("helper.py", "X = 2")
    project.run("status", "mine", *root)
    project.run("pull", tmp_path / "results", "--root", pulled := tmp_path / "pulled")
    assert "helper.py: 1 (task 0)" in (pulled / "analysis/mine/notes.txt").read_text()

    project.path = project.path.rename(project.path.with_name("moved"))
    assert mentions(project.run("status", "mine", *root).stdout, "helper.py", "is no longer at")
    assert "is no longer at" in project.run("table", "mine", "--rows", "sweep", *root).stdout


def test_only_a_module_of_components_may_gain_docstrings_and_definitions(project):
    project.preload_torch()
    code = """
        import helper
        from lengen_hpc.problems import problem
        @problem(vocab_size=4)
        def same(length, rng):
            digits = rng.integers(4, size=length)
            return digits, digits
        """
    project.write("lab.py", code)
    project.write("helper.py", "")
    params = TINY_ALGORITHMIC | {"problem": "lab:same", "max_iters": 2}
    project.run("submit", project.spec("mine", "algorithmic", params=params))
    for name in ("lab.py", "helper.py"):
        project.write(name, f"'Why.'\n{(project.path / name).read_text()}\ndef new(): pass")
    assert project.stale() == [["helper.py"]]
