"""Finding and restricting the NVIDIA or AMD GPUs that a process may use, without torch."""

import os
import re
import subprocess
from pathlib import Path

CUDA, HIP, ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
VISIBILITY_VARIABLES = (HIP, CUDA, ROCR)
NO_GPU = ("", "-1", "NoDevFiles")
"""The values of CUDA_VISIBLE_DEVICES and of AMD's equivalents that mean "no GPU"."""
REQUIRED_GPUS = "LENGEN_REQUIRED_GPUS"
"""The environment variable in which a worker tells its tasks how many GPUs their job holds."""

NVIDIA_DRIVER, AMD_DRIVER = Path("/dev/nvidiactl"), Path("/dev/kfd")
# Each command prints one line for each GPU, starting with the GPU's index.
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
    """Return the IDs of the GPUs that CUDA_VISIBLE_DEVICES, or AMD's equivalent, allows.

    Return None if no such variable is set.
    """
    name = next((name for name in VISIBILITY_VARIABLES if name in os.environ), None)
    if name is None:
        return None
    gpus = [gpu for gpu in os.environ[name].replace(" ", "").split(",") if gpu not in NO_GPU]
    # ROCm applies this variable first, and numbers the GPUs that are left from 0.
    return [str(index) for index in range(len(gpus))] if name == ROCR else gpus


def restrict_to(gpus: str) -> None:
    """Let this process and its children see only the GPUs with the given IDs, such as "0,2"."""
    os.environ[CUDA] = gpus
    if HIP in os.environ or ROCR in os.environ or AMD_DRIVER.exists():
        os.environ[HIP] = gpus or "-1"


def required_gpus() -> int:
    """Return how many GPUs the current task's job holds. Outside a task, return 0."""
    return int(os.environ.get(REQUIRED_GPUS, 0))


def gpus_of_slurm_job() -> int:
    """Return how many GPUs SLURM has given to the current job, or 0 outside a job.

    The count comes from SLURM's variables, so it includes GPUs that a container hides.
    """
    listed = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS")
    return len(listed.split(",")) if listed else 0


def may_reach_gpu() -> bool:
    """Return whether a GPU driver is present, and the environment does not hide every GPU."""
    return assigned_gpus() != [] and (NVIDIA_DRIVER.exists() or AMD_DRIVER.exists())


def smi_output(*command: str) -> str:
    """Run a tool such as `nvidia-smi` and return its output, or "" if it is missing or fails."""
    try:
        return subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, timeout=SMI_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return ""
