"""Running a task and its earlier stages again, as a temporary sweep with a root of its own.

Each task gets the snapshot that it ran with. That snapshot still refers to the user's project for
what it never stored, such as linked data and the files that git ignores.
"""

import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lengen_hpc.cluster.lookup import most_relevant_log
from lengen_hpc.cluster.reproduce.comparison import (
    Number,
    Reproduction,
    compare_numbers,
    differences_in_setup,
)
from lengen_hpc.cluster.scope import SubmitOptions
from lengen_hpc.cluster.scratch import end_jobs
from lengen_hpc.cluster.site import Profile
from lengen_hpc.cluster.status import TaskStatus
from lengen_hpc.cluster.submit import Observer, submit_tasks
from lengen_hpc.errors import DamagedFileError, InputError, LengenError, warn
from lengen_hpc.formatting import command_line
from lengen_hpc.signals import interrupt_on_stop_signals
from lengen_hpc.snapshot.frozen import Snapshot
from lengen_hpc.snapshot.permissions import OWNER, write_copy
from lengen_hpc.snapshot.stored import read_snapshot
from lengen_hpc.store.dependency_names import absolute, relative
from lengen_hpc.store.export_record import with_exported_paths
from lengen_hpc.store.files import claim, last_lines, names_in, temporary_sibling
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.journal import ENTRY, Request
from lengen_hpc.store.manifest import Manifest, StoredTask, read_manifest
from lengen_hpc.store.sweep import Sweep, Task, first_workdir, usable_workdir
from lengen_hpc.store.task_files import RESULT, FullResult
from lengen_hpc.sweep.loader import runs_own_code
from lengen_hpc.sweep.params import Role, fields_with

