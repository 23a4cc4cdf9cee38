"""Searching any file for secrets and identities, also inside what it has compressed."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

from lengen_hpc.archive.redaction import Finding

CHUNK_BYTES = 2**20
MAX_DEPTH = 3
ZIP = b"PK\x03\x04"
DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def find_in_file(file: IO[bytes], literals: Mapping[bytes, Finding]) -> Finding | None:
    """Return the first of `literals` that a file holds, in any case. The file is read in pieces."""
    if not literals:
        return None
    overlap, tail = max(map(len, literals)), b""
    for chunk in _chunks(file, MAX_DEPTH):
        window = tail + chunk.lower()
        for literal, finding in literals.items():
            if literal in window:
                return finding
        tail = window[-overlap:]
    return None


def _chunks(file: IO[bytes], depth: int) -> Iterator[bytes]:
    """Yield a file's bytes, and then those of whatever it holds compressed."""
    start = file.read(CHUNK_BYTES)
    yield start
    while chunk := file.read(CHUNK_BYTES):
        yield chunk
    # A file may begin like an archive and be none.
    with suppress(OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError):
        for inner in _compressed_parts(file, start) if depth else ():
            yield from _chunks(inner, depth - 1)


def _compressed_parts(file: IO[bytes], start: bytes) -> Iterator[IO[bytes]]:
    if start.startswith(ZIP):
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if member.compress_type != zipfile.ZIP_STORED or _is_compressed(archive, member):
                    with archive.open(member) as inner:
                        yield inner
    for magic, decompressed in DECOMPRESSORS.items():
        if start.startswith(magic):
            file.seek(0)
            with decompressed(file) as inner:
                yield inner


def _is_compressed(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    with archive.open(member) as inner:
        return inner.read(8).startswith((ZIP, *DECOMPRESSORS))
