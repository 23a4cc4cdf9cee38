"""Text corpora that tasks read.

A text is identified by its SHA-256 hash. The sweep stores a copy as `inputs/HASH.txt`.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from lengen_hpc.errors import DamagedFileError, SourceError
from lengen_hpc.snapshot.permissions import Copied

# Texts hold no NUL, so it can stand between the files of a folder.
SEPARATOR = "\0"
TIMEOUT_SECONDS = 30
KNOWN_TEXTS = {
    "tinyshakespeare": (
        "https://raw.githubusercontent.com/karpathy/char-rnn/"
        "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/input.txt",
        "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
    )
}


def _as_sha256(text: str) -> str:
    if len(text) != 64 or text.lower().strip("0123456789abcdef"):
        raise ValueError("is not a SHA-256 hash of 64 hexadecimal digits")
    return text.lower()


Sha256 = Annotated[str, AfterValidator(_as_sha256)]


@dataclass(frozen=True)
class Text:
    """A corpus from a file, a folder, a URL or a name in `KNOWN_TEXTS`. It is read at most once."""

    field: str
    """The name of the parameter that gives the source, such as `corpus`."""
    source: str
    given_sha256: str | None
    """The value of the matching hash parameter, such as `corpus_sha256`."""

    @property
    def url(self) -> str | None:
        if self.source in KNOWN_TEXTS:
            return KNOWN_TEXTS[self.source][0]
        return self.source if self.source.startswith(("https://", "http://")) else None

    @cached_property
    def sha256(self) -> str:
        """The text's SHA-256 hash.

        For a URL, the spec must give the hash, since nothing is downloaded just to compute one.
        """
        if not self.url:
            return _digest(self._content)
        _, known_sha256 = KNOWN_TEXTS.get(self.source, (None, None))
        if sha256 := self.given_sha256 or known_sha256:
            return sha256
        raise self.refusal(f"is a URL, so it needs {self.field}_sha256, the hash of its content")

    def read(self, inputs: Path | None = None) -> str:
        """Return the text. Use the sweep's stored copy if it is intact, or else read the source."""
        copy = _read_copy(inputs, self.given_sha256) if inputs and self.given_sha256 else None
        return self._text if copy is None else copy

    def files_to_store(self, inputs: Path) -> dict[str, bytes]:
        """Return the file that the sweep must store for this text, as `{file name: content}`.

        Return `{}` if the folder `inputs` already has an intact copy.
        """
        if self.given_sha256 and _read_copy(inputs, self.given_sha256) is not None:
            return {}
        return {f"{self.sha256}.txt": self._content}

    def refusal(self, complaint: str) -> SourceError:
        return SourceError(self.field, self.source, complaint)

    @cached_property
    def _text(self) -> str:
        return self._content.decode()

    @cached_property
    def _content(self) -> bytes:
        content = self._checked(self._download(self.url)) if self.url else self._from_disk()
        expected = self.sha256 if self.url else self.given_sha256
        if expected and _digest(content) != expected:
            raise self.refusal(
                f"has the SHA-256 hash {_digest(content)}, but {self.field}_sha256 is {expected}"
            )
        return content

    def _from_disk(self) -> bytes:
        try:
            path = Path(self.source).expanduser().absolute()
            if self.source and path.is_file():
                return Copied.of(self._checked(path.read_bytes()), path)
            if not (self.source and path.is_dir()):
                raise self.refusal(f"is not a file or a folder; looked for {path}")
            files = sorted(file for file in path.glob("[!.]*.txt") if file.is_file())
            parts = [
                self._checked(file.read_bytes(), f"holds {file.name}, which ") for file in files
            ]
        except (OSError, RuntimeError) as error:
            raise self.refusal(f"cannot be read: {error}") from None
        if not parts:
            raise self.refusal("is a folder with no .txt files")
        return Copied.of(SEPARATOR.encode().join(parts), *files)

    def _download(self, url: str) -> bytes:
        from http.client import HTTPException
        from urllib.request import urlopen

        try:
            with urlopen(url, timeout=TIMEOUT_SECONDS) as reply:
                return bytes(reply.read())
        except (OSError, HTTPException, ValueError) as error:
            raise self.refusal(
                f"cannot be fetched from {url} ({error}). Download it elsewhere, copy it here, "
                f"and write `{self.field}: PATH` in the spec; the tasks stay the same"
            ) from None

    def _checked(self, content: bytes, subject: str = "") -> bytes:
        try:
            text = content.decode()
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise self.refusal(
                f"{subject}is not UTF-8 text: line {line} has an invalid byte"
            ) from None
        if SEPARATOR in text:
            raise self.refusal(f"{subject}is not UTF-8 text: it has NUL bytes, as UTF-16 does")
        if not text.strip():
            raise self.refusal(f"{subject}is empty")
        return content


def read_stored_text(inputs: Path, sha256: str | None) -> str:
    """Return the sweep's copy of a text, for a running task."""
    text = _read_copy(inputs, sha256) if sha256 else None
    if text is None:
        raise DamagedFileError(
            f"{inputs}/{sha256}.txt is missing or damaged; run `resume` to restore it"
        )
    return text


def _read_copy(inputs: Path, sha256: str) -> str | None:
    path = inputs / f"{sha256}.txt"
    content = path.read_bytes() if path.is_file() else b""
    return content.decode() if _digest(content) == sha256 else None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
