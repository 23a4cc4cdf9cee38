"""Running SLURM's commands with a timeout, and without variables that would alter their output."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence

from lengen_hpc.errors import InputError, LengenError

TIMEOUT_SECONDS = 60
IDS_AT_ONCE = 2000
# Variables with these prefixes would filter or reformat the output.
IGNORED_PREFIXES = ("SQUEUE_", "SACCT_", "SCANCEL_", "SINFO_", "SCONTROL_")


class SchedulerError(LengenError):
    """A SLURM command failed or timed out. This says nothing about the state of any job."""


class SchedulerTimeoutError(SchedulerError):
    """A SLURM command gave no answer in time."""


def is_available() -> bool:
    return shutil.which("sbatch") is not None


def check_output(program: str, *arguments: str, cluster: str | None = None) -> str:
    """Run a SLURM command and return its output, or raise SchedulerError."""
    cluster_flags = [f"--clusters={cluster}"] if cluster else []
    command = [program, *cluster_flags, *arguments]
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(IGNORED_PREFIXES)
    }
    # Without these, ranges of array elements are cut at 64 bytes and hidden partitions left out.
    reply = run(command, environment | {"SLURM_BITSTR_LEN": "0", "SCONTROL_ALL": "1"})
    if reply.returncode:
        raise SchedulerError(f"{program} failed: {reply.stderr.strip()}")
    return reply.stdout


def run(command: Sequence[str], environment: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    seconds = _timeout()
    try:
        return subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise SchedulerTimeoutError(f"{command[0]} gave no answer in {seconds} s") from None
    except OSError as error:
        raise SchedulerError(f"{command[0]} cannot be run here: {error.strerror}") from None


def cancel(job_ids: Sequence[str], cluster: str | None) -> None:
    """Cancel the jobs with these IDs.

    SLURM reuses IDs. So pass an ID only if SLURM has just listed it with one of our job names.
    """
    for start in range(0, len(job_ids), IDS_AT_ONCE):
        check_output("scancel", *job_ids[start : start + IDS_AT_ONCE], cluster=cluster)


def _timeout() -> int:
    text = os.environ.get("LENGEN_SLURM_TIMEOUT") or str(TIMEOUT_SECONDS)
    if not text.isdecimal() or not int(text):
        raise InputError(f'LENGEN_SLURM_TIMEOUT is "{text}", and must be a number of seconds')
    return int(text)
