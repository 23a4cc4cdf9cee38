"""Resolving what a user calls a sweep, a spec's path or a sweep's name, to the sweep itself."""

from collections.abc import Sequence
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path

from lengen_hpc.errors import InputError, suggestion, warn
from lengen_hpc.spec.labels import labels_in
from lengen_hpc.spec.spec import (
    SUFFIXES,
    LoadedSpec,
    load_spec,
    load_stored,
    name_error,
    sweep_name,
)
from lengen_hpc.store.folder import CHECKPOINTS, SweepFolder, sweep_names
from lengen_hpc.store.manifest import Header, read_header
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
    """Return the sweep as last submitted.

    If it was never submitted, raise an error if `submitted` is set, or else build it from its spec.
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
    """Return a submitted sweep. Given its spec's file, it has the labels that are there now."""
    sweep = open_sweep(reference, root, submitted=True, study=study)
    if not (path := Path(reference)).is_file():
        return sweep
    return replace(sweep, spec=sweep.spec.model_copy(update={"labels": labels_in(path)}))


def open_spec(
    reference: str | Path,
    root: Path,
    overrides: Sequence[str],
    name: str | None,
    workdir: Path | None = None,
) -> tuple[LoadedSpec, Path]:
    """Load a spec from its file or by its sweep's name, and choose the working directory.

    That directory is `workdir`, else the one of the sweep's first `submit`, else the current one.
    """
    path = Path(reference)
    is_name = not path.is_file() and str(reference) in sweep_names(root)
    own_name = str(reference) if is_name else name
    with suppress(InputError):  # Loading the spec reports this error, with all the others.
        own_name = sweep_name(path) if own_name is None else own_name
    folder = SweepFolder(root, own_name or "")
    header = None if name_error(folder.name) else read_header(folder)
    workdir = workdir or choose_workdir(folder, header)
    path = path if workdir == Path.cwd() else path.absolute()
    with chdir(workdir):
        try:
            if header and is_name:
                name = folder.name if name is None else name
                return load_stored(header.spec, overrides, name), workdir
            loaded = load_spec(path, overrides, name)
        except InputError as error:
            raise _with_study_change(error, folder) if header else error from None
    if header:
        check_same_study(folder, header.spec, loaded.spec)
    return loaded, workdir


def choose_workdir(folder: SweepFolder, header: Header | Sweep | None) -> Path:
    """Return the directory to submit from, and warn if it is not the one the user may expect."""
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
    """Return the sweep that contains a path, or else the only sweep under the root."""
    for path in (Path(identifier), root / identifier):
        for parent in path.absolute().parents if path.exists() else ():
            folder = SweepFolder(parent.parent.parent.resolve(), parent.name)
            if parent.parent.name == CHECKPOINTS and folder.exists():
                return open_sweep(folder.name, folder.root, study="optional")
    names = sweep_names(root)
    if len(names) == 1:
        return open_sweep(names[0], root, study="optional")
    have = f"the sweeps {', '.join(names)}" if names else "no sweep"
    raise InputError(f"say which sweep {identifier or 'it'} is in: {root} has {have}")


def _with_study_change(error: InputError, folder: SweepFolder) -> InputError:
    """Extend a spec's errors with the change to its study that may have caused them."""
    with suppress(InputError):
        try:
            read_sweep(folder, workdir=Path.cwd())
        except StudyChangedError as change:
            return InputError(f"{error}\n{change}")
    return error
