"""Importing checkpoints that another program has trained.

Each checkpoint becomes an entry in a spec's `include`. The entry makes one task, which scores the
checkpoint's weights and does no training.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from lengen_hpc.errors import InputError, LengenError, warn
from lengen_hpc.snapshot.permissions import Copied, write_copy
from lengen_hpc.spec.spec import LoadedSpec, load_content
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.sweep import Sweep, read_sweep
from lengen_hpc.sweep.loader import built_in_studies, load_study

Entry = dict[str, list[Any]]
"""One item of a spec's `include`."""


@dataclass(frozen=True)
class ImportedTree:
    loaded: LoadedSpec
    skipped: list[Path]


def import_tree(source: Path, folder: SweepFolder, overrides: Sequence[str]) -> ImportedTree:
    """Add a task for each checkpoint under `source` to a sweep's spec, and return the spec.

    A file that cannot be imported is skipped with a warning.
    """
    paths = _checkpoints_in(source, folder)
    study_name = _study_of(paths, source)
    study = load_study(study_name)
    content = _spec_content(read_sweep(folder), study_name)
    stored = content.pop("include", [])
    load_content(content, overrides, folder.name)  # Report a bad --set before reading any file.
    imported, skipped = [], []
    for path in paths:
        try:
            adopted = study.adopt(path)
        except (LengenError, OSError) as error:
            warn(f"Skipped: {error}")
            skipped.append(path)
            continue
        # Use the manifest's JSON form, so that a second import recognizes the entry.
        entry = {name: [to_jsonable_python(value)] for name, value in adopted.params.items()}
        imported.append(entry)
        for name, data in adopted.inputs.items():
            if not (target := folder.inputs / name).is_file() or target.read_bytes() != data:
                write_copy(target, Copied.of(data, path))
    if len(skipped) == len(paths):
        raise InputError(f"none of the files in {source} can be imported")
    entries = _merged(stored, imported, study.replicates)
    return ImportedTree(
        load_content(content | {"include": entries}, overrides, folder.name), skipped
    )


def _merged(stored: Sequence[Entry], new: Sequence[Entry], keys: Sequence[str]) -> list[Entry]:
    """Add newly imported entries to a spec's stored `include`, with one entry per checkpoint.

    The values of `keys` identify a checkpoint's weights. If a stored entry and a new entry
    describe the same weights with different settings, the new entry replaces the stored one.
    """

    def weights(entry: Entry) -> list[Any]:
        return [entry.get(key) for key in keys]

    new_weights = [weights(entry) for entry in new] if keys else []
    entries = [entry for entry in stored if entry in new or weights(entry) not in new_weights]
    for entry in new:
        if entry not in entries:
            entries.append(entry)
    return entries


def _checkpoints_in(source: Path, folder: SweepFolder) -> list[Path]:
    if not source.is_dir():
        raise InputError(f"{source} is not a folder")
    outputs = (folder.path, folder.analysis)
    if any(output.resolve().is_relative_to(source.resolve()) for output in outputs):
        raise InputError(
            f"the sweep would be written inside {source}, but `import` never changes the folder "
            "that it reads; choose another --root"
        )
    return sorted(path for path in source.rglob("[!.]*.pt") if not path.is_dir())


def _study_of(paths: Sequence[Path], source: Path) -> str:
    for name in built_in_studies():
        study = load_study(name)
        if any(study.read_checkpoint_name(path.name) for path in paths):
            return name
    raise InputError(f"{source} holds no .pt file that is named like a study's checkpoint")


def _spec_content(stored: Sweep | None, study_name: str) -> dict[str, Any]:
    if stored is None:
        return {"study": study_name}
    if stored.spec.study != study_name or stored.spec.grid or not stored.spec.include:
        raise InputError(
            f'a different sweep is already called "{stored.name}", and these checkpoints cannot '
            "be added to it; choose another --name"
        )
    return stored.spec.content()
