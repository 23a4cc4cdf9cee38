"""`analysis/NAME/outputs/index.json`: how each of a spec's `outputs` was made."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.spec.outputs import INDEX
from lengen_hpc.store.files import Record
from lengen_hpc.store.folder import SweepFolder


class IndexEntry(BaseModel):
    command: str
    """The command that makes the same file by hand."""
    caption: str | None = None
    runs: list[str] = Field(default_factory=list)
    """The IDs of the tasks whose results are in the file."""
    numbers: str | None = None
    """For a plot, the name of the CSV file with its numbers."""
    error: str | None = None
    """Why the file could not be made."""


class OutputIndex(Record):
    outputs: dict[str, IndexEntry]


def written_outputs(folder: SweepFolder) -> set[Path]:
    """Return the index and the files that it lists. A user's other files there are not ours."""
    path = folder.outputs / INDEX
    with suppress(DamagedFileError):
        if index := OutputIndex.read(path):
            names = [*index.outputs, *(entry.numbers for entry in index.outputs.values())]
            return {path, *(folder.outputs / Path(name).name for name in names if name)}
    return set()
