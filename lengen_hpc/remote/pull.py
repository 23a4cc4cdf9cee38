"""Pulling a sweep: copying its results, and making its tables from them on this machine.

The tables are therefore up to date, and the source needs no Python. Everything is assembled in a
temporary folder first, and each file is then renamed into place.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from lengen_hpc.errors import InputError, suggestion, warn
from lengen_hpc.remote.sources import Source
from lengen_hpc.report.analysis import analyse
from lengen_hpc.store.files import temporary_sibling
from lengen_hpc.store.folder import (
    ANALYSIS,
    CHECKPOINTS,
    MANIFEST,
    REVISIONS,
    SET_ASIDE,
    SweepFolder,
)
from lengen_hpc.store.manifest import read_header
from lengen_hpc.store.sweep import read_sweep
from lengen_hpc.store.task_files import ATTEMPTS, METRICS, RESULT


@dataclass(frozen=True)
class Pulled:
    folder: SweepFolder
    analysis_files: list[Path]
    task_files: list[Path]
    notes: list[str]


def pull_sweeps(
    source: Source, sweep: str | None, root: Path, *, checkpoints: bool
) -> list[Pulled]:
    """Pull one sweep, or all of the source's sweeps if `sweep` is None."""
    listing = source.files(sweep)
    names = sorted({path.parts[1] for path in listing if path.parts[2:] == (MANIFEST,)})
    if not names:
        known = {p.parts[1] for p in source.files(None) if p.name == MANIFEST} if sweep else set()
        hint = suggestion(str(sweep), known) if known else "give a root, or a sweep's folder in one"
        raise InputError(f"{source} has no sweep{f' {sweep}' if sweep else ''}; {hint}")
    for name in names:
        if SweepFolder(root, name).journal.exists():
            raise InputError(
                f'a sweep "{name}" was submitted under {root}, and pulling would mix the two; '
                "choose another --root"
            )
    staging = temporary_sibling(root / "pull")
    staging.mkdir(parents=True)
    try:
        wanted = [path for name in names for path in _files_to_fetch(listing, name, checkpoints)]
        source.fetch(wanted, staging, like=root)
        folders = [(SweepFolder(staging, name), SweepFolder(root, name)) for name in names]
        for staged, local in folders:
            _check_same_sweep(staged, local)
        return [_install(staged, local, checkpoints) for staged, local in folders]
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _files_to_fetch(
    listing: list[PurePosixPath], name: str, checkpoints: bool
) -> list[PurePosixPath]:
    """Select from the source's files, whose paths are `checkpoints/NAME/...` or `analysis/...`."""
    own = [path for path in listing if path.parts[1:2] == (name,) and not _is_hidden(path)]
    stored = [path for path in own if path.parts[0] == CHECKPOINTS and len(path.parts) > 2]
    current = [path for path in stored if path.parts[2] != SET_ASIDE]
    wanted = [path for path in own if path.parts[0] == ANALYSIS]
    wanted += [path for path in stored if len(path.parts) == 3]
    wanted += sorted(path for path in stored if path.parts[2] == REVISIONS)[-1:]
    wanted += [path for path in current if path.parent.name == ATTEMPTS]
    # Skip the other files of unfinished tasks, which may change during the copy.
    finished = {path.parent for path in current if path.name == RESULT}
    if not checkpoints:
        return wanted + [p for p in stored if p.parent in finished and p.name in (RESULT, METRICS)]
    return wanted + [
        path
        for path in stored
        if not finished.isdisjoint(path.parents)
        and not path.name.startswith("resume_")
        and path.parent.name != ATTEMPTS
    ]


def _is_hidden(path: PurePosixPath) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _check_same_sweep(staged: SweepFolder, local: SweepFolder) -> None:
    here, there = read_header(local), read_header(staged)
    if here and there and (here.uid != there.uid or here.revision > there.revision):
        raise InputError(
            f"{local.path} holds another sweep of that name, or a later copy; choose another --root"
        )


def _install(staged: SweepFolder, local: SweepFolder, checkpoints: bool) -> Pulled:
    """Make a staged sweep's tables, and move its files into place."""
    analysis_files, notes = _make_tables(staged)
    task_files = [path for path in staged.path.rglob("[!.]*") if checkpoints and path.is_file()]
    # A result marks its task as complete, so it is moved after the weights.
    task_files.sort(key=lambda path: path.name == RESULT)

    def move(path: Path) -> Path:
        target = local.root / path.relative_to(staged.root)
        target.parent.mkdir(parents=True, exist_ok=True)
        # `checkpoints/` is often a link to another file system, which a rename cannot cross.
        temporary = Path(shutil.move(path, temporary_sibling(target)))
        temporary.replace(target)
        temporary.unlink(missing_ok=True)  # A rename is a no-op for two links to one file.
        return target

    return Pulled(local, list(map(move, analysis_files)), list(map(move, task_files)), notes)


def _make_tables(staged: SweepFolder) -> tuple[list[Path], list[str]]:
    """Aggregate a staged sweep, and return the analysis files and the notes."""
    try:
        sweep = read_sweep(staged, workdir=Path.cwd())  # Never import pulled code.
    except InputError as error:
        warn(f"{error}\nThe source's own tables were copied instead, and may be out of date.")
        return [path for path in staged.analysis.rglob("*") if path.is_file()], []
    analysis = analyse(sweep) if sweep else None
    return (analysis.files, analysis.notes) if analysis else ([], [])
