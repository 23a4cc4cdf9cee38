"""The file through which a rehearsing task tells `doctor` what it has found so far."""

from pydantic import Field

from lengen_hpc.store.files import Record
from lengen_hpc.sweep.rehearsal import SpeedUp, TaskTiming

REPORT = "rehearsal.json"
"""In the task's folder."""
HELD_LOCK = "held.lock"
"""In the sweep's folder. `doctor` holds it on the login node."""


class RehearsalReport(Record):
    is_measured: bool = False
    """From then on, the task waits for the time warning."""
    has_resumed: bool = False
    python: str
    torch: str | None = None
    torch_error: str | None = None
    """Why torch cannot be imported."""
    gpu_error: str | None = None
    """Why torch cannot use the job's GPU, if the task is one that may do without torch."""
    sees_lock: bool
    device: str = ""
    timing: TaskTiming | None = None
    peak_bytes: int = 0
    peak_gpu_bytes: int | None = None
    peak_bytes_with_speed_ups: int = 0
    speed_ups: list[SpeedUp] = Field(default_factory=list)
