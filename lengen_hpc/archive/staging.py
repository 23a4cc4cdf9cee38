"""The temporary root in which an export is put together, and packing it into an archive."""

import gzip
import json
import tarfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lengen_hpc.store.files import atomic_file
from lengen_hpc.store.folder import SweepFolder

WEIGHTS_WORTH_NO_COMPRESSION = 10
"""Weights hardly compress. If they are this many times the rest, compressing only costs time."""
COPY_BYTES = 2**20


@dataclass
class Staging:
    """The files of an export so far, and what its README has to say about those that are not."""

    folder: SweepFolder
    """The exported sweep, under the temporary root."""
    files: dict[Path, Path] = field(default_factory=dict)
    """Where to read each of the archive's files, by its place under the temporary root."""
    folders: set[Path] = field(default_factory=set)
    weight_bytes: int = 0
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each file that a run needed or made is not in the archive, by the file's name."""
    changed: dict[str, str] = field(default_factory=dict)
    """How each file differs from the one that the runs had, by the file's name."""

    @property
    def root(self) -> Path:
        return self.folder.root

    def add(self, path: Path, content: bytes | str, *, is_executable: bool = False) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = content.encode(errors="backslashreplace")
        path.write_bytes(content)
        path.chmod(0o755 if is_executable else 0o644)
        self.files[path] = path

    def add_json(self, path: Path, content: Any) -> None:
        self.add(path, json.dumps(content, indent=1) + "\n")

    def add_link(self, path: Path, target: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target)
        self.files[path] = path

    def add_weights(self, path: Path, original: Path) -> None:
        """Add a large file, which is not copied before it is packed."""
        self.files[path] = original
        self.weight_bytes += original.stat().st_size

    def pack(self, out: Path, top: str) -> None:
        """Write the archive, whose one folder is called `top`. It appears only once complete.

        The headers name no owner, and have the same time.
        """
        byte_count = sum(source.lstat().st_size for source in self.files.values())
        rest = byte_count - self.weight_bytes
        level = 0 if self.weight_bytes > WEIGHTS_WORTH_NO_COMPRESSION * rest else 6
        paths = {*self.files, *self.folders}
        paths |= {parent for path in paths for parent in path.parents}
        now = int(time.time())
        with (
            atomic_file(out) as file,
            gzip.GzipFile("", "wb", level, file, mtime=0) as compressed,
            tarfile.TarFile(fileobj=compressed, mode="w", copybufsize=COPY_BYTES) as archive,
        ):
            for path in sorted(path for path in paths if path.is_relative_to(self.root)):
                header = tarfile.TarInfo((top / path.relative_to(self.root)).as_posix())
                header.mtime = now
                _pack_one(archive, header, self.files.get(path))


def _pack_one(archive: tarfile.TarFile, header: tarfile.TarInfo, source: Path | None) -> None:
    if source is None:
        header.type, header.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(header)
    elif source.is_symlink():
        header.type, header.linkname = tarfile.SYMTYPE, str(source.readlink())
        archive.addfile(header)
    else:
        status = source.stat()
        header.size, header.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
        with source.open("rb") as file:
            archive.addfile(header, file)
