"""The contents of the batch scripts for task jobs and finishing jobs. submitit renders them."""

import math
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lengen_hpc.cluster.site import (
    CLUSTER_FLAGS,
    CLUSTER_VARIABLES,
    MEMORY_FLAGS,
    Flags,
    Site,
    parse_flags,
)
from lengen_hpc.spec.resources import Resources, format_memory, megabytes_of, parse_memory
from lengen_hpc.store.job_files import REQUEUE_STATUS, UNUSABLE_GPU_STATUS, WRAPPER_DIED

# These variables override a script's #SBATCH lines, so each is hidden if the script has its flag.
OVERRIDING_VARIABLES = {
    "account": ["SBATCH_ACCOUNT"],
    "clusters": list(CLUSTER_VARIABLES),
    "constraint": ["SBATCH_CONSTRAINT"],
    **{
        flag: [f"SBATCH_MEM_PER_{unit}" for unit in ("NODE", "CPU", "GPU")] for flag in MEMORY_FLAGS
    },
    "partition": ["SBATCH_PARTITION"],
    "qos": ["SBATCH_QOS"],
    "requeue": ["SBATCH_NO_REQUEUE"],
}
GPU_VARIABLES = [
    f"SBATCH_{name}" for name in ("GRES", "GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK", "CPUS_PER_GPU")
]
ALWAYS_HIDDEN = [
    f"SBATCH_{name}"
    for name in (
        "JOB_NAME",
        "ARRAY_INX",
        "OUTPUT",
        "ERROR",
        "OPEN_MODE",
        "SIGNAL",
        "TIMELIMIT",
        "WAIT",
    )
]
RETRY_DELAY = "now+5minutes"
# Unlike `set -e`, this ignores failures inside `module` and sourced files, which can be harmless.
STOP_ON_ERROR = (
    """trap 'if [ "${BASH_SOURCE:-$0}" = "$0" ]; then """
    """echo "setup failed at line $LINENO of the batch script" >&2; exit 1; fi' ERR"""
)


@dataclass(frozen=True, kw_only=True)
class Script:
    folder: Path
    """The folder for the script and its logs."""
    command: str
    name: str
    minutes: int
    warning_seconds: int = 0
    flags: Flags
    megabytes: int = 0
    """The memory that the job needs, or 0 for the site's default."""
    size: int = 1
    """The number of jobs. More than one makes an array."""
    throttle: int | None = None
    """How many of an array's jobs may run at once."""
    setup: list[str]
    srun_args: list[str] | None = None
    """The arguments for srun, or None to run the command without srun."""
    teardown: list[str] = field(default_factory=list)
    hidden: list[str]
    """The environment variables to hide from sbatch."""

    @property
    def partition(self) -> str | None:
        return str(self.flags.get("partition") or os.environ.get("SBATCH_PARTITION", "")) or None

    @property
    def asks_for_memory(self) -> bool:
        return bool(self.megabytes) or any(flag in self.flags for flag in MEMORY_FLAGS)


def task_script(
    site: Site,
    resources: Resources,
    *,
    folder: Path,
    code: Path,
    name: str,
    size: int,
    after: Sequence[str] = (),
    avoid: Sequence[str] = (),
) -> Script:
    """Return the batch script for `size` jobs that run tasks.

    They start once the jobs in `after` have ended, and never on the nodes in `avoid`.
    """
    flags = _flags(
        site,
        site.sbatch_args,
        partition=site.partition,
        account=site.account,
        qos=site.qos,
        constraint=site.constraint,
    )
    flags |= memory_flags(site, resources, flags)
    if resources.gpus:
        gres_name = "gpu" if site.gpu_flag == "gres" else None
        request = ":".join(filter(None, (gres_name, site.gpu_type, str(resources.gpus))))
        flags.setdefault(site.gpu_flag, request)
    flags |= _requeue(flags)
    if avoid:
        flags["exclude"] = ",".join(filter(None, [str(flags.get("exclude", "")), *avoid]))
    # Without a task count, srun starts one copy per core on sites that allocate whole nodes.
    flags |= {"ntasks-per-node": 1} | _dependency(after)

    # The last element's SLURM_JOB_ID is the array's, and would requeue all of it.
    job = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if size > 1 else "$SLURM_JOB_ID"
    index = '"$SLURM_ARRAY_TASK_ID"' if size > 1 else "0"
    halt = launch(site.host_python, code, "halt", folder)
    return Script(
        folder=folder,
        command=f"{launch(site.task_python, code, 'work', folder)} {index}",
        name=name,
        minutes=resources.time,
        warning_seconds=site.warning_for(resources),
        flags=flags,
        megabytes=megabytes_of(resources.mem or "0M"),
        size=size,
        throttle=site.max_running,
        # A `set -e` among the user's lines would end the script before it can requeue the job.
        setup=[STOP_ON_ERROR, *site.setup, "trap - ERR", "set +e"] if site.setup else [],
        # srun may not inherit the core count, and an inherited --export=NONE would drop the setup.
        srun_args=[f"--cpus-per-task={flags['cpus-per-task']}", "--export=ALL", *site.srun_args],
        # With `Incomplete`, a job that has been cancelled in the meantime is not requeued.
        teardown=[
            "status=$?",
            f'if [ $status = {REQUEUE_STATUS} ]; then scontrol requeue Incomplete "{job}"; fi',
            f"if [ $status = {UNUSABLE_GPU_STATUS} ]; then {halt}; fi",
            f"if [ $status = $((128 + $(kill -l USR2))) ]; then echo '{WRAPPER_DIED}' >&2; fi",
            "exit $status",
        ],
        hidden=_overriding_variables(flags) + (GPU_VARIABLES if resources.gpus else []),
    )


