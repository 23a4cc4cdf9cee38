"""What the first release stored opens whole. `stored_sweeps.py` says how it was recorded."""

import json
import os
import shutil
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
from pinning import (
    TOLERANCE,
    Workspace,
    anything_may_grow,
    differences,
    near,
    near_scores,
    output_of,
    read_json,
    read_tables,
    same_cell,
)
from stored_sweeps import (
    INTERRUPTED,
    RESCORING,
    SPECS,
    STORED,
    ending,
    folder_of,
    in_a_copy,
    json_shapes,
    logits,
    overrides,
)

import lengen_hpc
from lengen_hpc import api
from lengen_hpc.errors import LengenWarning

EXPECTED = read_json(STORED / "expected.json")
FINISHED = [name for name in SPECS if name not in INTERRUPTED]


@pytest.fixture(autouse=True)
def root():
    with in_a_copy() as root, warnings.catch_warnings():
        # A record that cannot be read may be passed over with no more than a warning.
        warnings.simplefilter("error", LengenWarning)
        warnings.filterwarnings("ignore", ".* lacks 1 run|.* lengths that were trained on")
        yield root


def changes(old, new, agree=None):
    return list(differences(old, new, agree or near(TOLERANCE), anything_may_grow))


def task_files(name):
    paths = Path("checkpoints", name).rglob("task_*/**/*")
    return {path: path.read_bytes() for path in paths if path.is_file()}


def logged_steps(folder):
    return [json.loads(row)["step"] for row in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("name", SPECS)
def test_tasks_keep_their_states_identities_and_results(name):
    statuses = api.status(name).statuses
    assert [each.state for each in statuses] == EXPECTED[name]["states"]
    identities = [each.task.params.identity() for each in statuses]
    assert changes(EXPECTED[name]["identities"], identities, near(0)) == []
    for each in statuses:
        path = folder_of(name, each.task.number) / "result.json"
        stored = read_json(path)["metrics"] if path.exists() else None
        assert (each.result and each.result.metrics) == stored


@pytest.mark.parametrize("name", SPECS)
def test_decode_finds_a_task_by_its_folder_and_shows_its_attempts(name):
    folder = folder_of(name, 3)
    (task,) = json.loads(output_of("decode", folder, "--json"))["tasks"]
    (attempt,) = task["attempts"]
    stored = read_json(folder / "attempts/0001.json")
    assert (task["id"], task["dir"]) == ("task_0003", str(folder))
    for key in ("job", "host", "code", "packages", "ending"):
        assert attempt[key] == stored[key]


@pytest.mark.parametrize("name", [*RESCORING, "rope"])
def test_decode_finds_a_task_by_the_name_of_its_checkpoint(name):
    (path,) = folder_of(name, 1).glob("Final_*.pt")
    assert 1 in [each.task.number for each in api.decode(name, [path.name]).statuses]


@pytest.mark.parametrize("name", SPECS)
def test_commands_print_every_json_key_that_they_did(name):
    for command, keys in json_shapes(name).items():
        assert [key for key in EXPECTED[name][f"{command} --json"] if key not in keys] == []


@pytest.mark.parametrize("name", SPECS)
def test_aggregate_makes_every_table_and_column_again(name):
    shutil.rmtree("analysis")
    api.aggregate(name)
    stored, made = (read_tables(root / "analysis" / name) for root in (STORED, Path()))
    assert "runs" in stored
    assert changes(stored, made, same_cell) == []


@pytest.mark.parametrize("name", SPECS)
def test_load_gives_every_finished_run(name):
    stored, runs = read_tables(STORED / "analysis" / name)["runs"], lengen_hpc.load(name)
    assert set(stored) <= set(runs.columns)
    assert list(runs["task"]) == stored["task"]
    metric = "ppl" if name == "rope" else "loss"
    assert list(runs[metric]) == pytest.approx(list(map(float, stored[metric])))


@pytest.mark.parametrize("name", RESCORING)
def test_checkpoints_load_and_give_the_logits_that_they_gave(name):
    for task, expected in EXPECTED[name]["logits"].items():
        (path,) = Path("checkpoints", name).rglob(f"{task}/Final_*.pt")
        alone = Path(shutil.copy(path, path.name))
        for model in (lengen_hpc.load(name, task), lengen_hpc.load(alone)):
            assert logits(model) == pytest.approx(expected, abs=TOLERANCE)
            assert set(model.state_dict()) == set(torch.load(path, weights_only=True)["model"])


@pytest.mark.parametrize("name", RESCORING)
def test_other_test_lengths_score_the_stored_weights_and_train_nothing(name):
    survey = api.submit(f"{name}.yaml", overrides=overrides(name), dry_run=True).survey
    assert [each.action for each in survey.statuses[:3]] == ["score"] * 3
    workspace = Workspace(folder_of(name, 1), Path("checkpoints", name, "inputs"))
    outcome = survey.sweep.study.score(survey.statuses[1].task.params, workspace).model_dump()
    agree = near_scores(RESCORING[name]["eval_samples"])
    assert changes(EXPECTED[name]["scored_again"], outcome, agree) == []


@pytest.mark.parametrize("name", FINISHED)
def test_submitting_a_finished_sweep_again_runs_nothing(name):
    before = task_files(name)
    submitted = api.submit(f"{name}.yaml")
    assert [each.state for each in submitted.survey.statuses] == EXPECTED[name]["states"]
    assert task_files(name) == before


@pytest.mark.slow
def test_an_interrupted_task_goes_on_from_its_save_and_ends_as_if_undisturbed():
    folder, before = folder_of("sorting", 3), task_files("sorting")
    submitted = api.submit("sorting.yaml", workers=1)
    assert [each.state for each in submitted.survey.statuses] == ["done"] * 4
    first, second = map(read_json, sorted(folder.glob("attempts/*.json")))
    assert second["first_step"] == first["saved_step"] > 0
    assert changes(EXPECTED["sorting"]["undisturbed"], ending("sorting")) == []
    assert logged_steps(folder) == logged_steps(folder_of("sorting", 2))
    after = task_files("sorting")
    changed = {path for path in before | after if before.get(path) != after.get(path)}
    assert all(path.is_relative_to(folder) for path in changed)


def test_an_interrupted_function_goes_on_from_its_save_and_ends_as_if_undisturbed():
    survey, folder = api.resume("function", dry_run=True).survey, folder_of("function", 3)
    assert [each.action for each in survey.statuses] == [None, None, None, "train"]
    workspace = Workspace(folder, None, saved=max(folder.glob("resume_*.pt")).read_bytes())
    outcome = survey.sweep.study.run(survey.statuses[3].task.params, workspace)
    assert changes(EXPECTED["function"]["undisturbed"], outcome.model_dump()) == []
    steps = logged_steps(folder) + [row["step"] for row in workspace.rows]
    assert steps == logged_steps(folder_of("function", 2))


@pytest.mark.parametrize("name", ["failed", "cancelled"])
def test_a_sweep_that_slurm_has_forgotten_keeps_its_states_causes_and_jobs(name, cluster):
    with mock.patch.dict(os.environ, PATH=f"{cluster.bin}{os.pathsep}{os.environ['PATH']}"):
        tasks = json.loads(output_of("status", name, "--json"))["tasks"]
        (found,) = api.decode(name, [tasks[0]["job"]]).statuses
    assert changes(EXPECTED["on_slurm"][name], tasks) == []
    assert found.task.number == 0


def test_the_log_of_a_failed_task_is_shown():
    stored = (folder_of("failed", 1) / "log.txt").read_text()
    assert stored in "".join(api.logs("failed", 1))
