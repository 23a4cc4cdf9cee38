"""The release ignored some fields of a subclass. Its sweeps are still read as they ran."""

import shutil
import sys

import pytest
import torch
from overriding_sweeps import OVERRIDING, SPECS
from pinning import TOLERANCE, read_json

import lengen_hpc
from lengen_hpc import api

EXPECTED = read_json(OVERRIDING / "expected.json")


@pytest.fixture(autouse=True)
def stored(project, monkeypatch):
    shutil.copytree(OVERRIDING, project.path, dirs_exist_ok=True)
    monkeypatch.chdir(project.path)
    monkeypatch.syspath_prepend(project.path)
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("name", SPECS)
def test_tasks_keep_their_identities_and_file_names(project, name):
    statuses = api.status(name).statuses
    assert [each.task.params.identity() for each in statuses] == EXPECTED[name]
    (final,) = project.path.glob(f"checkpoints/{name}/**/task_0000/Final_*.pt")
    assert 0 in [each.task.number for each in api.decode(name, [final.name]).statuses]


@pytest.mark.slow
def test_only_a_task_whose_field_would_now_take_effect_is_stale(project):
    assert project.stale("fitting") == [["the effect of dropout", "the effect of regime"], []]
    assert "dropout" in project.run("submit", "fitting.yaml", status=2).stderr
    project.run("aggregate", "fitting")
    before = project.column("loss", "fitting")

    project.run("submit", "fitting.yaml", "--redo")
    assert project.stale("fitting") == [[], []]
    after = project.column("loss", "fitting")
    assert [old == new for old, new in zip(before, after, strict=True)] == [False, True]
    assert lengen_hpc.load("fitting", 0).architecture.options.dropout == 0.1


@pytest.mark.slow
def test_such_a_task_can_be_kept(project):
    project.run("submit", "fitting.yaml", "--keep")
    assert project.stale("fitting") == [[], []]
    assert len(list(project.path.glob("checkpoints/fitting/task_*/attempts/*.json"))) == 2
    assert lengen_hpc.load("fitting", 0).architecture.options.dropout == 0


@pytest.mark.slow
def test_a_sweep_with_a_clash_resumes_and_loads_as_it_ran_and_takes_no_new_task(project):
    assert "ClashingParams.model" in project.run("submit", "clashing.yaml", status=2).stderr
    project.run("resume", "clashing")
    runs = lengen_hpc.load("clashing")
    assert runs["loss"][1] == pytest.approx(EXPECTED["loss"], abs=TOLERANCE)
    assert runs[["n_layers", "model"]].to_numpy().tolist() == [[1, "big"], [2, "big"]]
    assert len(api.status("clashing", where=["model=big"]).statuses) == 2
    (last,) = project.path.glob("checkpoints/clashing/**/task_0001/attempts/0002.json")
    assert read_json(last)["first_step"] > 0

    model, tokens = lengen_hpc.load("clashing", 0), torch.tensor([[1, 0, 5]])
    assert torch.equal(model(tokens), 3 * model.forward(tokens))
