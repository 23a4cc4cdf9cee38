"""Importing checkpoints that another program has trained, as a spec whose tasks score them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lengen_hpc.errors import InputError, LengenError, warn
from lengen_hpc.store.files import write_bytes
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.sweep import Sweep, read_sweep
from lengen_hpc.sweep.loader import built_in_studies, load_study
from lengen_hpc.sweep.spec import LoadedSpec, load_content


@dataclass(frozen=True)
class ImportedTree:
    loaded: LoadedSpec
    skipped: list[Path]


def import_tree(source: Path, folder: SweepFolder, overrides: Sequence[str]) -> ImportedTree:
    """Add the checkpoints under `source` to a sweep's spec, and warn of each skipped file."""
    paths = _checkpoints_in(source, folder)
    study_name = _study_of(paths, source)
    study = load_study(study_name)
    content = _spec_content(read_sweep(folder), study_name)
    entries, skipped = content.pop("include", []), []
    load_content(content, overrides, folder.name)  # Report a bad --set before reading any file.
    for path in paths:
        try:
            adopted = study.adopt(path)
        except (LengenError, OSError) as error:
            warn(f"Skipped: {error}")
            skipped.append(path)
            continue
        if (entry := {name: [value] for name, value in adopted.params.items()}) not in entries:
            entries.append(entry)
        for name, data in adopted.inputs.items():
            write_bytes(folder.inputs / name, data)
    if len(skipped) == len(paths):
        raise InputError(f"none of the files in {source} can be imported")
    return ImportedTree(
        load_content(content | {"include": entries}, overrides, folder.name), skipped
    )


def _checkpoints_in(source: Path, folder: SweepFolder) -> list[Path]:
    if not source.is_dir():
        raise InputError(f"{source} is not a folder")
    if any(
        own.resolve().is_relative_to(source.resolve()) for own in (folder.path, folder.analysis)
    ):
        raise InputError(
            f"the sweep would be written inside {source}, which must not change; "
            "choose another --root"
        )
    return sorted(path for path in source.rglob("[!.]*.pt") if not path.is_dir())


def _study_of(paths: Sequence[Path], source: Path) -> str:
    for name in built_in_studies():
        study = load_study(name)
        if any(study.read_checkpoint_name(path.name) for path in paths):
            return name
    raise InputError(f"{source} holds no .pt file with a name that any study knows")


def _spec_content(stored: Sweep | None, study_name: str) -> dict[str, Any]:
    if stored is None:
        return {"study": study_name}
    if stored.spec.study != study_name or stored.spec.grid or not stored.spec.include:
        raise InputError(f'"{stored.name}" is already another sweep; choose another --name')
    return stored.spec.content()
