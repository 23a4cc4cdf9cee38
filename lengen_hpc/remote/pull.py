"""Pulling a sweep: copying its results, and making its tables from them on this machine.

The tables are therefore up to date, and the source needs no Python. Everything is assembled in a
temporary folder first, and each file is then renamed into place.
"""

import re
import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from lengen_hpc.errors import InputError, suggestion, warn
from lengen_hpc.remote.sources import Source
from lengen_hpc.report.aggregate import analyse, read_results
from lengen_hpc.snapshot.permissions import OWNER
from lengen_hpc.snapshot.released import files_to_judge_by
from lengen_hpc.snapshot.sources import SOURCE_SUFFIX
from lengen_hpc.snapshot.stale import Staleness
from lengen_hpc.store.checks import PULLED_VERSIONS, PulledVersions
from lengen_hpc.store.files import TEMPORARY, temporary_sibling
from lengen_hpc.store.folder import (
    ANALYSIS,
    CHECKPOINTS,
    CHOICES,
    DEPENDENCIES,
    MANIFEST,
    REVISIONS,
    SET_ASIDE,
    SNAPSHOTS,
    SweepFolder,
)
from lengen_hpc.store.manifest import Manifest, read_header, read_manifest
from lengen_hpc.store.sweep import Sweep, read_sweep
from lengen_hpc.store.task_files import ATTEMPTS, LOG, METRICS, RESULT, RESUME_NAME, read_result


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
    listing, private = source.files(sweep)
    names = sorted({path.parts[1] for path in listing if path.parts[2:] == (MANIFEST,)})
    if not names:
        known = (
            {p.parts[1] for p in source.files(None).files if p.name == MANIFEST} if sweep else set()
        )
        hint = suggestion(str(sweep), known) if known else "give a root, or a sweep's folder in one"
        raise InputError(f"{source} has no sweep{f' {sweep}' if sweep else ''}; {hint}")
    for name in names:
        if SweepFolder(root, name).journal.exists():
            raise InputError(
                f'a sweep "{name}" was submitted under {root}, and pulling would mix the two; '
                "choose another --root"
            )
    staging = temporary_sibling(root / "pull")
    staging.mkdir(mode=OWNER, parents=True)
    try:
        wanted = [path for name in names for path in _files_to_fetch(listing, name, checkpoints)]
        source.fetch(wanted, staging, like=root)
        _close(staging, private)
        folders = [(SweepFolder(staging, name), SweepFolder(root, name)) for name in names]
        for staged, local in folders:
            _check_same_sweep(staged, local, checkpoints)
        return [_install(staged, local, checkpoints) for staged, local in folders]
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _files_to_fetch(
    listing: list[PurePosixPath], name: str, checkpoints: bool
) -> list[PurePosixPath]:
    """Select from the source's files, whose paths are `checkpoints/NAME/...` or `analysis/...`."""
    own = [path for path in listing if path.parts[1:2] == (name,) and not path.match(TEMPORARY)]
    wanted = [path for path in own if path.parts[0] == ANALYSIS]
    parts: dict[str, list[PurePosixPath]] = defaultdict(list)
    for path in own:
        if path.parts[0] == CHECKPOINTS and len(path.parts) > 2:
            parts[path.parts[2] if len(path.parts) > 3 else ""].append(path)
    wanted += [path for path in parts.pop("", []) if not path.name.startswith(".")]
    wanted += [*parts.pop(DEPENDENCIES, []), *parts.pop(CHOICES, [])]
    wanted += sorted(path for path in parts.pop(REVISIONS, []) if path.parts[3].isdecimal())[-1:]
    wanted += files_to_judge_by(parts.pop(SNAPSHOTS, []))
    parts.pop(SET_ASIDE, None)
    in_tasks = [
        pair for paths in parts.values() for path in paths if (pair := _split_at_task(path))
    ]
    finished = {folder for folder, inner in in_tasks if inner == RESULT}
    for folder, inner in in_tasks:
        is_record = inner in (RESULT, METRICS) or inner.startswith(f"{ATTEMPTS}/")
        # Skip the other files of unfinished tasks, which may be removed during the copy.
        if is_record or (
            checkpoints and folder in finished and not re.fullmatch(RESUME_NAME, inner)
        ):
            wanted.append(PurePosixPath(folder, inner))
    return wanted


def _split_at_task(path: PurePosixPath) -> tuple[str, str] | None:
    """Return the task's folder that a file is in, and its path from there."""
    match = re.fullmatch(r"([^/]+/[^/]+/(?:[^/]+/)*?task_\d+)/(.+)", str(path), re.DOTALL)
    return (match[1], match[2]) if match else None


