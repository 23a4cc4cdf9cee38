"""Reading and writing stored files: atomic writes, format versions and JSON records."""

import errno
import io
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.formatting import printable
from lengen_hpc.store.formats import FIRST_FORMAT, check_format

TEMPORARY = f".{'[0-9a-f]' * 32}.tmp"
"""The glob pattern of our temporary files, which a killed writer can leave behind."""

TAIL_BYTES = 4000


class ConcurrentWriteError(Exception):
    """Another process has created the same numbered folder first.

    The caller should read the current state again, and retry.
    """


def temporary_sibling(path: Path) -> Path:
    """Return a unique temporary path in the same folder as `path`."""
    return path.with_name(f".{uuid.uuid4().hex}.tmp")


@contextmanager
def atomic_file(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_sibling(path)
    try:
        with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            # On NFS, this is where a full disk or an exceeded quota is reported.
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno:
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def claim(path: Path, files: Mapping[str, bytes]) -> None:
    """Atomically create a folder with these files, or raise ConcurrentWriteError if it exists."""
    with claiming(path) as draft:
        for name, content in files.items():
            write_bytes(draft / name, content)


@contextmanager
def claiming(path: Path) -> Iterator[Path]:
    """Yield a temporary folder to fill, and rename it to `path` when the block ends.

    Raises ConcurrentWriteError if another process has created `path` first. Renaming onto a
    non-empty folder fails atomically, even on file systems where `flock` does nothing.
    """
    draft = temporary_sibling(path)
    try:
        draft.mkdir(parents=True)
        yield draft
        draft.rename(path)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            raise ConcurrentWriteError(path) from None
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def names_in(folder: Path) -> list[str]:
    """Return the names in a folder, or an empty list if the folder does not exist."""
    try:
        return os.listdir(folder)  # noqa: PTH208  (building a Path for each name is slow)
    except FileNotFoundError:
        return []


def has_files(folder: Path) -> bool:
    """Return whether there is any file in a folder, at any depth."""
    return any(files for _, _, files in os.walk(folder))


def rename_with_time(path: Path) -> None:
    """Move a file or folder aside, if it exists, by appending a timestamp to its name."""
    if os.path.lexists(path):
        path.rename(path.with_name(f"{path.name}.{now():%Y-%m-%dT%H-%M-%S.%f}"))


def numbers_in(folder: Path) -> list[int]:
    """Return the sorted numbers of the files and folders named like `0007` or `0007.json`."""
    stems = (name.removesuffix(".json") for name in names_in(folder))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def last_lines(path: Path, count: int, most_bytes: int = TAIL_BYTES) -> list[str]:
    """Return the last `count` non-blank lines of a log, made safe to print on a terminal."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
        lines = file.read().decode(errors="replace").splitlines()
        return [printable(line) for line in lines if line.strip(" ^~")][-count:]
    return []


class Record(BaseModel):
    """A JSON file with a format version.

    If a subclass has different fields in format 1, it must set `format = FORMAT` and override
    `from_format_1`.
    """

    # Most commands use few kinds of record, and should not build the others at start-up.
    model_config = ConfigDict(defer_build=True)

    format: int = FIRST_FORMAT

    @classmethod
    def read(cls, path: Path | str) -> Self | None:
        """Read a record. Return None if the file does not exist, and raise if it is damaged."""
        content = read_if_exists(path)
        if content is None:
            return None
        with suppress(ValueError):  # The slower path below reports what is wrong.
            record = cls._parse(content)
            if "format" in record.model_fields_set and record.format == cls._own_format():
                return record
        return cls.from_stored(parse_stored(content, path), path)

    @classmethod
    def from_stored(cls, stored: dict[str, Any], path: Path | str) -> Self:
        """Build a record from the JSON object in the file `path`, whatever its format."""
        try:
            if stored["format"] < cls._own_format():
                stored = cls.from_format_1(stored, Path(path))
            return cls.model_validate(stored)
        except ValidationError as error:
            detail = error.errors()[0]
            cause = ": ".join([*map(str, detail["loc"]), detail["msg"]])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"its contents do not match file format {stored['format']} ({error})"
        raise DamagedFileError(f"{path} is damaged: {cause}")

    @classmethod
    def from_format_1(cls, stored: dict[str, Any], path: Path) -> dict[str, Any]:
        """Convert a JSON object of format 1 to the fields of this class, with `store.upgrade`."""
        return stored

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"

    def write(self, path: Path) -> None:
        write_bytes(path, self.encode())

    @classmethod
    def _parse(cls, content: bytes) -> Self:
        return cls.model_validate_json(content)

    @classmethod
    def _own_format(cls) -> int:
        version: int = cls.__pydantic_fields__["format"].default
        return version


class PathRecord(Record):
    """A record that holds file names.

    This class parses with the standard `json` module. Pydantic's parser accepts only valid UTF-8,
    and a file name may be invalid.
    """

    def encode(self) -> bytes:
        return json.dumps(self.model_dump(), default=str).encode() + b"\n"

    @classmethod
    def _parse(cls, content: bytes) -> Self:
        return cls.model_validate(json.loads(content))


def read_if_exists(path: Path | str) -> bytes | None:
    try:
        with io.FileIO(path) as file:
            return file.readall()
    except FileNotFoundError:
        return None


def parse_stored(content: bytes, path: Path | str) -> dict[str, Any]:
    """Parse a record's JSON object. Raise if it is damaged, or if its format is too new."""
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DamagedFileError(f"{path} is damaged: Invalid JSON: {error}") from None
    check_format(path, stored.get("format") if isinstance(stored, dict) else None)
    return dict(stored)


def now() -> datetime:
    return datetime.now(UTC)
