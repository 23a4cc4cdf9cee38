"""The sweeps of every release open, resume and load. `released_sweeps.py` has recorded them."""

import json
import os
import shlex
import shutil
import sys
import warnings
from datetime import datetime
from pathlib import Path

import pytest
import torch
from pinning import (
    TOLERANCE,
    anything_may_grow,
    differences,
    near_scores,
    output_of,
    read_json,
    read_tables,
    same_cell,
    working_in,
)
from released_sweeps import CANCELLED, RELEASED, SWEEPS, TOKENS

import lengen_hpc
from lengen_hpc import api
from lengen_hpc.errors import InputError, LengenWarning
from messages import mentions

EXPECTED = {release: read_json(RELEASED / f"{release}.json") for release in SWEEPS}
EVERY_SWEEP = [(release, name) for release, names in SWEEPS.items() for name in names]
# These have tests of their own, further down.
SHORTER, UNCHAINED, RESPELLED = (
    ("third", "shorter"),
    ("third", "unchained"),
    ("second", "spellings"),
)
USERS_MODULES = [path.stem for path in (RELEASED / "project").glob("*.py")]


def every_sweep_except(*excluded):
    return [sweep for sweep in EVERY_SWEEP if sweep not in excluded]


def sweeps_with(key):
    return [(release, name) for release, name in EVERY_SWEEP if key in EXPECTED[release][name]]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, release, name):
    shutil.copytree(RELEASED / release / name, tmp_path / "project")
    with working_in(tmp_path / "project", with_inputs=False), warnings.catch_warnings():
        # A record that cannot be read may be passed over with no more than a warning.
        warnings.simplefilter("error", LengenWarning)
        warnings.filterwarnings("ignore", ".* lacks 1 run")
        os.environ["MARKS"] = "1"
        yield
    for module in USERS_MODULES:
        sys.modules.pop(module, None)


def decoded(name):
    statuses = api.status(name).statuses
    return json.loads(output_of("decode", name, f"0-{len(statuses) - 1}", "--json"))["tasks"]


def changes(old_tasks, new_tasks):
    """List what has changed. A dataclass that was one parameter now has one for each field."""
    old_tasks = [task | {"params": dotted(task["params"])} for task in old_tasks]
    return list(differences(old_tasks, new_tasks, near_scores(7), anything_may_grow))


def dotted(params):
    fields = params.get("optimizer")
    if not isinstance(fields, dict):
        return params
    others = {name: value for name, value in params.items() if name != "optimizer"}
    return others | {f"optimizer.{name}": value for name, value in fields.items()}


def notes(name):
    api.aggregate(name)
    return Path("analysis", name, "notes.txt").read_text()


def stale(name):
    return [task["stale"] for task in json.loads(output_of("status", name, "--json"))["tasks"]]


def check_logits(name, expected):
    for task, logits in expected.items():
        model = lengen_hpc.load(name, task)
        assert model(torch.tensor(TOKENS))[0, -1].tolist() == pytest.approx(logits, abs=TOLERANCE)


def results(name):
    return {path: path.read_bytes() for path in Path("checkpoints", name).rglob("result.json")}


@pytest.mark.parametrize(("release", "name"), EVERY_SWEEP)
def test_tasks_keep_their_states_parameters_and_metrics_and_none_is_stale(release, name):
    assert changes(EXPECTED[release][name]["tasks"], decoded(name)) == []
    assert not any(stale(name))


@pytest.mark.parametrize(("release", "name"), every_sweep_except(SHORTER))
def test_aggregate_gives_the_tables_that_the_release_gave(release, name):
    api.aggregate(name)
    expected, made = EXPECTED[release][name]["tables"], read_tables(Path("analysis", name))
    if name == "nested":  # Its dataclass now has a column for each field.
        assert (made["runs"]["optimizer.lr"], made["runs"]["optimizer.momentum"]) == (
            ["0.5"],
            ["0.25"],
        )
        made["runs"]["optimizer"] = expected["runs"]["optimizer"]
    assert list(differences(expected, made, same_cell, anything_may_grow)) == []
    assert list(lengen_hpc.load(name)["task"]) == expected["runs"]["task"]


@pytest.mark.parametrize(("release", "name"), sweeps_with("logits"))
def test_models_load_and_give_the_logits_that_they_gave(release, name):
    check_logits(name, EXPECTED[release][name]["logits"])


