"""The file in which the trial job of `lengen doctor` reports what it has measured so far."""

from pydantic import Field

from lengen_hpc.store.files import Record
from lengen_hpc.sweep.rehearsal import SpeedUp, TaskTiming

REPORT = "rehearsal.json"
"""The report's name, in the task's folder."""
HELD_LOCK = "held.lock"
"""A lock file in the sweep's folder. `doctor` holds the lock, to test whether a job sees it."""


class RehearsalReport(Record):
    is_measured: bool = False
    """Whether the measurements are done. The task then waits for SLURM's time warning."""
    has_resumed: bool = False
    python: str
    torch: str | None = None
    torch_error: str | None = None
    """Why torch cannot be imported."""
    gpu_error: str | None = None
    """Why torch cannot use the job's GPU, for a task that might not need torch."""
    sees_lock: bool
    device: str = ""
    timing: TaskTiming | None = None
    peak_bytes: int = 0
    peak_gpu_bytes: int | None = None
    peak_bytes_with_speed_ups: int = 0
    speed_ups: list[SpeedUp] = Field(default_factory=list)
