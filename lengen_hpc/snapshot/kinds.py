"""The files and folders of a project that are not the user's inputs."""

import re
from collections.abc import Collection
from pathlib import Path

from lengen_hpc.store.folder import ANALYSIS, CHECKPOINTS, SweepFolder

NEVER_COPIED = (".git", "__pycache__")
ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
BYPRODUCT = re.compile(
    r"wandb|mlruns|lightning_logs|.*\.log|(slurm-[\d_]+|nohup)\.out"
    r"|.*~|\..*\.sw.|\.nfs\w+|\.DS_Store|\.idea|\.vscode|\.ipynb_checkpoints|\.gitignore"
)
"""What experiment trackers, editors and shells leave behind. It counts only if Python reads it."""
DOCUMENT_SUFFIXES = (".md", ".markdown", ".ipynb", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf")


def is_environment(folder: str, names: Collection[str]) -> bool:
    """Return whether a folder with these entries holds installed packages, or a tool's cache."""
    is_named = folder.endswith((".egg-info", "/node_modules"))
    return is_named or any(marker in names for marker in ENVIRONMENT_MARKERS)


def is_sweep_output(folder: Path) -> bool:
    """Return whether a folder is `checkpoints/NAME` or `analysis/NAME` of a sweep, in any root."""
    parent = folder.parent
    is_placed = parent.name in (CHECKPOINTS, ANALYSIS)
    return is_placed and SweepFolder(parent.parent, folder.name).exists()


def is_side_file(name: str) -> bool:
    """Return whether a relative path is a document, a picture, a site profile or a by-product."""
    parts = name.split("/")
    is_profile = parts[-2:-1] == ["slurm"] and name.endswith(".yaml")
    is_document = name.lower().endswith(DOCUMENT_SUFFIXES)
    return is_profile or is_document or any(map(BYPRODUCT.fullmatch, parts))