@pytest.mark.parametrize(("release", "name"), every_sweep_except(SHORTER, UNCHAINED, RESPELLED))
def test_the_spec_still_gives_the_stored_tasks_and_no_finished_one_trains_again(release, name):
    statuses = api.submit(f"{name}.yaml", dry_run=True).survey.statuses
    stored = EXPECTED[release][name]["tasks"]
    assert [status.task.id for status in statuses] == [task["id"] for task in stored]
    for status, task in zip(statuses, stored, strict=True):
        assert task["state"] != "done" or status.action is None


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), sweeps_with("resumed"))
def test_resume_ends_as_it_did_with_the_release_and_leaves_finished_tasks_alone(release, name):
    expected, before = EXPECTED[release][name]["resumed"], results(name)
    api.resume(name, workers=1)
    tasks = decoded(name)
    assert changes(expected["tasks"], tasks) == []
    assert before.items() < results(name).items()
    assert not any(stale(name))
    check_logits(name, expected.get("logits", {}))
    if name in CANCELLED:
        stopped, resumed = tasks[CANCELLED[name]]["attempts"]
        assert resumed["first_step"] == stopped["saved_step"] > 0


@pytest.mark.parametrize(("release", "name"), [RESPELLED])
def test_a_program_that_would_now_get_other_literals_is_stale_at_the_next_submit(release, name):
    with pytest.raises(InputError) as refusal:
        api.submit(f"{name}.yaml", dry_run=True)
    assert mentions(str(refusal.value), "got 7, and would now get 007", "got none", "got false")
    statuses = api.submit(f"{name}.yaml", keep=True, dry_run=True).survey.statuses
    assert [status.action for status in statuses] == [None, "train"]


@pytest.mark.parametrize(("release", "name"), [("third", "kept")])
def test_an_edit_that_was_kept_stays_kept_and_another_makes_both_tasks_stale(release, name):
    assert list(lengen_hpc.load(name)["x"]) == [2, 12]
    Path("edited.py").write_text("def run(seed: int):\n    return {'x': 0}\n")
    assert stale(name) == [["edited.py"]] * 2


@pytest.mark.parametrize(("release", "name"), [("third", "subclass")])
def test_a_subclass_s_dropout_overrides_ours_and_its_init_from_keeps_its_meaning(release, name):
    assert lengen_hpc.load(name, 0).architecture.options.dropout == 0.25
    assert [task["params"]["init_from"] for task in decoded(name)] == ["gpt2"]


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), [SHORTER])
def test_a_stage_that_was_scored_without_its_parents_lengths_is_scored_again(release, name):
    def weights():
        return {path: path.read_bytes() for path in Path("checkpoints").rglob("Final_*.pt")}

    before = weights()
    assert f"To score those again: lengen submit {name}" in notes(name)
    assert read_tables(Path("analysis", name))["runs"]["task"] == ["task_0000"]
    api.submit(name, workers=1)
    assert read_tables(Path("analysis", name))["runs"]["task"] == ["task_0000", "task_0001"]
    # The tests go up to 6, which is three times the stage's length but not its parent's.
    assert "em_3x" in EXPECTED[release][name]["tasks"][1]["metrics"]
    assert "em_3x" not in decoded(name)[1]["metrics"]
    assert weights() == before


@pytest.mark.parametrize(("release", "name"), [("third", "encoding")])
def test_the_scores_of_an_own_encoding_are_named_as_possibly_wrong(release, name):
    assert mentions(notes(name), "has scored encoding:Decay wrongly", "position=encoding:Decay")


@pytest.mark.parametrize(("release", "name"), [UNCHAINED])
def test_stages_that_got_nothing_from_their_parents_are_named_and_refused(release, name):
    assert mentions(notes(name), "ran stages without {previous}", "stage>0")
    with pytest.raises(InputError, match="would get nothing from the stage before"):
        api.submit(f"{name}.yaml", dry_run=True)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), [("third", "overwritten")])
def test_a_parent_that_a_stage_has_overwritten_is_named_with_a_command_that_works(release, name):
    assert "earlier release" not in notes(name)

    # Git does not keep the time at which the stage wrote the file.
    folder = Path("checkpoints", name)
    attempt = read_json(folder / "task_0001/attempts/0001.json")
    started, ended = (datetime.fromisoformat(attempt[key]) for key in ("started", "updated"))
    halfway = (started.timestamp() + ended.timestamp()) / 2
    os.utime(folder / "task_0000/output/total", (halfway, halfway))
    (line,) = [line for line in notes(name).splitlines() if "earlier release" in line]
    assert "overwrite its parent's files" in line

    output_of(*shlex.split(line.partition("again: lengen ")[2]))
    assert "earlier release" not in notes(name)
    assert (folder / "task_0000/output/total").read_text() == "1.0"
    assert list(lengen_hpc.load(name)["total"]) == [1, 14]
