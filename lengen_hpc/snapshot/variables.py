"""The environment variables that a task's code names. Only hashes of their values are stored."""

import os
import re

from lengen_hpc.snapshot.fingerprints import digest
from lengen_hpc.snapshot.places import CACHE_VARIABLES, TEMPORARY_VARIABLES
from lengen_hpc.store.secrets import is_secret_variable

UNSET = "unset"
SET_ANEW = re.compile(
    r"(LENGEN|SLURM|SLURMD|SBATCH|SRUN|SUBMITIT|PMIX?|OMPI|MASTER|PET|TORCHELASTIC|SSH|XDG|DBUS|LC"
    r"|BASH|GIT|TMUX|VSCODE|CONDA|SINGULARITY|APPTAINER|LMOD)_\w*"
    r"|(LOCAL_|GROUP_|NODE_|ROLE_)?(RANK|WORLD_SIZE)|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
    r"|(OMP|MKL)_NUM_THREADS|(LD_LIBRARY_|PYTHON|MAN|MODULE)?PATH|(OLD)?PWD|HOME|USER|LOGNAME"
    r"|HOST(NAME)?|SHELL|SHLVL|_|(COLOR)?TERM|COLUMNS|LINES|DISPLAY|STY|TMUX|KRB5CCNAME|ENVIRONMENT"
)
"""The variables that we, a job or a login set, which differ between runs of the same thing."""


def can_count(name: str) -> bool:
    return not (SET_ANEW.fullmatch(name) or name in (*TEMPORARY_VARIABLES, *CACHE_VARIABLES))


def hashed_environment() -> dict[str, str]:
    """Return the fingerprint of each variable that can count. A secret is as if it were unset."""
    return {
        name: digest(os.fsencode(value))
        for name, value in os.environ.items()
        if can_count(name) and not is_secret_variable(name, value)
    }
