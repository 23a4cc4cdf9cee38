"""The places on a machine that hold no task's inputs."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

SYSTEM_FOLDERS = (
    *("/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/nix", "/proc", "/run"),
    *("/sbin", "/snap", "/sys", "/usr", "/var/cache", "/var/lib", "/var/log", "/var/run"),
    *("/var/spool", "/.singularity.d", "/Library", "/System", "/private/etc"),
    *(f"/opt/{name}" for name in ("conda", "cray", "cuda", "homebrew", "intel", "nvidia", "rocm")),
)
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm", "/private/tmp")
TEMPORARY_VARIABLES = ("TMPDIR", "TMP", "TEMP", "SLURM_TMPDIR", "XDG_RUNTIME_DIR")
CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE"),
    *("HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "TORCH_HOME", "TORCH_EXTENSIONS_DIR"),
    *("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR"),
    *("TIKTOKEN_CACHE_DIR", "KERAS_HOME", "NLTK_DATA", "MPLCONFIGDIR", "WANDB_CACHE_DIR"),
    *("PYTHONPYCACHEPREFIX", "CONDA_PREFIX", "VIRTUAL_ENV", "CUDA_HOME", "CUDA_PATH", "ROCM_PATH"),
)


def places(
    projects: Collection[Path], named: Iterable[Path], unwatched: Iterable[Path]
) -> dict[str, bool]:
    """Return whether a task can depend on the paths that begin with each of these texts.

    The longest text that fits a path decides, and a path that none fits counts.
    """
    temporary = _spellings([*TEMPORARY_FOLDERS, *_values(TEMPORARY_VARIABLES)])
    caches = _spellings([*_values(CACHE_VARIABLES), os.path.expanduser("~/nltk_data")])
    # What lies around a project in a temporary folder is as lasting as the project.
    around = (
        folder
        for project in projects
        for folder in (project, *project.parents)
        if folder.parent in temporary
    )
    inputs = (path for path in named if not temporary.isdisjoint(path.parents))
    dotfiles = [f"{home}/." for home in _spellings([os.path.expanduser("~")])]
    found = dict.fromkeys(_prefixes([*around, *inputs]), True)
    found |= dict.fromkeys([*_prefixes([*SYSTEM_FOLDERS, *temporary, *caches]), *dotfiles], False)
    found |= dict.fromkeys(_prefixes(projects), True)
    return found | dict.fromkeys(_prefixes(_spellings(unwatched)), False)


def _values(variables: Iterable[str]) -> list[str]:
    return [value for name in variables if os.path.isabs(value := os.environ.get(name, ""))]


def _spellings(paths: Iterable[Path | str]) -> set[Path]:
    """Return these paths as they are written, and with their symlinks resolved."""
    found = {Path(spelling) for path in paths for spelling in (path, os.path.realpath(path))}
    return found - {Path("/")}


def _prefixes(folders: Iterable[Path | str]) -> list[str]:
    return [f"{folder}/" for folder in folders]
