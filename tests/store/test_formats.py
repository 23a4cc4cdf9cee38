"""Format 2, and what is written into a sweep that was begun in format 1."""

import json

import pytest

from lengen_hpc.errors import DamagedFileError, LengenError
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.journal import Request, RetryState, read_journal
from lengen_hpc.store.manifest import Manifest
from lengen_hpc.store.task_files import Result

RETRY_STATE = {"strikes": 2, "mem": None, "gpu_savings": 1, "needs_own_gpu": False}
SUBMISSION = {"format": 1, "kind": "submission", "number": 1, "job_name": "a", "user": "me"}
SUBMISSION |= {"code": "c", "sender": None, "terms": {"1": RETRY_STATE}, "packs": [[1]]}


def stored_entry(folder, number):
    return json.loads((folder.entry(number) / "entry.json").read_text())


def test_a_new_sweep_has_format_2(project):
    project.run("submit", project.spec(grid={"x": [1]}))
    sweep = project.path / "checkpoints/toy"
    for pattern in ("manifest.json", "journal/*/entry.json", "*/result.json", "*/attempts/*.json"):
        assert {json.loads(path.read_text())["format"] for path in sweep.glob(pattern)} == {2}
    assert "pending" in stored_entry(SweepFolder(project.path, "toy"), 1)


def test_a_journal_that_was_begun_in_format_1_keeps_its_format_and_keys(tmp_path):
    folder = SweepFolder(tmp_path, "sweep")
    folder.entry(1).mkdir(parents=True)
    (folder.entry(1) / "entry.json").write_text(json.dumps(SUBMISSION | {"resources": {}}))
    journal = read_journal(folder)
    (submission,) = journal.entries
    assert submission.retry_states == {1: RetryState(failures=2, gpu_memory_halvings=1)}

    journal.rewrite(submission)
    journal.append(Request(tasks=[1], pending=[1], code="c", site=None))
    assert SUBMISSION.items() <= stored_entry(folder, 1).items()
    assert {"format": 1, "owed": [1]}.items() <= stored_entry(folder, 2).items()
    assert read_journal(folder).entries == journal.entries


@pytest.mark.parametrize("record", [Manifest, Result])
@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", '{"format": 1}', '{"format": 2}', '{"format": 1, "spec": 3, "params": 3}'],
)
def test_a_record_without_its_fields_is_damaged_in_either_format(tmp_path, record, text):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(DamagedFileError, match=r"record\.json is damaged"):
        record.read(tmp_path / "record.json")


def test_a_later_format_is_refused_and_not_taken_for_damage(tmp_path):
    (tmp_path / "result.json").write_text('{"format": 3}')
    with pytest.raises(LengenError, match=r"has format 3.*upgrade") as refusal:
        Result.read(tmp_path / "result.json")
    assert not isinstance(refusal.value, DamagedFileError)
