"""What SLURM says of jobs: in `squeue`, in `sacct`, and in their logs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lengen_hpc.cluster.slurm.commands import ask
from lengen_hpc.sweep.resources import parse_memory

# SLURM has many words for a job that is alive, and gains more; the ended ones are few.
ENDED = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"}
    | {"NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
)

# By default sbatch takes a job that is over one of these limits, and SLURM never starts it.
DEAD_END = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|DependencyNeverSatisfied"
    r"|Invalid(Account|QOS)|(Account|QOS)NotAllowed|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+"
    r"|MaxMemPerLimit|JobHoldMaxRequeue|ReservationDeleted"
    # For some reasons squeue prints a sentence in place of the code.
    r"|.*requeued.held|Reservation.+was.deleted|.*permitted.to.use.this.partition.*"
    r"|Job's.(QOS|account).not.known.*"
)
# A preemption or a node's failure tells less: the job may have been requeued, and then cancelled.
ENDINGS = {
    "OUT_OF_MEMORY": r"error: (Exceeded job memory limit|Detected \d+ oom.kill event)",
    "TIMEOUT": r"error: \*\*\* JOB .* DUE TO TIME LIMIT",
    None: r"error: \*\*\* JOB ",
}


class Row(NamedTuple):
    state: str
    reason: str | None = None
    """Why it is pending."""
    node: str | None = None
    mem: str | None = None


Rows = dict[str, dict[str, Row]]
"""By job name, then ID. SLURM reuses IDs, so one alone may be somebody else's job."""


def queued(users: Iterable[str], cluster: str | None = None) -> Rows:
    """The users' jobs that are alive, or ended in the last few minutes."""
    # By user, because squeue fails when asked by ID for a job that it has forgotten.
    flags = ["--noheader", "--all", "--array", "--states=all", f"--user={','.join(users)}"]
    return parse_squeue(ask("squeue", *flags, "--format=%i|%T|%r|%N|%j", cluster=cluster))


def accounted(job_ids: Iterable[str], cluster: str | None = None) -> Rows:
    flags = ["--noheader", "--parsable2", f"--jobs={','.join(job_ids)}"]
    columns = "--format=JobID,State,ReqMem,NodeList,JobName"
    return parse_sacct(ask("sacct", *flags, columns, cluster=cluster))


def count_alive(user: str, cluster: str | None) -> int:
    """As a submit limit counts them."""
    by_name = queued([user], cluster)
    return sum(row.state not in ENDED for jobs in by_name.values() for row in jobs.values())


def parse_squeue(output: str) -> Rows:
    rows: Rows = {}
    for jobs, state, reason, node, name in _fields(output):
        row = Row(state, reason if state == "PENDING" and reason != "None" else None, _node(node))
        rows.setdefault(name, {}).update(dict.fromkeys(unfold(jobs), row))
    return rows


def parse_sacct(output: str) -> Rows:
    lines = list(_fields(output))
    # A step, such as `7_0.0`, may have run out of memory in a job that is merely FAILED.
    starved = {jobs.partition(".")[0] for jobs, state, *_ in lines if state == "OUT_OF_MEMORY"}
    rows: Rows = {}
    for jobs, state, mem, node, name in lines:
        if "." not in jobs:
            state = state.partition(" ")[0]  # "CANCELLED by 1234"
            if jobs in starved and state in ("FAILED", "COMPLETED"):
                state = "OUT_OF_MEMORY"
            row = Row(state, None, _node(node), _memory(mem))
            rows.setdefault(name, {}).update(dict.fromkeys(unfold(jobs), row))
    return rows


def unfold(jobs: str) -> Iterator[str]:
    """The IDs in a folded array such as `123_[0,4-9:2%3]`."""
    folded = "[" in jobs and re.fullmatch(r"(\d+)_\[([^%\]]*).*", jobs)
    if not folded:
        yield jobs
        return
    for first, last, stride in re.findall(r"(\d{1,7})(?:-(\d{1,7}))?(?::([1-9]\d*))?", folded[2]):
        for index in range(int(first), int(last or first) + 1, int(stride or 1)):
            yield f"{folded[1]}_{index}"


def _fields(output: str) -> Iterator[list[str]]:
    """Other lines, such as `CLUSTER: name`, are passed over."""
    rows = (line.strip().split("|", 4) for line in output.splitlines())
    return (row for row in rows if len(row) == 5)


def _node(text: str) -> str | None:
    """Not `None assigned` or `(null)`."""
    return text if text and " " not in text and "(" not in text else None


def _memory(text: str) -> str | None:
    """Older releases add `n` for a node's; `c`, for a core's, does not give the job's."""
    try:
        return parse_memory(text.removesuffix("n"))
    except ValueError:
        return None


def is_dead_end(reason: str | None) -> bool:
    """Whether no amount of waiting starts a job that is pending for this reason."""
    return bool(reason and DEAD_END.fullmatch(reason))


def ending_in(log: Sequence[str]) -> str | None:
    """The state that SLURM's last message in these lines stands for, if that is certain."""
    for line in reversed(log):
        for state, words in ENDINGS.items():
            if re.search(words, line):
                return state
    return None
