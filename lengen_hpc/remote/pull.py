"""`pull`: copying a sweep's results to this machine, and making the tables here.

Making the tables here keeps them up to date, and means that the source machine needs no Python. The
files are first copied to a temporary folder, and then renamed into place.
"""

import re
import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from lengen_hpc.errors import InputError, suggestion, warn
from lengen_hpc.remote.sources import Source
from lengen_hpc.report.aggregate import analyse
from lengen_hpc.report.results import read_results
from lengen_hpc.snapshot.permissions import OWNER
from lengen_hpc.snapshot.sources import SOURCE_SUFFIX
from lengen_hpc.snapshot.stale import Staleness
from lengen_hpc.store.checks import PULLED_VERSIONS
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
from lengen_hpc.store.output_index import written_outputs
from lengen_hpc.store.sweep import Sweep, read_sweep
from lengen_hpc.store.task_files import ATTEMPTS, LOG, METRICS, RESULT, RESUME_NAME, read_result
from lengen_hpc.store.upgrade.snapshots import snapshot_files_to_pull


@dataclass(frozen=True)
class Pulled:
    """A pulled sweep's folder, the files that arrived, and the notes from making its tables."""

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
        raise _no_such_sweep(source, sweep)
    for name in names:
        if SweepFolder(root, name).journal.exists():
            raise InputError(
                f'a sweep "{name}" was submitted under {root}, and the pulled sweep would clash '
                "with it; choose another --root"
            )
    staging = temporary_sibling(root / "pull")
    staging.mkdir(mode=OWNER, parents=True)
    try:
        wanted = [path for name in names for path in _files_to_fetch(listing, name, checkpoints)]
        source.fetch(wanted, staging, like=root)
        _make_private(staging, private)
        folders = [(SweepFolder(staging, name), SweepFolder(root, name)) for name in names]
        for staged, local in folders:
            _check_same_sweep(staged, local, checkpoints)
        return [_install(staged, local, checkpoints) for staged, local in folders]
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _no_such_sweep(source: Source, sweep: str | None) -> InputError:
    hint = "give the folder that holds checkpoints/, or a sweep's folder in checkpoints/"
    if not sweep:
        return InputError(f"{source} has no sweep; {hint}")
    if names := {path.parts[1] for path in source.files(None).files if path.name == MANIFEST}:
        hint = suggestion(sweep, names)
    return InputError(f"{source} has no sweep {sweep}; {hint}")


def _files_to_fetch(
    listing: list[PurePosixPath], name: str, checkpoints: bool
) -> list[PurePosixPath]:
    """Choose which of the source's files to copy for the sweep `name`.

    With `checkpoints`, that includes the weights and other outputs of finished tasks. The paths in
    `listing` have the form `checkpoints/NAME/...` or `analysis/NAME/...`.
    """
    of_sweep = [
        path
        for path in listing
        if path.parts[1:2] == (name,) and not any(fnmatch(part, TEMPORARY) for part in path.parts)
    ]
    wanted = [path for path in of_sweep if path.parts[0] == ANALYSIS]
    by_folder: dict[str, list[PurePosixPath]] = defaultdict(list)
    for path in of_sweep:
        if path.parts[0] == CHECKPOINTS and len(path.parts) > 2:
            by_folder[path.parts[2] if len(path.parts) > 3 else ""].append(path)
    wanted += [path for path in by_folder.pop("", []) if not path.name.startswith(".")]
    wanted += [*by_folder.pop(DEPENDENCIES, []), *by_folder.pop(CHOICES, [])]
    wanted += sorted(path for path in by_folder.pop(REVISIONS, []) if path.parts[3].isdecimal())[
        -1:
    ]
    wanted += snapshot_files_to_pull(by_folder.pop(SNAPSHOTS, []))
    by_folder.pop(SET_ASIDE, None)
    remaining = (path for paths in by_folder.values() for path in paths)
    in_tasks = [pair for pair in map(_split_at_task, remaining) if pair]
    finished = {folder for folder, inner in in_tasks if inner == RESULT}
    for folder, inner in in_tasks:
        is_record = inner in (RESULT, METRICS) or inner.startswith(f"{ATTEMPTS}/")
        # Skip the other files of unfinished tasks, which may be removed during the copy.
        is_output = checkpoints and folder in finished and not re.fullmatch(RESUME_NAME, inner)
        if is_record or is_output:
            wanted.append(PurePosixPath(folder, inner))
    return wanted


