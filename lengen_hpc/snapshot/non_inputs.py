"""Recognizing files that are not inputs of a task: virtual environments, caches, logs and notes."""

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
    + rf"{re.escape(OUT_FILES)}(\.lock)?"
)
"""Files that editors, shells and lengen_hpc leave behind. They are inputs only if read."""
LOG_SUFFIX = ".log"
DOCUMENT_SUFFIXES = (".md", ".markdown", ".ipynb")


def is_environment(folder: str, names: Collection[str]) -> bool:
    """Return whether a folder holds installed packages, given its path and the names in it."""
    is_named = folder.endswith((".egg-info", "/node_modules"))
    is_ours = folder.endswith("/lengen_hpc") and "job.py" in names
    return is_named or is_ours or any(marker in names for marker in ENVIRONMENT_MARKERS)


def is_tool_folder(folder: Path, names: Collection[str]) -> bool:
    """Return whether a folder belongs to a logger, an editor or a build tool, as `wandb/` does."""
    is_named = TOOL_FOLDER.fullmatch(folder.name) is not None and "__init__.py" not in names
    return is_named or CACHE_MARKER in names


def is_sweep_output(folder: Path) -> bool:
    """Return whether a folder is the `checkpoints/NAME` or `analysis/NAME` of an existing sweep."""
    parent = folder.parent
    if parent.name in (CHECKPOINTS, ANALYSIS):
        with suppress(PermissionError):  # The sweep may belong to a colleague.
            return SweepFolder(parent.parent, folder.name).exists()
    return False


def is_side_file(name: str) -> bool:
    """Return whether a path is Markdown, a notebook, a site profile, a log or a backup file."""
    parts = name.split("/")
    is_profile = parts[-2:-1] == ["slurm"] and name.endswith(".yaml")
    is_document = name.lower().endswith((*DOCUMENT_SUFFIXES, LOG_SUFFIX))
    return is_profile or is_document or any(map(BYPRODUCT.fullmatch, parts))
