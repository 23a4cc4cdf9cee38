"""What a snapshot holds of a user's project."""

import os
import site
import subprocess
import sys
from pathlib import Path

import pytest
from lengen_hpc.store.snapshot import take_snapshot

from lengen_hpc.errors import InputError, LengenWarning
from lengen_hpc.store import project_files
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.sweep.resources import Resources
from lengen_hpc.sweep.spec import Spec

NO_CODE = {
    "sweeps/first.yaml": "study: lab:run\ngrid: {seed: [1]}",
    "slurm/generic.yaml": "partition: gpu",
    "checkpoints/old/code/c1/project/lab.py": "",
    "analysis/old/runs.csv": "",
    "env/pyvenv.cfg": "",
    "env/lib/numpy.py": "",
    "miniconda/conda-meta/history": "",
    "__pycache__/lab.pyc": "",
    "slurm-8812.out": "",
}


@pytest.fixture
def snapshot_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def snapshot_of(files, study="lab:run", git=False, **params):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else "")
            if isinstance(content, int):
                os.truncate(path, content)
        if git:
            subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
        sys.path_importer_cache.clear()
        blocks = {"grid": {}, "exclude": [], "include": [], "resources": Resources()}
        return take_snapshot(Spec(study=study, params=params, **blocks), SweepFolder(tmp_path, "s"))

    return snapshot_of


def copied(snapshot):
    return {name.partition("/")[2] for name in snapshot.files if name.startswith("project/")}


@pytest.mark.parametrize("git", [False, True])
def test_specs_results_and_environments_are_no_part_of_the_code(snapshot_of, git):
    own = {"lab.py": "", "src/lib/analysis/plots.py": "", "config.yaml": "study: a\nwidth: 3"}
    before = snapshot_of(own, git=git)
    assert copied(before) == set(own)
    assert snapshot_of(NO_CODE).version == before.version
    assert snapshot_of({"config.yaml": "width: 4"}).version != before.version


def test_what_git_ignores_is_left_out_and_linked_if_the_code_names_it(snapshot_of):
    files = {"lab.py": "open(HERE / 'data' / name)", ".gitignore": "data/\n*.key", "new/a.py": ""}
    snapshot = snapshot_of(files | {"data/a.txt": "", "secret.key": "", "new/b.key": ""}, git=True)
    assert (copied(snapshot), list(snapshot.links)) == (set(files), ["project/data"])


def test_the_whole_repository_is_copied_from_a_folder_within_it(snapshot_of, tmp_path, monkeypatch):
    (tmp_path / "experiments").mkdir()
    monkeypatch.chdir(tmp_path / "experiments")
    monkeypatch.syspath_prepend(tmp_path / "experiments")
    files = {"experiments/lab.py": "", "configs/small.json": ""}
    assert copied(snapshot_of(files, git=True)) == set(files)


def test_a_project_that_git_ignores_is_copied_as_if_there_were_no_git(snapshot_of):
    files = {"lab.py": "", "helper.py": ""}
    assert copied(snapshot_of(files | {".gitignore": "*"}, git=True)) == set(files)


def test_a_built_in_study_copies_a_project_only_for_a_parameter_that_names_it(
    snapshot_of, monkeypatch
):
    monkeypatch.setattr(site, "getsitepackages", lambda: [Path(pytest.__file__).parents[1]])
    files = {"lab.py": "", "helper.py": ""}
    assert not copied(snapshot_of(files, "sorting", a="pytest:main", b="json:load", c="no:such"))
    assert copied(snapshot_of(files, "sorting", model="lab:build")) == set(files)


def test_what_is_too_large_is_left_out_and_reported(snapshot_of, monkeypatch):
    monkeypatch.setattr(project_files, "MAX_DATA_FILES", 3)
    files = {"lab.py": "", "weights.bin": 10_000_001, "images/0/a": "", "images/0/b": ""}
    files |= {"images/1/a": "", "images/1/b": "", "fork/main.py": ""}
    files |= {f"fork/{number}.bin": 10_000_000 for number in range(11)}
    with pytest.warns(LengenWarning, match=r"images; weights.bin; fork\nA snapshot holds 100.0 MB"):
        assert copied(snapshot_of(files)) == {"lab.py"}


def test_a_study_that_is_itself_too_large_is_refused(snapshot_of):
    files = {"lab/__init__.py": ""} | {f"lab/{n}.bin": 10_000_000 - n for n in range(11)}
    with pytest.raises(
        InputError, match=r"lab is too large.*largest files are lab/0.bin, lab/1.bin"
    ):
        snapshot_of(files)