def _split_at_task(path: PurePosixPath) -> tuple[str, str] | None:
    """Split a path into `(task folder, path within it)`. Return None if it is in no task folder."""
    match = re.fullmatch(r"([^/]+/[^/]+/(?:[^/]+/)*?task_\d+)/(.+)", str(path), re.DOTALL)
    return (match[1], match[2]) if match else None


def _make_private(staging: Path, private: list[PurePosixPath]) -> None:
    """Deny other users access to the code snapshots, and to the source's private folders."""
    folders = [staging / path for path in private if len(path.parts) > 2]
    for folder in (*folders, *staging.glob(f"{CHECKPOINTS}/*/{SNAPSHOTS}")):
        with suppress(FileNotFoundError):
            folder.chmod(OWNER)


def _is_another_sweep(staged: SweepFolder, local: SweepFolder) -> bool:
    here, there = read_header(local), read_header(staged)
    return bool(here and there and (here.uid != there.uid or here.revision > there.revision))


def _check_same_sweep(staged: SweepFolder, local: SweepFolder, checkpoints: bool) -> None:
    """Raise InputError if pulling would replace a different sweep that has the same name.

    There is no error if both the earlier pull and the current pull leave out the tasks' own files,
    such as weights and logs.
    """
    if _is_another_sweep(staged, local) and (checkpoints or any(local.path.rglob(LOG))):
        raise InputError(
            f"{local.path} holds another sweep of that name, or a newer copy than the source has; "
            "choose another --root"
        )


def _install(staged: SweepFolder, local: SweepFolder, checkpoints: bool) -> Pulled:
    """Make the tables of a sweep in the temporary folder, and move its files into `local`."""
    analysis_files, notes = _make_tables(staged)
    if not checkpoints:
        # Keep no copy of the user's files. Some may hold keys, and so be ignored by Git.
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
    earlier_outputs = written_outputs(local)
    analysis_files = list(map(move, analysis_files))
    for path in earlier_outputs.difference(analysis_files):
        path.unlink(missing_ok=True)
    task_files = list(map(move, task_files))
    return Pulled(local, analysis_files, task_files if checkpoints else [], notes)


def _outdated(staged: SweepFolder, local: SweepFolder) -> list[Path]:
    """Return the local paths from an earlier pull that are now out of date.

    For example, a task's folder is out of date if `redo` has run the task again at the source.
    """
    if _is_another_sweep(staged, local):
        return [path for path in local.path.iterdir() if path.name != SET_ASIDE]

    def training(folder: Path) -> object:
        """Return a value that identifies a task's training run, or None if it is unfinished."""
        result = read_result(folder)
        return result and (result.seconds, result.code[:1])  # Scoring again changes neither.

    manifest = read_manifest(local, Manifest)
    folders = [task.folder for task in manifest.tasks] if manifest else []
    outdated = []
    for folder in folders:
        pulled_before = training(local.path / folder)
        if pulled_before and pulled_before != training(staged.path / folder):
            outdated.append(local.path / folder)
    return outdated


def _set_aside(local: SweepFolder, paths: list[Path]) -> None:
    target = local.new_set_aside()
    for path in paths:
        target.mkdir(parents=True, exist_ok=True)
        path.rename(target / path.name)


def _make_tables(staged: SweepFolder) -> tuple[list[Path], list[str]]:
    """Make the tables and figures of a fetched sweep, and return their paths and any notes."""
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
    """Record which version of the user's code each run used.

    This must be done before `pull` deletes its copies of the user's source files.
    """
    if sweep and sweep.spec.names_own_code:
        finished, _ = read_results(sweep)
        Staleness(sweep).recorded_versions(finished).write(sweep.folder.path / PULLED_VERSIONS)
