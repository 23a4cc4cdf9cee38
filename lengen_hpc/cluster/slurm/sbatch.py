"""Submitting a batch script with sbatch, through submitit.

Our jobs run a shell command, not a function that submitit has pickled. submitit writes its pickles
only after sbatch has returned. If the submitting process were killed in between, the jobs could not
start.
"""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

from lengen_hpc.cluster.slurm.commands import run
from lengen_hpc.cluster.slurm.scripts import Script
from lengen_hpc.errors import LengenError
from lengen_hpc.gpu.visibility import VISIBILITY_VARIABLES

# These select the cluster. The other SLURM_ variables describe the job that we are running in.
CONNECTION_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
SET_FOR_EACH_JOB = (*VISIBILITY_VARIABLES, "GPU_DEVICE_ORDINAL", "TMPDIR")
NO_NODE = re.compile(
    r"(node|partition) configuration (is )?not available|Required node not available|nodes are busy"
)


class RefusalError(LengenError):
    """sbatch refused a job. `reply` is its message."""

    def __init__(self, reply: str) -> None:
        message = f"sbatch refused the jobs:\n{reply}"
        # Installing SLURM's packages puts sbatch on a machine that belongs to no cluster.
        if "Could not establish a configuration source" in reply:
            message += "\nThis machine has sbatch but no cluster; --local runs the tasks here."
        super().__init__(message)
        self.reply = reply

    @property
    def is_submit_limit(self) -> bool:
        """Whether sbatch refused because the user has too many jobs queued.

        SLURM says "violates accounting/QOS policy" for limits on size and time too. So if the reply
        names a specific limit, such as QOSMaxSubmitJobPerUserLimit, only that name is used.
        """
        if named := re.search(r"error: (?:QOS|Assoc|Max)[A-Z]\w+", self.reply):
            return "Submit" in named[0]
        return "violates accounting/QOS policy" in self.reply

    @property
    def no_node_available(self) -> bool:
        """Whether sbatch found no node that fits the job.

        `--test-only` ignores drained nodes, so a real submit may still be accepted.
        """
        return bool(NO_NODE.search(self.reply))


def render(script: Script) -> str:
    """Return the text of a batch script."""
    # submitit is slow to import, and `status` does not need it.
    from submitit.slurm.slurm import _make_sbatch_string

    return _make_sbatch_string(script.command, script.folder, **_parameters(script))


def check(script: Script) -> str | None:
    """Run `sbatch --test-only`. Return the job's partition, or raise RefusalError."""
    with tempfile.NamedTemporaryFile("w", suffix=".sh") as file, _environment_for(script):
        file.write(render(script))
        file.flush()
        reply = run(["sbatch", "--test-only", file.name], os.environ)
    if reply.returncode:
        raise RefusalError(reply.stderr.strip())
    return partition_in(reply.stderr)


def submit(script: Script) -> str:
    """Submit a script and return the job's ID, or raise RefusalError."""
    from submitit.core.utils import FailedJobError
    from submitit.slurm.slurm import SlurmExecutor

    class Executor(SlurmExecutor):
        @staticmethod
        def _get_job_id_from_submission_command(string: bytes | str) -> str:
            return job_id_in(os.fsdecode(string))

    if shutil.which("srun") is None:
        raise LengenError("sbatch is on the PATH but srun is not, and the jobs need it")
    executor = Executor(script.folder)
    executor.parameters = _parameters(script)
    try:
        # submitit prints a refusal as well as raising it.
        with _environment_for(script), redirect_stderr(io.StringIO()):
            return executor._submit_command(script.command).job_id
    except FailedJobError as error:
        raise RefusalError(str(error)) from None


def partition_in(reply: str) -> str | None:
    match = re.search(r" to start at .* in partition (\S+)", reply)
    return match[1] if match else None


def job_id_in(reply: str) -> str:
    """Return the job ID in sbatch's reply.

    submitit's own parser takes the first "job N", which may be part of a notice from the site.
    """
    if job_ids := re.findall(r"Submitted batch job (\d+)", reply):
        return str(job_ids[-1])
    # A site's wrapper may use other words.
    job_ids = re.findall(r"job (\d+)", reply)
    if len(job_ids) == 1:
        return str(job_ids[0])
    raise LengenError(f"sbatch printed no job ID; `status` will find the job by name:\n{reply}")


def _parameters(script: Script) -> dict[str, Any]:
    # The worker expects USR2, whatever SUBMITIT_PREEMPT_SIGNAL tells submitit.
    warning = {"signal": f"USR2@{script.warning_seconds}"}
    return {
        "job_name": script.name,
        "time": script.minutes,
        "map_count": script.size if script.size > 1 else None,
        "array_parallelism": script.throttle or script.size,
        "additional_parameters": script.flags | warning,
        "setup": script.setup or None,
        "use_srun": script.srun_args is not None,
        "srun_args": script.srun_args,
        "teardown": script.teardown or None,
        "stderr_to_stdout": True,
        "wckey": None,
    }


@contextmanager
def _environment_for(script: Script) -> Iterator[None]:
    """Temporarily remove the environment variables that sbatch must not see.

    Some would override the script's flags. Others describe the SLURM job that this process runs in.
    """
    names = {key for key in os.environ if key.startswith("SLURM_")}.difference(CONNECTION_VARIABLES)
    names.update(script.hidden)
    if "SLURM_JOB_ID" in os.environ:
        names.update(SET_FOR_EACH_JOB)
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)
