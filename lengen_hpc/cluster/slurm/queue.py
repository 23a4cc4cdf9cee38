"""Reading the state of jobs from squeue, from sacct, and from SLURM's messages in their logs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lengen_hpc.cluster.slurm.commands import check_output
from lengen_hpc.spec.resources import parse_memory

# Any other state counts as alive: SLURM has many such states, and keeps adding more.
ENDED = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"}
    | {"NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
)

# A job that is pending for one of these reasons never starts, though sbatch has accepted it.
PERMANENT_REASONS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|DependencyNeverSatisfied"
    r"|Invalid(Account|QOS)|(Account|QOS)NotAllowed|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+"
    r"|MaxMemPerLimit|JobHoldMaxRequeue|ReservationDeleted"
    # For some reasons squeue prints a sentence in place of the code.
    r"|.*requeued.held|Reservation.+(was.deleted|is.invalid)|.*permitted.to.use.this.partition.*"
    r"|Job's.(QOS|account).not.known.*"
)
# The state that each log message implies. After a preemption or a node failure the state is
# unknown, since the job may have been requeued and then cancelled.
LOGGED_STATES = {
    "OUT_OF_MEMORY": r"error: (Exceeded job memory limit|Detected \d+ oom.kill event)",
    "TIMEOUT": r"error: \*\*\* JOB .* DUE TO TIME LIMIT",
    None: r"error: \*\*\* JOB ",
}


class Row(NamedTuple):
    """One job as squeue or sacct reports it."""

    state: str
    reason: str | None = None
    """Why the job is pending."""
    node: str | None = None
    mem: str | None = None


Rows = dict[str, dict[str, Row]]
"""Rows by job name, and then by job ID. SLURM reuses IDs, so an ID alone is ambiguous."""


def queued(users: Iterable[str], cluster: str | None = None) -> Rows:
    """Return the users' jobs that are queued, running, or have ended in the last few minutes."""
    # Ask by user, because squeue fails when given the ID of a job that it has forgotten.
    flags = ["--noheader", "--all", "--array", "--states=all", f"--user={','.join(users)}"]
    return parse_squeue(check_output("squeue", *flags, "--format=%i|%T|%r|%N|%j", cluster=cluster))


def accounted(job_ids: Iterable[str], cluster: str | None = None) -> Rows:
    """Return the accounting records of these jobs."""
    flags = ["--noheader", "--parsable2", f"--jobs={','.join(job_ids)}"]
    columns = "--format=JobID,State,ReqMem,NodeList,JobName"
    return parse_sacct(check_output("sacct", *flags, columns, cluster=cluster))


def count_alive(user: str, cluster: str | None) -> int:
    """Count the user's queued and running jobs, which are what a submit limit applies to."""
    by_name = queued([user], cluster)
    return sum(row.state not in ENDED for jobs in by_name.values() for row in jobs.values())


def parse_squeue(output: str) -> Rows:
    rows: Rows = {}
    for jobs, state, reason, node, name in _fields(output):
        row = Row(state, reason if state == "PENDING" and reason != "None" else None, _node(node))
        rows.setdefault(name, {}).update(dict.fromkeys(expand_job_ids(jobs), row))
    return rows


def parse_sacct(output: str) -> Rows:
    lines = list(_fields(output))
    # A step, such as `7_0.0`, may have run out of memory in a job that is merely FAILED.
    out_of_memory = {
        jobs.partition(".")[0] for jobs, state, *_ in lines if state == "OUT_OF_MEMORY"
    }
    rows: Rows = {}
    for jobs, state, mem, node, name in lines:
        if "." not in jobs:
            state = state.partition(" ")[0]  # "CANCELLED by 1234"
            if jobs in out_of_memory and state in ("FAILED", "COMPLETED"):
                state = "OUT_OF_MEMORY"
            row = Row(state, None, _node(node), _memory(mem))
            rows.setdefault(name, {}).update(dict.fromkeys(expand_job_ids(jobs), row))
    return rows


def expand_job_ids(jobs: str) -> Iterator[str]:
    """Yield the IDs in a range of array elements such as `123_[0,4-9:2%3]`."""
    folded = "[" in jobs and re.fullmatch(r"(\d+)_\[([^%\]]*).*", jobs)
    if not folded:
        yield jobs
        return
    for first, last, stride in re.findall(r"(\d{1,7})(?:-(\d{1,7}))?(?::([1-9]\d*))?", folded[2]):
        for index in range(int(first), int(last or first) + 1, int(stride or 1)):
            yield f"{folded[1]}_{index}"


def is_permanent_reason(reason: str | None) -> bool:
    """Return whether a job that is pending for this reason will never start."""
    return bool(reason and PERMANENT_REASONS.fullmatch(reason))


def state_from_log(log: Sequence[str]) -> str | None:
    """Return the state that SLURM's last message in a log implies, if that is certain."""
    for line in reversed(log):
        for state, pattern in LOGGED_STATES.items():
            if re.search(pattern, line):
                return state
    return None


def _fields(output: str) -> Iterator[list[str]]:
    """Split the output into rows of five fields, skipping other lines such as `CLUSTER: name`."""
    rows = (line.strip().split("|", 4) for line in output.splitlines())
    return (row for row in rows if len(row) == 5)


def _node(text: str) -> str | None:
    """Return the node's name, or None for placeholders such as `None assigned` and `(null)`."""
    return text if text and " " not in text and "(" not in text else None


def _memory(text: str) -> str | None:
    """Parse sacct's ReqMem as the memory per node, or return None if it is per core.

    Older versions of SLURM append `n` for an amount per node, and `c` for one per core.
    """
    try:
        return parse_memory(text.removesuffix("n"))
    except ValueError:
        return None
