"""Pure functions: parsing SLURM's output, diagnosing failures, retrying and packing."""

import os
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lengen_hpc.cluster.estimates import seconds_left
from lengen_hpc.cluster.failures import Failure, diagnose
from lengen_hpc.cluster.jobs import Job, is_alive, process_record
from lengen_hpc.cluster.packing import packs_for_workers, packs_of_length, shrinking_packs
from lengen_hpc.cluster.retry import retry_after
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.slurm.limits import max_array_size
from lengen_hpc.cluster.slurm.queue import Row, parse_sacct, parse_squeue
from lengen_hpc.cluster.slurm.sbatch import RefusalError
from lengen_hpc.cluster.status import TaskStatus, task_state
from lengen_hpc.spec.resources import Resources
from lengen_hpc.store.files import now
from lengen_hpc.store.journal import RetryState, Slot, Submission
from lengen_hpc.store.sweep import Task
from lengen_hpc.store.task_files import Attempt
from slurm_standin.sbatch import POLICY
from toy_study import ToyParams, ToyStudy


def submission(**fields):
    usual = {"number": 2, "job_name": "job", "user": "me", "code": "c", "submitter": None}
    return Submission(resources=Resources(), packs=[], **usual | fields)


def attempt(submission=2, **fields):
    return Attempt(number=1, submission=submission, job="7", host="node1", code="c", **fields)


def failure_of(state, marker, attempts, *, is_first=True):
    slot = Slot(submission(), 0, is_first)
    return diagnose(slot, Job("7", state, marker=marker), attempts, is_damaged=False)


BEGUN, STOPPED = attempt(), attempt(ending="interrupted")
RAISED = attempt(ending="failed", fault="exception", error="ValueError: no")
KILLED = attempt(ending="failed", fault="killed", error="signal 9")


@pytest.mark.parametrize(
    ("state", "marker", "last", "expected"),
    [
        ("PENDING", None, None, ("queued", None)),
        ("PENDING", "out-of-time", STOPPED, ("queued", None)),
        ("RUNNING", "running", None, ("queued", None)),
        ("RUNNING", "running", BEGUN, ("running", None)),
        ("SUSPENDED", "running", BEGUN, ("running", None)),
        ("A_STATE_OF_THE_FUTURE", None, None, ("queued", None)),
        ("RUNNING", "running", RAISED, ("failed", "exception")),
        ("CANCELLED", "stopped", STOPPED, ("cancelled", None)),
        ("CANCELLED", "stopped", KILLED, ("cancelled", None)),
        ("TIMEOUT", "stopped", STOPPED, ("failed", "timed out")),
        ("FAILED", "out-of-time", STOPPED, ("failed", "timed out")),
        ("FAILED", "disk-full", None, ("failed", "disk full")),
        ("FAILED", "finished", KILLED, ("failed", "killed")),
        ("OUT_OF_MEMORY", "finished", KILLED, ("failed", "out of memory")),
        ("OUT_OF_MEMORY", "finished", RAISED, ("failed", "exception")),
        ("COMPLETED", "finished", None, ("failed", "no result")),
        ("VANISHED", "running", BEGUN, ("failed", "crashed")),
        ("VANISHED", "stopped", STOPPED, ("failed", "vanished")),
        ("VANISHED", "out-of-time", STOPPED, ("failed", "vanished")),
        ("VANISHED", None, None, ("failed", "vanished")),
    ],
)
def test_a_state_follows_from_the_attempt_and_then_the_job(state, marker, last, expected):
    failure = failure_of(state, marker, [last] if last else [])
    found = task_state(Job("7", state), last, failure, is_stopped=False)
    assert (found, failure and failure.cause) == expected


def test_progress_means_a_save_beyond_all_earlier_ones():
    earlier = attempt(submission=1, saved_step=50)
    for saved_step, expected in ((50, False), (51, True)):
        attempts = [earlier, attempt(saved_step=saved_step)]
        assert failure_of("TIMEOUT", "stopped", attempts).made_progress is expected


def test_only_a_task_that_waited_behind_another_counts_as_never_begun():
    assert failure_of("TIMEOUT", "stopped", [], is_first=False).never_began
    assert not failure_of("TIMEOUT", "stopped", []).never_began
    assert not failure_of("FAILED", None, [], is_first=False).never_began


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (Failure(cause="exception"), None),
        (Failure(cause="disk full"), None),
        (Failure(cause="vanished"), None),
        (Failure(cause="preempted"), RetryState(failures=2)),
        (Failure(cause="timed out", made_progress=True), RetryState()),
        (Failure(cause="out of memory", mem="1500M"), RetryState(failures=2, mem="3000M")),
        (Failure(cause="out of memory", mem="8G"), RetryState(failures=2, mem="10G")),
        (Failure(cause="out of memory", mem="10G"), None),
        (Failure(cause="out of memory", mem="8G", never_began=True), RetryState(failures=1)),
        (Failure(cause="out of GPU memory"), RetryState(failures=2, gpu_memory_halvings=1)),
    ],
)
def test_each_cause_has_its_retry_rule(failure, expected):
    assert (
        retry_after(
            failure, RetryState(failures=1), Site(max_mem="10G"), can_reduce_gpu_memory=True
        )
        == expected
    )


