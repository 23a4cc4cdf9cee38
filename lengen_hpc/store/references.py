"""From what a user calls a sweep (its spec's path, or its name) to the sweep."""

from collections.abc import Sequence
from contextlib import chdir, suppress
from pathlib import Path

from lengen_hpc.errors import InputError, suggestion, warn
from lengen_hpc.store.folder import CHECKPOINTS, SweepFolder, sweep_names
from lengen_hpc.store.manifest import Header, read_header
from lengen_hpc.store.study_changes import StudyChangedError
from lengen_hpc.store.sweep import (
    StudyNeed,
    Sweep,
    check_same_study,
    first_workdir,
    read_sweep,
    revise_sweep,
    usable_workdir,
)
from lengen_hpc.sweep.loader import is_built_in
from lengen_hpc.sweep.spec import (
    SUFFIXES,
    LoadedSpec,
    load_content,
    load_spec,
    name_fault,
    sweep_name,
)


def open_sweep(
    reference: str | Path, root: Path, *, submitted: bool = False, study: StudyNeed = "required"
) -> Sweep:
    """The sweep as last submitted; else, unless `submitted`, as its spec would make it."""
    path = Path(reference)
    if path.is_file():
        folder = SweepFolder(root, sweep_name(path))
        if sweep := read_sweep(folder, study):
            return sweep
        if submitted:
            raise InputError(f'"{folder.name}" has not been submitted under {root}')
        return revise_sweep(folder, None, load_spec(path))

    name = str(reference)
    if not name_fault(name) and (sweep := read_sweep(SweepFolder(root, name), study)):
        return sweep
    names = sweep_names(root)
    hint = suggestion(name, names) if names else "is --root right?"
    raise InputError(f"{name} is neither a spec file nor a sweep under {root}; {hint}")


def open_spec(
    reference: str | Path,
    root: Path,
    overrides: Sequence[str],
    name: str | None,
    workdir: Path | None = None,
) -> tuple[LoadedSpec, Path]:
    """A spec's file, or by a sweep's name its spec as last submitted; and the folder to work in.

    That is `workdir`, else the folder of the sweep's first `submit`, else the current one.
    """
    path = Path(reference)
    is_name = not path.is_file() and str(reference) in sweep_names(root)
    own_name = str(reference) if is_name else name
    with suppress(InputError):  # Loading the spec gives this mistake again, with all the others.
        own_name = sweep_name(path) if own_name is None else own_name
    folder = SweepFolder(root, own_name or "")
    header = None if name_fault(folder.name) else read_header(folder)
    workdir = workdir or choose_workdir(folder, header)
    path = path if workdir == Path.cwd() else path.absolute()
    with chdir(workdir):
        try:
            if header and is_name:
                name = folder.name if name is None else name
                return load_content(header.spec.content(), overrides, name), workdir
            loaded = load_spec(path, overrides, name)
        except InputError as error:
            raise _with_study_change(error, folder) if header else error from None
    if header:
        check_same_study(folder, header.spec, loaded.spec)
    return loaded, workdir


def choose_workdir(folder: SweepFolder, header: Header | Sweep | None) -> Path:
    """The folder to send a sweep's tasks from. The user is told if it may come as a surprise."""
    first = first_workdir(folder, header)
    workdir = usable_workdir(first)
    if header and first and not is_built_in(header.spec.study):
        if workdir != first:
            warn(f"The folder of the first submit, {first}, is gone; this one takes its place.")
        elif workdir != Path.cwd():
            warn(
                f"The study and relative paths are taken from {workdir}, the folder of the first "
                "submit. `submit --workdir DIR` chooses another."
            )
    return workdir


def _with_study_change(error: InputError, folder: SweepFolder) -> InputError:
    """A spec's mistakes, and after them the change of its study from which they may follow."""
    with suppress(InputError):
        try:
            read_sweep(folder, workdir=Path.cwd())
        except StudyChangedError as change:
            return InputError(f"{error}\n{change}")
    return error


def is_sweep(reference: str, root: Path) -> bool:
    path = Path(reference)
    return reference in sweep_names(root) or path.suffix in SUFFIXES


def sweep_of(identifier: str, root: Path) -> Sweep:
    """The sweep that a path lies in; else the root's only one. Its study is optional."""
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
