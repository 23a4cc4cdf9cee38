"""The files and folders of a project that are not the user's inputs."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from lengen_hpc.store.folder import ANALYSIS, CHECKPOINTS, OUT_FILES, SweepFolder

NEVER_COPIED = (".git", "__pycache__")
ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
CACHE_MARKER = "CACHEDIR.TAG"
TOOL_FOLDER = re.compile(
    r"wandb|mlruns|lightning_logs|\.(aim|neptune|cometml-runs|idea|vscode|ipynb_checkpoints)"
    r"|\.(hypothesis|tox|nox|(mypy|pytest|ruff)_cache)"
)
BYPRODUCT = re.compile(
    r"(slurm-[\d_]+|nohup)\.out|.*~|\..*\.sw.|\.nfs\w+|\.DS_Store|\.gitignore|"
    + re.escape(OUT_FILES)
)
"""What editors, shells and we leave behind. It counts only if it is seen to be read."""
LOG_SUFFIX = ".log"
DOCUMENT_SUFFIXES = (".md", ".markdown", ".ipynb")


def is_environment(folder: str, names: Collection[str]) -> bool:
    """Return whether a folder with these entries holds installed packages."""
    is_named = folder.endswith((".egg-info", "/node_modules"))
    is_ours = folder.endswith("/lengen_hpc") and "job.py" in names
    return is_named or is_ours or any(marker in names for marker in ENVIRONMENT_MARKERS)


def is_tool_folder(folder: Path, names: Collection[str]) -> bool:
    """Return whether a folder with these entries belongs to a logger, an editor or a build tool."""
    is_named = TOOL_FOLDER.fullmatch(folder.name) is not None and "__init__.py" not in names
    return is_named or CACHE_MARKER in names


def is_sweep_output(folder: Path) -> bool:
    """Return whether a folder is `checkpoints/NAME` or `analysis/NAME` of a sweep, in any root."""
    parent = folder.parent
    is_placed = parent.name in (CHECKPOINTS, ANALYSIS)
    with suppress(PermissionError):  # It may be a colleague's.
        return is_placed and SweepFolder(parent.parent, folder.name).exists()
    return False


def is_side_file(name: str) -> bool:
    """Return whether a relative path is Markdown, a notebook, a profile, a log or a by-product."""
    parts = name.split("/")
    is_profile = parts[-2:-1] == ["slurm"] and name.endswith(".yaml")
    is_document = name.lower().endswith((*DOCUMENT_SUFFIXES, LOG_SUFFIX))
    return is_profile or is_document or any(map(BYPRODUCT.fullmatch, parts))
