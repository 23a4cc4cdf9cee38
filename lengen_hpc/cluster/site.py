"""Site profiles: the settings that a cluster needs in every batch script, for any sweep."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from lengen_hpc.errors import InputError, warn
from lengen_hpc.spec.document import ErrorList, read_document
from lengen_hpc.spec.resources import Memory, Minutes, Resources
from lengen_hpc.spec.values import read_model
from lengen_hpc.store.journal import Request

DEFAULT_PROFILE = "generic"
# If a profile set any of these, we would lose track of the jobs, or run a task twice.
RESERVED_FLAGS = (
    *("array", "error", "dependency", "job-name", "nodes", "ntasks", "ntasks-per-node"),
    *("open-mode", "output", "parsable", "quiet", "signal", "test-only", "wait"),
)
# sbatch takes only one of these.
MEMORY_FLAGS = ("mem", "mem-per-cpu", "mem-per-gpu")
CLUSTER_FLAGS = ("clusters", "cluster")
# In sbatch's order of precedence.
CLUSTER_VARIABLES = ("SLURM_CLUSTERS", "SBATCH_CLUSTERS")
# These flags of Pyxis, SLURM and the Container Engine make srun start a task in a container.
CONTAINER_FLAGS = ("container-image", "container-name", "container", "environment")
DEFAULT_WARNING_SECONDS = 120
# The queue needs room for one task job, the running finishing job, and the next finishing job.
MIN_SUBMIT_LIMIT = 3

Flags = dict[str, str | int | bool]


def parse_flags(arguments: Sequence[str]) -> Flags:
    """Parse arguments of the form `--flag` or `--flag=value`."""
    parts = (argument.removeprefix("--").partition("=") for argument in arguments)
    return {flag: value or True for flag, _, value in parts}


def _cluster_in(arguments: Sequence[str]) -> str | None:
    flags = parse_flags(arguments)
    return next((str(flags[flag]) for flag in CLUSTER_FLAGS if flag in flags), None)


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line of text")
    return text


def _sbatch_flag(text: str) -> str:
    match = re.fullmatch(r"--([a-z][a-z-]*)(=.+)?", text)
    if not match:
        raise ValueError("must look like --flag or --flag=value")
    if match[1] in RESERVED_FLAGS:
        raise ValueError("is set by lengen_hpc, and cannot be overridden")
    if match[1] in ("time", "mem", "cpus-per-task"):
        raise ValueError("belongs in the spec's resources")
    return text


Line = Annotated[str, AfterValidator(_one_line)]
SbatchFlag = Annotated[Line, AfterValidator(_sbatch_flag)]
# Profiles are stored in the journal. A queued job's snapshot may be older than this code, and would
# reject a key that it does not know.
OMITTED_IF_UNSET = Field(exclude_if=lambda value: value is None)


class Site(BaseModel):
    """The contents of a site profile. `slurm/generic.yaml` explains each key."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    gpu_flag: Literal["gres", "gpus", "gpus-per-node"] = "gres"
    gpu_type: Line | None = None
    mem_flag: Annotated[Literal["mem", "mem-per-cpu", "none"] | None, OMITTED_IF_UNSET] = None
    python: Line | None = None
    container: list[Line] = []
    setup: list[str] = []
    sbatch_args: list[SbatchFlag] = []
    srun_args: list[Line] = []

    max_array_size: Annotated[int, Field(ge=1)] | None = None
    max_submit_jobs: Annotated[int, Field(ge=MIN_SUBMIT_LIMIT)] | None = None
    max_running: Annotated[int, Field(ge=1)] | None = None
    max_mem: Memory | None = None
    max_mem_per_cpu: Annotated[Memory | None, OMITTED_IF_UNSET] = None
    max_attempts: int = Field(default=4, ge=1)
    max_requeues: int = Field(default=20, ge=0)
    pack_seconds: int = Field(default=300, ge=0)
    warning_seconds: Annotated[int, Field(ge=1, le=65535)] | None = None

    finishing_job: bool = True
    finishing_partition: Line | None = None
    finishing_python: Annotated[Line | None, OMITTED_IF_UNSET] = None
    finishing_time: Minutes = 30
    finishing_mem: Memory = "4G"
    finishing_sbatch_args: list[SbatchFlag] = []
    mail: Line | None = None

    @property
    def cluster(self) -> str | None:
        """The name of the cluster that jobs go to, or None for this machine's own cluster."""
        names = [_cluster_in(self.sbatch_args), *map(os.environ.get, CLUSTER_VARIABLES)]
        return next(filter(None, names), None)

    @property
    def is_contained(self) -> bool:
        """Whether tasks run in a container, started either by a wrapper command or by SLURM."""
        flags = parse_flags([*self.srun_args, *self.sbatch_args])
        return bool(self.container) or any(flag in flags for flag in CONTAINER_FLAGS)

    @property
    def task_python(self) -> list[str]:
        """The command that starts Python for a task, in the container if there is one."""
        return [*self.container, self.python or sys.executable]

    @property
    def host_python(self) -> list[str]:
        """The command that starts Python outside any container, where SLURM's commands are."""
        on_host = None if self.is_contained else self.python
        return [self.finishing_python or on_host or sys.executable]

    def warning_for(self, resources: Resources) -> int:
        """Return how many seconds before its time limit a job is told to save."""
        return self.warning_seconds or min(DEFAULT_WARNING_SECONDS, resources.time * 60 // 4)

    def check(self, resources: Resources) -> None:
        """Raise InputError if jobs with these resources cannot work under this profile."""
        if self.warning_for(resources) >= resources.time * 60:
            raise InputError(
                f"the site's warning_seconds ({self.warning_seconds}) is as long as the time limit "
                f"({resources.time * 60} s), so a job would stop as soon as it starts; "
                "lower it, or raise resources.time"
            )
        names = {self.cluster, _cluster_in(self.finishing_sbatch_args) or self.cluster}
        means_several = any(name and ("," in name or name == "all") for name in names)
        if len(names) > 1 or means_several:
            raise InputError(
                f"--clusters is {' and '.join(sorted(name or 'unset' for name in names))}, but a "
                "sweep's jobs wait for each other, which SLURM does only within one cluster; "
                "name a single cluster in the site profile's sbatch_args"
            )


class Profile(NamedTuple):
    site: Site
    path: str | None
    """The profile's file relative to the root, so that later commands can find it again."""


def load_profile(root: Path, choice: str | Path | None, last: Request | None = None) -> Profile:
    """Load the site profile that `choice` names.

    Without a choice, use the variable LENGEN_SITE, or else the profile of the `last` request, or
    else `slurm/generic.yaml`.
    """
    if choice := choice or os.environ.get("LENGEN_SITE"):
        named = root / "slurm" / f"{choice}.yaml"
        path = Path(choice) if Path(choice).is_file() else named
        if not path.is_file():
            raise InputError(f"there is no site profile {choice}; also looked for {named}")
    elif last and last.profile:
        path = root / last.profile
        if not path.is_file():
            warn(f"The site profile {path} is gone, so its settings are taken from the last submit")
            return Profile(Site.model_validate(last.site), last.profile)
    else:
        path = root / "slurm" / f"{DEFAULT_PROFILE}.yaml"
        if not path.is_file():
            return Profile(Site(), None)
    errors = ErrorList()
    site = read_model(Site, read_document(path, errors), "", errors)
    errors.raise_any()
    return Profile(site, os.path.relpath(path.resolve(), root))