LOG_LINES = 8
LACKS_FILES = '\nIf a file is missing, look under "Not in this archive" in README.md.'


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where the tasks run again."""

    profile: Profile
    on_slurm: bool
    workers: int | None
    scratch: Path | None
    """A folder to run in and to keep. By default a temporary one is used, and removed."""


@dataclass(frozen=True)
class _RepeatedTask(Task):
    """A task whose jobs get exactly `values`, since its snapshot may know no newer parameters."""

    values: dict[str, Any] = field(default_factory=dict, hash=False)

    def stored(self) -> StoredTask:
        return super().stored().model_copy(update={"params": self.values})


def reproduce(
    sweep: Sweep,
    task: Task,
    place: Place,
    observer: Observer,
    tolerance: float,
    ignore: Collection[str],
) -> Reproduction:
    """Run a task and its earlier stages again, and compare their numbers with the stored ones."""
    chain = [*reversed(list(sweep.earlier_stages(task))), task]
    results = [_stored_result(sweep, stage) for stage in chain]
    snapshots = _snapshots(sweep, results)
    numbers, ignored, differences = list[Number](), list[str](), list[str]()
    failure = None
    workdir = usable_workdir(first_workdir(sweep.folder, sweep))
    with _scratch_root(sweep, place) as root, chdir(workdir), interrupt_on_stop_signals():
        again = _scratch_sweep(sweep, chain, results, root)
        _provide_inputs(sweep, again)
        for stage, result in zip(chain, results, strict=True):
            snapshot = _moved(snapshots[result.code[-1]], sweep.folder.root, root)
            status = _run(again, stage.number, snapshot, place, observer)
            differences += differences_in_setup(sweep, again, stage)
            if not status.result:
                failure = _failure_text(again, status)
                failure += LACKS_FILES if sweep.folder.is_export else ""
                break
            compared, left_out = compare_numbers(sweep, again, stage, ignore)
            numbers, ignored = [*numbers, *compared], [*ignored, *left_out]
    if not (failure or any(number.task == task.id for number in numbers)):
        failure = f"{task.id} has no number to compare, apart from timings"
    ignored, differences = list(dict.fromkeys(ignored)), list(dict.fromkeys(differences))
    return Reproduction(sweep, chain, tolerance, numbers, ignored, differences, failure)


def _stored_result(sweep: Sweep, task: Task) -> FullResult:
    result = FullResult.read(sweep.path_of(task) / RESULT)
    if not (result and result.code):
        raise InputError(f'{task.id} of "{sweep.name}" has no result to compare with')
    if not result.is_current(task.params):
        raise InputError(
            f"{task.id} was scored with other test settings than the spec has now; first run "
            f"`{command_line('submit', sweep.name)}`"
        )
    return result


def _snapshots(sweep: Sweep, results: Sequence[FullResult]) -> dict[str, Snapshot]:
    """Read the snapshot that made each result, by its name."""
    has_project = runs_own_code(sweep.spec.study, results[0].params)
    try:
        return {
            version: read_snapshot(sweep.folder, version, has_project=has_project)
            for version in {result.code[-1] for result in results}
        }
    except DamagedFileError as error:
        hint = ""
        if not (sweep.folder.journal.exists() or sweep.folder.is_export):
            hint = " A pulled copy has no code; use `reproduce` or `export` where the sweep ran."
        raise LengenError(f"The task cannot be run again as it ran: {error}.{hint}") from None


@contextmanager
def _scratch_root(sweep: Sweep, place: Place) -> Iterator[Path]:
    if place.scratch:
        if names_in(place.scratch):
            raise InputError(f"--scratch is {place.scratch}, which is not empty")
        place.scratch.mkdir(mode=OWNER, parents=True, exist_ok=True)
        yield place.scratch
        return
    if place.on_slurm:  # The nodes can reach the sweep's folder, but not this machine's /tmp.
        (root := temporary_sibling(sweep.folder.manifest)).mkdir(mode=OWNER)
    else:
        root = Path(tempfile.mkdtemp(prefix="lengen-reproduce-"))
    try:
        yield root.resolve()
    finally:
        shutil.rmtree(root, ignore_errors=True)


def _scratch_sweep(
    sweep: Sweep, chain: Sequence[Task], results: Sequence[FullResult], root: Path
) -> Sweep:
    """Return a sweep under `root` whose spec has only the tasks of `chain`, with their numbers."""
    folder, manifest = SweepFolder(root, sweep.name), read_manifest(sweep.folder, Manifest)
    tasks = [replace(task, in_spec=False, assumed={}) for task in sweep.all_tasks]
    for task, result in zip(chain, results, strict=True):
        stated = manifest.tasks[task.number].params if manifest else {}
        tasks[task.number] = _repeated(sweep, task, stated, result)
    # A journal keeps the format of its first entry, and the snapshot must be able to read it.
    first = Request(format=sweep.version.format, number=1, tasks=[], pending=[], code="", site=None)
    claim(folder.entry(first.number), {ENTRY: first.encode()})
    return replace(
        sweep,
        folder=folder,
        spec=sweep.spec.model_copy(update={"search": None, "tune": None}),
        all_tasks=tasks,
        workdir=relative(Path.cwd(), root),
        is_amended=False,
    )


def _repeated(sweep: Sweep, task: Task, stated: dict[str, Any], result: FullResult) -> Task:
    """Return a task with the parameters that the manifest states for it.

    Only settings such as the micro-batch's size come from the result, since a retry may have
    changed them. Otherwise another task's result, put in its place, would come again.
    """
    operational = set(fields_with(type(task.params), Role.OPERATION)) - {"command_spelling"}
    values = {
        name: value if name in operational else stated.get(name, value)
        for name, value in result.params.items()
    }
    moved = with_exported_paths(sweep.folder, values)
    settings = {name: moved[name] for name in result.evaluation if moved[name] != values[name]}
    params = task.params.model_copy(update=settings)
    return _RepeatedTask(
        task.number, params, task.folder, parent=task.parent, columns=task.columns, values=moved
    )


def _provide_inputs(sweep: Sweep, again: Sweep) -> None:
    """Link the stored inputs, such as texts, and have the study fetch whatever else it needs."""
    inputs = again.folder.inputs
    inputs.mkdir()
    for name in names_in(sweep.folder.inputs):
        if not sweep.study.is_shared_work(name):
            (inputs / name).symlink_to(sweep.folder.inputs / name)
    try:
        fetched = sweep.study.prepare([task.params for task in again.tasks], inputs)
    except InputError as error:  # This checks today's code, which need not be the code that runs.
        warn(f"{error}\nThe task is run all the same.")
        return
    for name, content in fetched.items():
        if not (inputs / name).exists():
            write_copy(inputs / name, content)


def _moved(snapshot: Snapshot, old_root: Path, new_root: Path) -> Snapshot:
    """Return a snapshot that finds the same project from another root."""
    if (layout := snapshot.layout) is None:
        return snapshot
    workdir = relative(absolute(layout.workdir, old_root), new_root)
    return replace(snapshot, layout=layout.model_copy(update={"workdir": workdir}))


def _run(
    again: Sweep, number: int, snapshot: Snapshot, place: Place, observer: Observer
) -> TaskStatus:
    site = place.profile.site.model_copy(update={"finishing_job": False, "mail": None})
    options = SubmitOptions(
        folder=again.folder,
        mode="redo",
        fixed=again,
        snapshot=snapshot,
        numbers=[number],
        profile=Profile(site, None),
        on_slurm=place.on_slurm,
        workers=place.workers,
    )
    try:
        _, latest = submit_tasks(options, observer, wait=True)
    except BaseException:
        if place.on_slurm:
            end_jobs(again)
        raise
    return latest.statuses[0]


def _failure_text(again: Sweep, status: TaskStatus) -> str:
    cause = "its earlier stage has diverged" if status.is_blocked else status.cause or status.state
    log = most_relevant_log(again, status)
    lines = last_lines(log, LOG_LINES) if log else []
    return "\n    ".join([f"{status.task.id} did not finish: {cause}", *lines])
