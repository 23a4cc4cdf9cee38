"""A sweep's copies of texts and weights are as private as their originals."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from lengen_hpc.api.imports import import_tree
from lengen_hpc.cluster.submit import prepare_inputs
from lengen_hpc.snapshot import permissions
from lengen_hpc.snapshot.permissions import Access, Copied, write_copy
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.sweep import revise_sweep
from lengen_hpc.studies.algorithmic.params import AlgorithmicParams
from lengen_hpc.studies.sorting.originals import copy_imported_checkpoint
from lengen_hpc.training.building import build_model
from originals import original, save
from project import VERSE


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(folder):
    return [path.stat().st_mode & 0o777 for path in folder.iterdir()]


@pytest.mark.parametrize(
    "spec",
    [
        "study: charlm\nparams: {corpus: texts/a.txt}",
        "study: charlm\nparams: {corpus: texts}",
        "study: algorithmic\nparams: {problem: sort, position: none, n_embd: 8, init_from: a.pt}",
    ],
    ids=["a text", "a folder of texts", "init_from"],
)
def test_submit_keeps_a_private_input_private(tmp_path, load, spec):
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/a.txt").write_text(VERSE * 50)
    params = AlgorithmicParams(problem="sort", position="none", n_embd=8)
    torch.save(build_model(params, 154).state_dict(), tmp_path / "a.pt")
    for name in ("texts/a.txt", "a.pt"):
        (tmp_path / name).chmod(0o600)
    sweep = revise_sweep(SweepFolder(tmp_path / "root", "private"), None, load(spec))
    prepare_inputs(SimpleNamespace(sweep=sweep, tasks=sweep.tasks))
    assert modes(sweep.folder.inputs) == [0o600]


def test_imported_weights_stay_private_in_their_task_too(tmp_path):
    save(original(), tmp_path / "old").chmod(0o600)
    folder = SweepFolder(tmp_path / "root", "imported")
    (params,) = import_tree(tmp_path / "old", folder, []).loaded.tasks
    copy_imported_checkpoint(
        params, SimpleNamespace(inputs=folder.inputs, folder=tmp_path / "task")
    )
    assert modes(folder.inputs) == modes(tmp_path / "task") == [0o600]


@pytest.mark.parametrize(
    ("given", "expected"), [([0o644], 0o644), ([0o644, 0o640], 0o640), ([0o600, 0o644], 0o600)]
)
def test_a_copy_of_several_files_is_open_to_those_who_could_read_all(
    tmp_path, monkeypatch, given, expected
):
    # The folders above a test's own are closed to others.
    group = tmp_path.stat().st_gid
    monkeypatch.setattr(permissions, "effective_access", lambda path: Access(int(path.name), group))
    write_copy(tmp_path / "inputs/copy", Copied.of(b"text", *(Path(str(mode)) for mode in given)))
    assert modes(tmp_path / "inputs") == [expected]
