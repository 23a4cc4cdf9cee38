"""Choosing the files of a user's project that go into a snapshot."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import size
from lengen_hpc.store.folder import ANALYSIS, CHECKPOINTS
from lengen_hpc.sweep.spec import is_spec

MAX_BYTES, MAX_FILES = 100_000_000, 10_000
"""The limits for a whole project."""
MAX_DATA_BYTES, MAX_DATA_FILES = 10_000_000, 1000
"""The limits for one file, and for one folder without Python code."""
LIMITS = (
    f"A snapshot holds {size(MAX_BYTES)} in {MAX_FILES:,} files; of these, one file or one "
    f"folder without Python may take {size(MAX_DATA_BYTES)} and {MAX_DATA_FILES:,} files"
)

NEVER_COPIED = re.compile(r"\.git|__pycache__|.*\.egg-info|(slurm-[\d_]+|nohup)\.out")
ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
IGNORED_WITHOUT_GIT = re.compile(r"\..*|.*(~|\.log)|wandb|lightning_logs|mlruns|node_modules")


@dataclass
class ProjectFiles:
    sizes: dict[Path, int] = field(default_factory=dict)
    """The files to copy, with their sizes in bytes."""
    ignored: list[Path] = field(default_factory=list)
    too_large: list[Path] = field(default_factory=list)

    def add(self, other: "ProjectFiles") -> None:
        self.sizes |= other.sizes
        self.ignored += other.ignored
        self.too_large += other.too_large


def project_files(top: Path, sources: Collection[Path], outputs: Collection[Path]) -> ProjectFiles:
    """Choose the files to copy from `top`, always with the `sources` and never the `outputs`."""
    has_git = all(repository_of(source) for source in sources)
    found = _Walk(sources, outputs).folder(top, _ignored_by_git(top) if has_git else None)
    _drop_the_largest(found, top, sources)
    return found


def repository_of(source: Path) -> Path | None:
    """Return the top folder of the git repository that contains `source`, unless it is ignored."""
    top = _git(source.parent, "rev-parse", "--show-toplevel")
    is_ignored = top and _git(source.parent, "check-ignore", "--", source.name)
    return Path(top.removesuffix("\n")) if top and not is_ignored else None


@dataclass(frozen=True)
class _Walk:
    sources: Collection[Path]
    outputs: Collection[Path]

    def folder(self, path: Path, ignored: set[Path] | None) -> ProjectFiles:
        """Collect a folder's files. `ignored` is what git ignores, or None outside a repository."""
        found = ProjectFiles()
        for part in self._parts(path, ignored):
            found.add(part)
        return found

    def _parts(self, folder: Path, ignored: set[Path] | None) -> Iterator[ProjectFiles]:
        """Yield a folder's contents lazily, so that the caller can give up on a huge data set."""
        for path in sorted(folder.iterdir()):
            is_needed = any(source.is_relative_to(path) for source in self.sources)
            is_ignored = (
                IGNORED_WITHOUT_GIT.fullmatch(path.name) if ignored is None else path in ignored
            )
            if not is_needed and self._is_never_copied(path):
                continue
            if not is_needed and (is_ignored or (path.is_symlink() and path.is_dir())):
                yield ProjectFiles(ignored=[path])
            elif path.is_dir():
                inner = _ignored_by_git(path) if (path / ".git").exists() else ignored
                if is_needed or next(path.rglob("*.py"), None):
                    yield from self._parts(path, inner)
                else:
                    yield self._data(path, inner)
            elif path.is_file() and not is_spec(path):
                fits = (byte_count := path.stat().st_size) <= MAX_DATA_BYTES or is_needed
                yield ProjectFiles({path: byte_count}) if fits else ProjectFiles(too_large=[path])

    def _data(self, folder: Path, ignored: set[Path] | None) -> ProjectFiles:
        """Collect a folder without Python code, unless it exceeds the limits for data."""
        found, total = ProjectFiles(), 0
        for part in self._parts(folder, ignored):
            found.add(part)
            total += sum(part.sizes.values())
            if part.too_large or total > MAX_DATA_BYTES or len(found.sizes) > MAX_DATA_FILES:
                return ProjectFiles(too_large=[folder])
        return found

    def _is_never_copied(self, path: Path) -> bool:
        if NEVER_COPIED.fullmatch(path.name) or path in self.outputs:
            return True
        if not os.access(path, os.R_OK | os.X_OK if path.is_dir() else os.R_OK):
            return True
        # Skip the output folders of any root, but not a Python package of the same name.
        is_root = (path.parent / CHECKPOINTS).is_dir()
        if path.name in (CHECKPOINTS, ANALYSIS) and is_root and not any(path.glob("*.py")):
            return True
        return path.is_dir() and any((path / name).exists() for name in ENVIRONMENT_MARKERS)


def _drop_the_largest(found: ProjectFiles, top: Path, sources: Collection[Path]) -> None:
    """Drop files and folders other than the sources, the largest first, until the rest fits."""
    needed = {folder for source in sources for folder in source.parents}

    def part_of(path: Path) -> Path:
        return next(each for each in (path, *path.parents) if each.parent in needed)

    while sum(found.sizes.values()) > MAX_BYTES or len(found.sizes) > MAX_FILES:
        shares: Counter[Path] = Counter()
        for path, byte_count in found.sizes.items():
            shares[part_of(path)] += max(byte_count, MAX_BYTES // MAX_FILES)
        largest = next((part for part, _ in shares.most_common() if part not in sources), None)
        if largest is None:
            files = sorted(found.sizes, key=found.sizes.__getitem__, reverse=True)[:3]
            names = ", ".join(str(path.relative_to(top)) for path in files)
            raise InputError(
                f"{', '.join(map(str, sources))} is too large to copy for the jobs. {LIMITS}. "
                f"Keep data outside it; its largest files are {names}"
            )
        found.sizes = {path: n for path, n in found.sizes.items() if part_of(path) != largest}
        found.too_large.append(largest)


def _ignored_by_git(folder: Path) -> set[Path] | None:
    flags = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    names = _git(folder, "ls-files", *flags)
    return None if names is None else {folder / name for name in names.split("\0") if name}


def _git(folder: Path, *arguments: str) -> str | None:
    """Return the output of a git command, or None if git is missing or fails."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "-C", str(folder), *arguments]
        return os.fsdecode(subprocess.run(command, capture_output=True, check=True).stdout)
    return None
