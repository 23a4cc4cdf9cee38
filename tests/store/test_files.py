import pytest

from lengen_hpc.errors import LengenWarning
from lengen_hpc.store.files import ConcurrentWriteError, atomic_file, write_text
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.journal import Cancellation, read_journal
from lengen_hpc.store.task_files import Result, SavedState, load_state, save_state, saved_states
from toy_study import ToyParams


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fail_halfway():
        with atomic_file(tmp_path / "file") as file:
            file.write(b"half")
            raise OSError("disk full")

    write_text(tmp_path / "file", "whole")
    with pytest.raises(OSError, match="disk full"):
        fail_halfway()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "whole")]


def test_only_the_first_claim_of_a_number_holds(tmp_path):
    folder = SweepFolder(tmp_path, "sweep")
    first, second = read_journal(folder), read_journal(folder)
    first.append(Cancellation(tasks=[1], stopped=[]))
    with pytest.raises(ConcurrentWriteError):
        second.append(Cancellation(tasks=[2], stopped=[]))
    assert [entry.tasks for entry in read_journal(folder).entries] == [[1]]
    assert [path.name for path in folder.journal.iterdir()] == ["0001"]


def test_a_damaged_journal_entry_is_reported_and_keeps_its_number(tmp_path):
    folder = SweepFolder(tmp_path, "sweep")
    read_journal(folder).append(Cancellation(tasks=[], stopped=[]))
    (folder.entry(1) / "entry.json").write_text('{"format": 1, "ki')
    with pytest.warns(LengenWarning, match=r"0001/entry\.json is damaged"):
        journal = read_journal(folder)
    assert (journal.entries, journal.next_number) == ([], 2)


def test_the_two_newest_resume_checkpoints_are_kept(tmp_path):
    for step in (9, 10, 11):
        save_state(tmp_path, SavedState(step, b"state %d" % step))
    assert [step for step, _ in saved_states(tmp_path)] == [11, 10]
    assert load_state(tmp_path) == (11, b"state 11")


@pytest.mark.parametrize("damage", [b"", b"newe", b"nawer"])
def test_a_damaged_resume_checkpoint_is_reported_and_the_previous_one_is_used(tmp_path, damage):
    save_state(tmp_path, SavedState(1, b"older"))
    save_state(tmp_path, SavedState(2, b"newer"))
    saved_states(tmp_path)[0][1].write_bytes(damage)
    with pytest.warns(LengenWarning, match=r"resume_0000002_\w+\.pt is damaged"):
        assert load_state(tmp_path) == (1, b"older")


def test_a_new_evaluation_setting_at_its_default_keeps_results_current():
    result = Result(task="task_0000", evaluation={}, metrics={}, submission=1, seconds=1)
    assert result.is_current(ToyParams())
    assert not result.is_current(ToyParams(scale=2))
