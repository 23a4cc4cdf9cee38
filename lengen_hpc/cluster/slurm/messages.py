"""What SLURM's own words mean: why a job is pending, and what it wrote in a job's log."""

import re
from collections.abc import Sequence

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
