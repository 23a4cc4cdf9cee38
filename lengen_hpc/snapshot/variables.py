"""Which environment variables can be a task's dependencies. Only hashes of values are stored."""

import os
import re

from lengen_hpc.snapshot.places import CACHE_VARIABLES, TEMPORARY_VARIABLES
from lengen_hpc.store import fingerprints
from lengen_hpc.store.secrets import is_secret_variable

UNSET = "unset"
VOLATILE = re.compile(
    r"(LENGEN|SLURM|SLURMD|SBATCH|SRUN|SUBMITIT|PMIX?|OMPI|MASTER|PET|TORCHELASTIC|SSH|XDG|DBUS|LC"
    r"|BASH|GIT|TMUX|VSCODE|CONDA|SINGULARITY|APPTAINER|LMOD)_\w*"
    r"|(LOCAL_|GROUP_|NODE_|ROLE_)?(RANK|WORLD_SIZE)|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
    r"|(OMP|MKL)_NUM_THREADS|(LD_LIBRARY_|PYTHON|MAN|MODULE)?PATH|(OLD)?PWD|HOME|USER|LOGNAME"
    r"|HOST(NAME)?|SHELL|SHLVL|_|(COLOR)?TERM|COLUMNS|LINES|DISPLAY|STY|TMUX|KRB5CCNAME|ENVIRONMENT"
)
"""The variables that lengen_hpc, SLURM or a login set, which differ even between identical runs."""


def can_count(name: str) -> bool:
    """Return whether this environment variable can count as a dependency of a task."""
    return not (VOLATILE.fullmatch(name) or name in (*TEMPORARY_VARIABLES, *CACHE_VARIABLES))


def hashed_environment() -> dict[str, str]:
    """Return a hash of each environment variable, except secrets and those that vary by job."""
    return {
        name: fingerprints.of_content(os.fsencode(value))
        for name, value in os.environ.items()
        if can_count(name) and not is_secret_variable(name, value)
    }