def test_out_of_gpu_memory_is_not_retried_if_the_study_cannot_use_less():
    assert (
        retry_after(
            Failure(cause="out of GPU memory"), RetryState(), Site(), can_reduce_gpu_memory=False
        )
        is None
    )


def test_out_of_memory_in_a_step_is_distinguished_from_a_cancel():
    output = """
        7_[0,4-8:4%2]|CANCELLED by 1234|4Gn|None assigned|a|b
        7_1|FAILED|500Mc|n1|a|b
        7_1.extern|COMPLETED||n1|extern
        7_1.0|OUT_OF_MEMORY||n1|python
        7_2|CANCELLED by 1234|0?|n2|a|b
        7_2.0|OUT_OF_MEMORY||n2|python
        7_3|TIMEOUT|1.50G|n3|a|b
        7_3.batch|CANCELLED||n3|batch
        noise
    """
    assert parse_sacct(output) == {
        "a|b": {
            **dict.fromkeys(["7_0", "7_4", "7_8"], Row("CANCELLED", mem="4G")),
            "7_1": Row("OUT_OF_MEMORY", node="n1"),
            "7_2": Row("CANCELLED", node="n2"),
            "7_3": Row("TIMEOUT", node="n3", mem="1536M"),
        }
    }


def test_squeue_gives_a_reason_only_for_a_pending_job():
    output = "CLUSTER: a\n7|PENDING|ReqNodeNotAvail, Nodes:n[1-2]||x\n8|RUNNING|None|n1|x\n"
    assert parse_squeue(output) == {
        "x": {"7": Row("PENDING", "ReqNodeNotAvail, Nodes:n[1-2]"), "8": Row("RUNNING", node="n1")}
    }


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"sbatch: error: AssocMaxSubmitJobLimit\n{POLICY}", True),
        (f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}", True),
        (POLICY, True),
        (f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}", False),
        ("Invalid account or account/partition combination specified", False),
    ],
)
def test_a_submit_limit_is_distinguished_from_other_policies(reply, expected):
    assert RefusalError(reply).is_submit_limit is expected


def test_the_array_limit_is_the_least_that_the_cluster_states():
    assert max_array_size({}) == 1001
    assert max_array_size({"MaxArraySize": "0"}) == 1
    assert (
        max_array_size({"MaxArraySize": "9999", "SchedulerParameters": "max_array_tasks=50"}) == 50
    )


@given(st.lists(st.floats(0, 2000), min_size=1, max_size=60), st.integers(1, 8))
def test_local_packs_hold_every_task_once_and_differ_by_one_task_at_most(costs, workers):
    packs = packs_for_workers(dict(enumerate(costs)), workers)
    assert sorted(number for pack in packs for number in pack) == list(range(len(costs)))
    assert all(packs)
    assert len(packs) >= min(workers, len(costs))
    loads = [sum(costs[number] for number in pack) for pack in packs]
    assert loads == sorted(loads, reverse=True)
    assert loads[0] - loads[-1] <= max(costs) + 1e-6


@given(st.integers(1, 500), st.integers(1, 8))
def test_packs_of_unknown_cost_hold_every_task_once_and_shrink_to_single_tasks(count, workers):
    packs = shrinking_packs(range(count), workers)
    assert sorted(number for pack in packs for number in pack) == list(range(count))
    sizes = list(map(len, packs))
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[-1] == 1


@given(st.lists(st.floats(0, 400), max_size=60), st.integers(0, 600))
def test_a_cluster_pack_is_one_task_or_near_the_length_asked_for(costs, seconds):
    packs = packs_of_length(dict(enumerate(costs)), seconds)
    assert sorted(number for pack in packs for number in pack) == list(range(len(costs)))
    for pack in packs:
        assert len(pack) == 1 or sum(costs[number] for number in pack) <= 1.5 * seconds


def test_time_left_follows_the_speed_of_the_running_tasks():
    def status(state, seconds, **fields):
        return TaskStatus(Task(0, ToyParams(seconds=seconds), ""), state, **fields)

    running = status("running", 10, attempt=attempt(step=40, steps=100, steps_per_second=2))
    queued, done = status("queued", 20), status("done", 99)
    assert seconds_left([running, done], ToyStudy()) == pytest.approx(30)
    assert seconds_left([running, running, queued], ToyStudy()) == pytest.approx(30 + 100 / 2)
    assert seconds_left([queued], ToyStudy()) is None
    only_scored = status("running", 10, attempt=attempt(step=0, steps=0, steps_per_second=2))
    assert seconds_left([only_scored], ToyStudy()) is None


@pytest.mark.parametrize(
    ("changes", "silence", "expected"),
    [
        ({}, 60, True),
        ({"created": -100}, 0, False),
        ({"host": "elsewhere"}, 1, True),
        ({"host": "elsewhere"}, 6, False),
    ],
)
def test_a_process_is_known_by_its_start_or_elsewhere_by_its_heartbeat(changes, silence, expected):
    process = process_record(os.getpid()).model_copy(update=changes)
    entry = submission(submitter=process, updated=now() - timedelta(minutes=silence))
    assert is_alive(process, entry) is expected
