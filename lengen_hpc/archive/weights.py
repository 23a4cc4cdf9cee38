"""The weights of an export. No file is ever held in memory whole, and none is unpickled."""

import hashlib
import pickletools
import shutil
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lengen_hpc.archive.redaction import Redactor
from lengen_hpc.archive.scanning import find_in_file
from lengen_hpc.archive.staging import COPY_BYTES, Staging
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.weights import removed_weights, weight_files

PICKLE = "/data.pkl"
"""The member of a checkpoint of torch that has everything except the tensors' values."""
MAX_PICKLE_BYTES = 2**26
TEXT_OPCODE = "BINUNICODE"


def add_weights(staging: Staging, sweep: Sweep, task: Task, redactor: Redactor) -> None:
    """Add a task's weights. A checkpoint of torch gets its texts cleaned, such as a path."""
    folder = sweep.path_of(task)
    if record := removed_weights(folder):
        for name in record.files:
            staging.left_out[sweep.folder.relative(folder / name)] = "`clean --weights` removed it"
    for path in weight_files(folder):
        copy = staging.folder.path / redactor.text(str(path.relative_to(sweep.folder.path)))
        if _write_cleaned(path, copy, lambda text: redactor.text(redactor.secrets.in_text(text))):
            # A later stage's checkpoint may name this one by its hash.
            redactor.new_hashes[_sha256(path)] = _sha256(copy)
            add_unchanged(staging, sweep, path, redactor, copy)
        else:
            add_unchanged(staging, sweep, path, redactor)


def add_unchanged(
    staging: Staging, sweep: Sweep, path: Path, redactor: Redactor, cleaned: Path | None = None
) -> None:
    """Add a large file of the sweep, or its `cleaned` copy, unless it holds what must stay out."""
    with (cleaned or path).open("rb") as file:
        finding = find_in_file(file, redactor.literals())
    if finding:
        staging.left_out[sweep.folder.relative(path)] = f"it holds {finding.kind}"
    else:
        name = redactor.text(str(path.relative_to(sweep.folder.path)))
        staging.add_weights(staging.folder.path / name, cleaned or path)


def _write_cleaned(path: Path, copy: Path, clean: Callable[[str], str]) -> bool:
    """Copy a checkpoint with its texts cleaned. Return False if there is nothing to change."""
    with suppress(zipfile.BadZipFile, ValueError), zipfile.ZipFile(path) as original:
        members = original.infolist()
        pickles = {
            member.filename: cleaned
            for member in members
            if member.filename.endswith(PICKLE) and member.file_size <= MAX_PICKLE_BYTES
            if (cleaned := _cleaned_pickle(original.read(member), clean))
        }
        if not pickles:
            return False
        copy.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(copy, "w") as new:
            for member in members:
                header = zipfile.ZipInfo(clean(member.filename))
                if member.filename in pickles:
                    new.writestr(header, pickles[member.filename])
                    continue
                header.file_size = member.file_size
                with original.open(member) as source, new.open(header, "w") as target:
                    shutil.copyfileobj(source, target, COPY_BYTES)
        return True
    return False


def _cleaned_pickle(pickled: bytes, clean: Callable[[str], str]) -> bytes | None:
    """Return a pickle with other strings, or None if none changes or they cannot be replaced."""
    parts, end = [], 0
    for opcode, text, start in pickletools.genops(pickled):
        if opcode.name == "FRAME":  # A frame states its length. Torch's own protocol has none.
            return None
        if opcode.name == TEXT_OPCODE and start is not None and (new := clean(str(text))) != text:
            encoded = new.encode(errors="surrogatepass")
            parts += [pickled[end : start + 1], len(encoded).to_bytes(4, "little"), encoded]
            end = start + 5 + int.from_bytes(pickled[start + 1 : start + 5], "little")
    return b"".join([*parts, pickled[end:]]) if parts else None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
