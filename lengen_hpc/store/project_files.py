"""Which files make up a user's project: git's view of them where there is one, less outputs."""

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
"""Of a whole project."""
MAX_DATA_BYTES, MAX_DATA_FILES = 10_000_000, 1000
"""Of one file, and of a folder with no Python in it."""
LIMITS = (
    f"A snapshot holds {size(MAX_BYTES)} in {MAX_FILES:,} files; of these, one file or one "
    f"folder without Python may take {size(MAX_DATA_BYTES)} and {MAX_DATA_FILES:,} files"
)

NEVER_COPIED = re.compile(r"\.git|__pycache__|.*\.egg-info|(slurm-[\d_]+|nohup)\.out")
SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
IGNORED_WITHOUT_GIT = re.compile(r"\..*|.*(~|\.log)|wandb|lightning_logs|mlruns|node_modules")


@dataclass
class ProjectFiles:
    sizes: dict[Path, int] = field(default_factory=dict)
    """Of the files to copy."""
    ignored: list[Path] = field(default_factory=list)
    too_large: list[Path] = field(default_factory=list)

    def add(self, other: "ProjectFiles") -> None:
        self.sizes |= other.sizes
        self.ignored += other.ignored
        self.too_large += other.too_large


def repository_of(source: Path) -> Path | None:
    """The top folder of the git repository that holds `source` and does not ignore it."""
    top = _git(source.parent, "rev-parse", "--show-toplevel")
    is_ignored = top and _git(source.parent, "check-ignore", "--", source.name)
    return Path(top.removesuffix("\n")) if top and not is_ignored else None


def project_files(top: Path, sources: Collection[Path], outputs: Collection[Path]) -> ProjectFiles:
    """What to copy of the folder `top`: its `sources` in any case, and never the `outputs`."""
    has_git = all(repository_of(source) for source in sources)
    found = _Walk(sources, outputs).folder(top, _ignored_by_git(top) if has_git else None)
    _drop_the_largest(found, top, sources)
    return found


@dataclass(frozen=True)
class _Walk:
    sources: Collection[Path]
    outputs: Collection[Path]

    def folder(self, path: Path, ignored: set[Path] | None) -> ProjectFiles:
        """`ignored` is None where git has no say."""
        found = ProjectFiles()
        for part in self._parts(path, ignored):
            found.add(part)
        return found

    def _parts(self, folder: Path, ignored: set[Path] | None) -> Iterator[ProjectFiles]:
        """One at a time, so that a caller need not list all of a huge data set."""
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
        # Those of any root, but not a package of that name.
        is_root = (path.parent / CHECKPOINTS).is_dir()
        if path.name in (CHECKPOINTS, ANALYSIS) and is_root and not any(path.glob("*.py")):
            return True
        return path.is_dir() and any((path / sign).exists() for sign in SIGNS_OF_AN_ENVIRONMENT)


def _drop_the_largest(found: ProjectFiles, top: Path, sources: Collection[Path]) -> None:
    """Leave out files and folders beside the sources, the largest first, until the rest fits."""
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
    """None if git is not installed, or has no answer for this folder."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "-C", str(folder), *arguments]
        return os.fsdecode(subprocess.run(command, capture_output=True, check=True).stdout)
    return None
