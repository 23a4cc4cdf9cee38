"""The inputs of an export: the texts and starting weights that `submit` has stored for the jobs."""

from collections.abc import Iterator
from pathlib import Path

from lengen_hpc.archive.code import IGNORED, OUTSIDE
from lengen_hpc.archive.redaction import Redactor
from lengen_hpc.archive.staging import Staging
from lengen_hpc.archive.weights import add_unchanged
from lengen_hpc.snapshot import git
from lengen_hpc.snapshot.stale import FinishedRuns
from lengen_hpc.store.dependency_names import absolute
from lengen_hpc.store.files import names_in
from lengen_hpc.store.secrets import texts_in
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.weights import WEIGHT_SUFFIXES
from lengen_hpc.sweep.params import Role, fields_with

ONLY_WITH_WEIGHTS = "it holds weights, which go in only with --weights"
NOT_AN_INPUT = "it is not stored with the sweep"


def add_inputs(
    staging: Staging,
    sweep: Sweep,
    runs: FinishedRuns,
    workdir: Path,
    redactor: Redactor,
    *,
    with_weights: bool,
) -> None:
    """Add each input that the runs name by its hash, unless it comes from a private file."""
    by_hash = {Path(name).stem: name for name in names_in(sweep.folder.inputs)}
    uses = {
        (tuple(_local_sources(task, workdir)), tuple(_hashes_in(task, by_hash))) for task, _ in runs
    }
    repository = git.repository_of(workdir) if uses - {((), ())} and workdir.is_dir() else None
    for sources, hashes in sorted(uses):
        reasons = {source: _why_private(source, workdir, repository) for source in sources}
        reason = next(filter(None, reasons.values()), None)
        names = [by_hash[digest] for digest in hashes]
        for name in names:
            is_weights = name.endswith(WEIGHT_SUFFIXES)
            if is_weights and not with_weights:
                staging.left_out[", ".join(sources) or name] = ONLY_WITH_WEIGHTS
            elif is_weights or not reason:
                add_unchanged(staging, sweep, sweep.folder.inputs / name, redactor)
        for source in sources:
            is_folder = absolute(source, workdir).is_dir() and len(sources) > len(names)
            is_in = any(staging.folder.inputs / name in staging.files for name in names)
            if is_folder or not is_in:
                staging.left_out.setdefault(source, reasons[source] or reason or NOT_AN_INPUT)


def _local_sources(task: Task, workdir: Path) -> Iterator[str]:
    """Yield the values of the task's input parameters that are paths, and not names or URLs."""
    values = task.description()
    for name in fields_with(type(task.params), Role.SOURCE):
        source = str(values.get(name) or "")
        if source.startswith((".", "/", "~")) or (source and (workdir / source).exists()):
            yield source


def _hashes_in(task: Task, by_hash: dict[str, str]) -> Iterator[str]:
    if by_hash:
        yield from (text for text in texts_in(vars(task.params)) if text in by_hash)


def _why_private(source: str, workdir: Path, repository: Path | None) -> str | None:
    path = absolute(source, workdir) if source[0] != "~" else Path(source).expanduser()
    if not path.resolve().is_relative_to(repository or workdir):
        return OUTSIDE
    files = [path, *path.glob("*")]
    return IGNORED if repository and git.ignored_among(repository, files) else None
