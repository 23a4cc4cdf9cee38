"""Finding the sweep that a user refers to, by the path of its spec or by its name."""

from collections.abc import Sequence
from contextlib import chdir, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lengen_hpc.errors import InputError, suggestion, warn
from lengen_hpc.spec.document import ErrorList, Origin
from lengen_hpc.spec.labels import labels_in
from lengen_hpc.spec.outputs import OUTPUTS, outputs_in
from lengen_hpc.spec.source import digests_of
from lengen_hpc.spec.spec import (
    SUFFIXES,
    LoadedSpec,
    Spec,
    load_spec,
    load_stored,
    name_error,
    sweep_name,
)
from lengen_hpc.store.folder import CHECKPOINTS, SweepFolder, sweep_names
from lengen_hpc.store.manifest import Header, Manifest, read_header, read_manifest
from lengen_hpc.store.spec_file import is_stored_spec, read_source
from lengen_hpc.store.study_changes import StudyChangedError
from lengen_hpc.store.sweep import (
    StudyUse,
    Sweep,
    check_same_study,
    first_workdir,
    read_sweep,
    revise_sweep,
    usable_workdir,
)


def open_sweep(
    reference: str | Path, root: Path, *, submitted: bool = False, study: StudyUse = "required"
) -> Sweep:
    """Return a sweep as it was last submitted. `reference` is a sweep's name or a spec's path.

    If the spec was never submitted, return a new sweep that exists only in memory. With
    `submitted=True`, raise InputError instead.
    """
    path = Path(reference)
    if path.is_file():
        folder = SweepFolder(root, sweep_name(path))
        if sweep := read_sweep(folder, study):
            return sweep
        if submitted:
            raise InputError(f'"{folder.name}" has not been submitted under {root}')
        return revise_sweep(folder, None, load_spec(path))

    name = str(reference)
    if not name_error(name) and (sweep := read_sweep(SweepFolder(root, name), study)):
        return sweep
    names = sweep_names(root)
    hint = suggestion(name, names) if names else "is --root right?"
    raise InputError(f"{name} is neither a spec file nor a sweep under {root}; {hint}")


def open_for_report(reference: str | Path, root: Path, study: StudyUse = "required") -> Sweep:
    """Return a submitted sweep. Given a spec file, use that file's labels and outputs."""
    sweep = open_sweep(reference, root, submitted=True, study=study)
    path = Path(reference)
    if not path.is_file():
        return sweep
    current = {"labels": labels_in(path)}
    source = read_source(sweep.folder)
    if not (source and any(text.strip().startswith(OUTPUTS) for text in source.overrides)):
        current[OUTPUTS] = outputs_in(path)
    return replace(sweep, spec=sweep.spec.model_copy(update=current))


def open_spec(
    reference: str | Path,
    root: Path,
    overrides: Sequence[str],
    name: str | None,
    workdir: Path | None = None,
) -> tuple[LoadedSpec, Path]:
    """Load a spec, given its path or a sweep's name. Return the spec and the working directory.

    The working directory is `workdir` if given. Otherwise it is the directory where the sweep was
    first submitted, or the current directory for a new sweep.
    """
    path = Path(reference)
    is_name = not path.is_file() and str(reference) in sweep_names(root)
    folder_name = str(reference) if is_name else name
    with suppress(InputError):  # Loading the spec reports this error, with all the others.
        folder_name = sweep_name(path) if folder_name is None else folder_name
    folder = SweepFolder(root, folder_name or "")
    header = None if name_error(folder.name) else read_header(folder)
    is_name |= header is not None and is_stored_spec(folder, header.spec, path)
    workdir = workdir or choose_workdir(folder, header)
    path = path if workdir == Path.cwd() else path.absolute()
    stored = partial(_stored_params, folder) if header else tuple
    with chdir(workdir):
        try:
            if header and is_name:
                name = folder.name if name is None else name
                loaded = load_stored(header.spec, overrides, name, stored)
                return _with_earlier_source(loaded, folder, header.spec, overrides), workdir
            loaded = load_spec(path, overrides, name, stored)
        except InputError as error:
            explained = _with_study_change(error, folder) if header else error
            raise explained from None
    if header:
        check_same_study(folder, header.spec, loaded.spec)
    return loaded, workdir


def _with_earlier_source(
    loaded: LoadedSpec, folder: SweepFolder, stored: Spec, overrides: Sequence[str]
) -> LoadedSpec:
    """Give a spec that is submitted by name the file that it came from, and any new `--set`."""
    source = read_source(folder)
    if source and overrides:
        before = digests_of(stored.document(Origin(folder.name), ErrorList()))
        source = source.overridden(overrides, before, loaded.digests)
    return replace(loaded, source=source)


def _stored_params(folder: SweepFolder) -> list[dict[str, Any]]:
    manifest = read_manifest(folder, Manifest)
    return [task.params for task in manifest.tasks if task.in_spec] if manifest else []


def choose_workdir(folder: SweepFolder, header: Header | Sweep | None) -> Path:
    """Return the directory where the sweep was first submitted, or else the current directory.

    If the sweep runs the user's own code, warn when the first directory is gone, or is not the
    current one.
    """
    first = first_workdir(folder, header)
    workdir = usable_workdir(first)
    if header and first and header.spec.names_own_code:
        if workdir != first:
            warn(f"The folder of the first submit, {first}, is gone; using the current one.")
        elif workdir != Path.cwd():
            warn(
                f"Your code and relative paths are taken from {workdir}, the folder of the first "
                "submit. `submit --workdir DIR` chooses another."
            )
    return workdir


def is_sweep(reference: str, root: Path) -> bool:
    path = Path(reference)
    return reference in sweep_names(root) or path.suffix in SUFFIXES


def sweep_of(identifier: str, root: Path) -> Sweep:
    """Return the sweep whose folder contains the path `identifier`.

    If no folder does, and `root` has exactly one sweep, return that sweep.
    """
    for path in (Path(identifier), root / identifier):
        for parent in path.absolute().parents if path.exists() else ():
            folder = SweepFolder(parent.parent.parent.resolve(), parent.name)
            if parent.parent.name == CHECKPOINTS and folder.exists():
                return open_sweep(folder.name, folder.root, study="optional")
    names = sweep_names(root)
    if len(names) == 1:
        return open_sweep(names[0], root, study="optional")
    contents = f"the sweeps {', '.join(names)}" if names else "no sweep"
    raise InputError(f"say which sweep {identifier or 'the task'} is in: {root} has {contents}")


def _with_study_change(error: InputError, folder: SweepFolder) -> InputError:
    """Return the spec's error, with a note if the study has changed since the last submit."""
    with suppress(InputError):
        try:
            read_sweep(folder, workdir=Path.cwd())
        except StudyChangedError as change:
            return InputError(f"{error}\n{change}")
    return error
