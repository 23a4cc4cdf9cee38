"""Pulling a sweep: its results are copied, and its tables made from them here.

So the tables are fresh, and the other side needs no Python. All of it is put together in a
temporary folder first, and each file then takes its place by a rename.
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
    """One sweep, or all that the source has."""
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
        wanted = [path for name in names for path in _wanted(listing, name, checkpoints)]
        source.fetch(wanted, staging, like=root)
        folders = [(SweepFolder(staging, name), SweepFolder(root, name)) for name in names]
        for staged, home in folders:
            _check_same_sweep(staged, home)
        return [_install(staged, home, checkpoints) for staged, home in folders]
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _wanted(listing: list[PurePosixPath], name: str, checkpoints: bool) -> list[PurePosixPath]:
    own = [p for p in listing if p.parts[1:2] == (name,) and not _is_hidden(p)]
    stored = [path for path in own if path.parts[0] == CHECKPOINTS and len(path.parts) > 2]
    wanted = [path for path in own if path.parts[0] == ANALYSIS]
    wanted += [path for path in stored if len(path.parts) == 3]
    wanted += sorted(path for path in stored if path.parts[2] == REVISIONS)[-1:]
    wanted += [p for p in stored if p.parent.name == ATTEMPTS and p.parts[2] != SET_ASIDE]
    # An unfinished task's other files change as they are read.
    finished = {p.parent for p in stored if p.name == RESULT and p.parts[2] != SET_ASIDE}
    if not checkpoints:
        return wanted + [p for p in stored if p.parent in finished and p.name in (RESULT, METRICS)]
    whole = (path for path in stored if not finished.isdisjoint(path.parents))
    return wanted + [
        path
        for path in whole
        if not path.name.startswith("resume_") and path.parent.name != ATTEMPTS
    ]


def _is_hidden(path: PurePosixPath) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _check_same_sweep(staged: SweepFolder, home: SweepFolder) -> None:
    here, there = read_header(home), read_header(staged)
    if here and there and (here.uid != there.uid or here.revision > there.revision):
        raise InputError(
            f"{home.path} holds another sweep of that name, or a later copy; choose another --root"
        )


def _install(staged: SweepFolder, home: SweepFolder, checkpoints: bool) -> Pulled:
    analysis_files, notes = _make_tables(staged)
    task_files = [path for path in staged.path.rglob("[!.]*") if checkpoints and path.is_file()]
    # A result says that its task is whole, so it comes after the weights.
    task_files.sort(key=lambda path: path.name == RESULT)

    def move(path: Path) -> Path:
        place = home.root / path.relative_to(staged.root)
        place.parent.mkdir(parents=True, exist_ok=True)
        # `checkpoints/` is often a link to another file system, which a rename cannot cross.
        beside = Path(shutil.move(path, temporary_sibling(place)))
        beside.replace(place)
        beside.unlink(missing_ok=True)  # A rename does nothing between two links to one file.
        return place

    return Pulled(home, list(map(move, analysis_files)), list(map(move, task_files)), notes)


def _make_tables(staged: SweepFolder) -> tuple[list[Path], list[str]]:
    try:
        sweep = read_sweep(staged, workdir=Path.cwd())  # Never import what has been pulled.
    except InputError as error:
        warn(f"{error}\nSo its tables are as the source last aggregated them, and may be behind.")
        return [path for path in staged.analysis.rglob("*") if path.is_file()], []
    analysis = analyse(sweep) if sweep else None
    return (analysis.files, analysis.notes) if analysis else ([], [])
