"""Which GPUs a process may use, NVIDIA's or AMD's, found without importing torch."""

import os
import re
import subprocess
from pathlib import Path

CUDA, HIP, ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
VISIBILITY_VARIABLES = (HIP, CUDA, ROCR)
NO_GPU = ("", "-1", "NoDevFiles")
"""The values of those variables that stand for no GPU."""
REQUIRED_GPUS = "LENGEN_REQUIRED_GPUS"
"""The variable in which a worker tells its tasks how many GPUs their job holds."""

NVIDIA_DRIVER, AMD_DRIVER = Path("/dev/nvidiactl"), Path("/dev/kfd")
# Each prints a line for each GPU, which starts with its index.
LISTING_COMMANDS = (
    ("nvidia-smi", "--query-gpu=index", "--format=csv,noheader"),
    ("amd-smi", "list", "--csv"),
    ("rocm-smi", "--showid", "--csv"),
)
SMI_TIMEOUT_SECONDS = 30


def visible_gpus() -> list[str]:
    """Return the ID of each GPU that this process may use, in the form that `restrict_to` takes."""
    if (assigned := assigned_gpus()) is not None:
        return assigned
    for command in LISTING_COMMANDS:
        if indices := re.findall(r"^(?:card)?(\d+)\b", smi_output(*command), re.MULTILINE):
            return indices
    return []


def assigned_gpus() -> list[str] | None:
    """Return the GPUs that the environment allows, or None if it says nothing of them."""
    name = next((name for name in VISIBILITY_VARIABLES if name in os.environ), None)
    if name is None:
        return None
    gpus = [gpu for gpu in os.environ[name].replace(" ", "").split(",") if gpu not in NO_GPU]
    # ROCm applies this variable first, and numbers the GPUs that are left from 0.
    return [str(index) for index in range(len(gpus))] if name == ROCR else gpus


def restrict_to(gpus: str) -> None:
    """Let this process and its children see only these GPUs, given with commas between them."""
    os.environ[CUDA] = gpus
    if HIP in os.environ or ROCR in os.environ or AMD_DRIVER.exists():
        os.environ[HIP] = gpus or "-1"


def required_gpus() -> int:
    """Return how many GPUs the job of this task holds, or 0 outside a task."""
    return int(os.environ.get(REQUIRED_GPUS, 0))


def gpus_of_slurm_job() -> int:
    """Count the GPUs of the SLURM job that this process is in. A container may hide them."""
    listed = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS")
    return len(listed.split(",")) if listed else 0


def may_reach_gpu() -> bool:
    return assigned_gpus() != [] and (NVIDIA_DRIVER.exists() or AMD_DRIVER.exists())


def smi_output(*command: str) -> str:
    """Return what a vendor's tool prints, or nothing if the machine lacks it or it fails."""
    try:
        return subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, timeout=SMI_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return ""
