"""Which folders can hold a task's inputs. System, temporary and cache folders cannot."""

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


def watched_prefixes(
    projects: Collection[Path], named: Iterable[Path], unwatched: Iterable[Path]
) -> dict[str, bool]:
    """Return `{path prefix: whether files under the prefix can be inputs of a task}`.

    The longest matching prefix decides. A file that matches no prefix can be an input. `named`
    holds the paths in the task's arguments, which can be inputs even in a temporary folder.
    """
    temporary = _with_resolved([*TEMPORARY_FOLDERS, *_folders_in(TEMPORARY_VARIABLES)])
    caches = _with_resolved([*_folders_in(CACHE_VARIABLES), os.path.expanduser("~/nltk_data")])
    # If a project is in a temporary folder, the files around it are as lasting as the project.
    around_projects = (
        folder
        for project in projects
        for folder in (project, *project.parents)
        if folder.parent in temporary
    )
    temporary_inputs = (path for path in named if not temporary.isdisjoint(path.parents))
    dotfiles = [f"{home}/." for home in _with_resolved([os.path.expanduser("~")])]
    watched = dict.fromkeys(_prefixes([*around_projects, *temporary_inputs]), True)
    watched |= dict.fromkeys([*_prefixes([*SYSTEM_FOLDERS, *temporary, *caches]), *dotfiles], False)
    watched |= dict.fromkeys(_prefixes(projects), True)
    return watched | dict.fromkeys(_prefixes(_with_resolved(unwatched)), False)


def _folders_in(variables: Iterable[str]) -> list[str]:
    values = (os.environ.get(name, "") for name in variables)
    return list(filter(os.path.isabs, values))


def _with_resolved(paths: Iterable[Path | str]) -> set[Path]:
    """Return each path both as written and with its symlinks resolved, leaving out `/`."""
    forms = {Path(form) for path in paths for form in (path, os.path.realpath(path))}
    return forms - {Path("/")}


def _prefixes(folders: Iterable[Path | str]) -> list[str]:
    return [f"{folder}/" for folder in folders]