def finishing_script(
    site: Site, *, folder: Path, code: Path, name: str, after: Sequence[str], is_delayed: bool
) -> Script:
    """Return the script for a finishing job that starts once the jobs in `after` have ended."""
    flags = _flags(
        site,
        site.finishing_sbatch_args,
        partition=site.finishing_partition or site.partition,
        qos=None if site.finishing_partition else site.qos,
        account=site.account,
        begin=RETRY_DELAY if is_delayed else None,
    )
    mem = None if flags.keys() & MEMORY_FLAGS else site.finishing_mem
    # A site that needs --mem-per-cpu for task jobs needs it for the finishing job too.
    if mem and (per_cpu := parse_flags(site.sbatch_args).get("mem-per-cpu")):
        flags["mem-per-cpu"] = per_cpu
    flags |= memory_flags(site, Resources(mem=mem), flags)
    if flags["cpus-per-task"] == 1:
        del flags["cpus-per-task"]
    flags |= _dependency(after) | _requeue(flags)
    if site.mail:
        # The sweep's last finishing job adds END itself.
        flags |= {"mail-user": site.mail, "mail-type": "FAIL"}
    hidden = [
        *_overriding_variables(flags),
        *GPU_VARIABLES,
        "SBATCH_CONSTRAINT",
        "SBATCH_EXCLUSIVE",
    ]
    if site.finishing_partition:
        hidden.append("SBATCH_QOS")
    # The finishing job submits task jobs, which need the user's settings for sbatch. The script
    # exports those, since some are hidden from this job, and --export=NONE would drop them all.
    exports = [
        shlex.join(["export", f"{key}={value}"])
        for key, value in os.environ.items()
        if key in hidden or re.fullmatch(r"SBATCH_\w+", key)
    ]
    return Script(
        folder=folder,
        command=launch(site.host_python, code, "finish", folder),
        name=name,
        minutes=site.finishing_time,
        flags=flags,
        megabytes=megabytes_of(mem or "0M"),
        # A failing setup line, such as one that needs a GPU, does not stop this job.
        setup=[*site.setup, *exports],
        hidden=hidden,
    )


def launch(python: Sequence[str], code: Path, role: str, folder: Path) -> str:
    """Return the shell command that runs `lengen_hpc.job` from a snapshot."""
    return shlex.join([*python, "-u", str(code), role, str(folder)])


def memory_flags(site: Site, resources: Resources, profile_flags: Flags) -> Flags:
    """Return sbatch's CPU and memory flags for a job that needs at least `resources`.

    An amount of memory in `profile_flags` is never lowered. If the site limits the memory per core,
    the job asks for enough cores to get its memory.
    """
    flag = next((name for name in MEMORY_FLAGS if name in profile_flags), site.mem_flag or "mem")
    profile_megabytes = _megabytes(str(profile_flags[flag])) if flag in profile_flags else 0
    if profile_megabytes is None:
        return {"cpus-per-task": resources.cpus}
    units = {"mem-per-cpu": resources.cpus, "mem-per-gpu": resources.gpus or 1}
    total = max(megabytes_of(resources.mem or "0M"), profile_megabytes * units.get(flag, 1))

    caps = [
        megabytes_of(site.max_mem_per_cpu or "0M"),
        profile_megabytes if flag == "mem-per-cpu" else 0,
    ]
    per_cpu = min(filter(None, caps), default=math.inf)
    cpus = max(resources.cpus, math.ceil(total / per_cpu))
    units["mem-per-cpu"] = cpus
    if not total or flag == "none":
        return {"cpus-per-task": cpus}
    return {"cpus-per-task": cpus, flag: format_memory(math.ceil(total / units.get(flag, 1)))}


def _megabytes(amount: str) -> int | None:
    """Parse an amount of memory as sbatch does. Return None for 0 (a whole node) or if invalid."""
    try:
        return megabytes_of(parse_memory(f"{amount}M" if amount.isdecimal() else amount))
    except ValueError:
        return None


def _flags(site: Site, arguments: Sequence[str], **settings: str | None) -> Flags:
    from_arguments = {
        flag: value for flag, value in parse_flags(arguments).items() if flag not in CLUSTER_FLAGS
    }
    flags = {**settings, **from_arguments, "clusters": site.cluster}
    return {flag: value for flag, value in flags.items() if value}


def _dependency(after: Sequence[str]) -> Flags:
    return {"dependency": ":".join(["afterany", *after])} if after else {}


def _requeue(flags: Flags) -> Flags:
    return {} if "no-requeue" in flags else {"requeue": True}


def _overriding_variables(flags: Flags) -> list[str]:
    return [
        *ALWAYS_HIDDEN,
        *(name for flag in flags for name in OVERRIDING_VARIABLES.get(flag, [])),
    ]