def _close(staging: Path, private: list[PurePosixPath]) -> None:
    """Make private the folders that are so at the source, and the copies of the user's code."""
    folders = [staging / path for path in private if len(path.parts) > 2]
    for folder in (*folders, *staging.glob(f"{CHECKPOINTS}/*/{SNAPSHOTS}")):
        with suppress(FileNotFoundError):
            folder.chmod(OWNER)


def _is_another_sweep(staged: SweepFolder, local: SweepFolder) -> bool:
    here, there = read_header(local), read_header(staged)
    return bool(here and there and (here.uid != there.uid or here.revision > there.revision))


def _check_same_sweep(staged: SweepFolder, local: SweepFolder, checkpoints: bool) -> None:
    """Only a copy without its tasks' own files gives way to another sweep of its name."""
    if _is_another_sweep(staged, local) and (checkpoints or any(local.path.rglob(LOG))):
        raise InputError(
            f"{local.path} holds another sweep of that name, or a later copy; choose another --root"
        )


def _install(staged: SweepFolder, local: SweepFolder, checkpoints: bool) -> Pulled:
    """Make a staged sweep's tables, and move its files into place."""
    analysis_files, notes = _make_tables(staged)
    if not checkpoints:  # Git may ignore some of them, since they hold keys.
        shutil.rmtree(staged.snapshots, ignore_errors=True)
        for path in staged.dependencies.glob(f"*{SOURCE_SUFFIX}"):
            path.unlink()
    _set_aside(local, _outdated(staged, local))
    files = (path for path in staged.path.rglob("*") if path.is_file())
    task_files = [
        path for path in files if not (path.parent == staged.path and path.name[0] == ".")
    ]
    # A result marks its task as complete, so it is moved after the weights.
    task_files.sort(key=lambda path: path.name == RESULT)

    def move(path: Path) -> Path:
        target = local.root / path.relative_to(staged.root)
        for folder in reversed(path.relative_to(staged.root).parents):
            if not (local.root / folder).exists():
                (local.root / folder).mkdir(mode=(staged.root / folder).stat().st_mode)
        # `checkpoints/` is often a link to another file system, which a rename cannot cross.
        temporary = Path(shutil.move(path, temporary_sibling(target)))
        temporary.replace(target)
        temporary.unlink(missing_ok=True)  # A rename is a no-op for two links to one file.
        return target

    local.create()
    analysis_files, task_files = (list(map(move, each)) for each in (analysis_files, task_files))
    return Pulled(local, analysis_files, task_files if checkpoints else [], notes)


def _outdated(staged: SweepFolder, local: SweepFolder) -> list[Path]:
    """Return what an earlier pull has left that the source no longer has, as after a `redo`."""
    if _is_another_sweep(staged, local):
        return [path for path in local.path.iterdir() if path.name != SET_ASIDE]

    def training(folder: Path) -> object:
        result = read_result(folder)
        return result and (result.seconds, result.code[:1])  # Scoring again changes neither.

    manifest = read_manifest(local, Manifest)
    folders = [task.folder for task in manifest.tasks] if manifest else []
    return [
        local.path / folder
        for folder in folders
        if (here := training(local.path / folder)) and here != training(staged.path / folder)
    ]


def _set_aside(local: SweepFolder, paths: list[Path]) -> None:
    target = local.new_set_aside()
    for path in paths:
        target.mkdir(parents=True, exist_ok=True)
        path.rename(target / path.name)


def _make_tables(staged: SweepFolder) -> tuple[list[Path], list[str]]:
    """Aggregate a staged sweep, and return the analysis files and the notes."""
    try:
        sweep = read_sweep(staged, workdir=Path.cwd())  # Never import pulled code.
    except InputError as error:
        warn(f"{error}\nThe source's own tables were copied instead, and may be out of date.")
        _record_versions(read_sweep(staged, "unused", workdir=Path.cwd()))
        return [path for path in staged.analysis.rglob("*") if path.is_file()], []
    _record_versions(sweep)
    analysis = analyse(sweep) if sweep else None
    return (analysis.files, analysis.notes) if analysis else ([], [])


def _record_versions(sweep: Sweep | None) -> None:
    """Sort the runs into versions now, while the sources that tell them apart are here."""
    if sweep and sweep.spec.names_own_code:
        finished, _ = read_results(sweep)
        numbers, differing = Staleness(sweep).versions(finished)
        by_task = {task.number: number for (task, _), number in zip(finished, numbers, strict=True)}
        PulledVersions(numbers=by_task, differing=differing).write(
            sweep.folder.path / PULLED_VERSIONS
        )
