"""The temporary sweep of one task that `doctor` runs: submitting, watching and removing it."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lengen_hpc.cluster.scope import SubmitOptions
from lengen_hpc.cluster.scratch import end_jobs
from lengen_hpc.cluster.site import Profile, Site
from lengen_hpc.cluster.status import Survey, TaskStatus, survey
from lengen_hpc.cluster.submit import Observer, submit_tasks
from lengen_hpc.errors import LengenError
from lengen_hpc.signals import interrupt_on_stop_signals
from lengen_hpc.snapshot.frozen import Snapshot, package_files, take_snapshot
from lengen_hpc.spec.spec import LoadedSpec, load_content
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.rehearsal_report import REPORT, RehearsalReport
from lengen_hpc.store.sweep import Sweep, read_sweep
from lengen_hpc.store.task_files import Attempt, read_attempts
from lengen_hpc.sweep.params import Params

EMPTY_STUDY = "lengen_hpc.worker.rehearsal:do_nothing"
# Short, so that SLURM can fit the job into a gap.
MAX_MINUTES = 15


@dataclass(frozen=True)
class Observation:
    """The state of `doctor`'s temporary sweep, and of its one task, at one moment."""

    survey: Survey
    attempts: list[Attempt]
    report: RehearsalReport | None

    @property
    def status(self) -> TaskStatus:
        return self.survey.statuses[0]


class ScratchSweep:
    def __init__(self, folder: SweepFolder) -> None:
        self.folder = folder
        self._sweep: Sweep | None = None

    def submit(self, loaded: LoadedSpec | None, params: Params | None, site: Site) -> str:
        """Submit the one task that has `params`, as `lengen submit` would. Return the job's ID.

        If there is no spec (`loaded` is None), submit a task that does nothing.
        """
        if loaded is None or params is None:
            loaded = load_content({"study": EMPTY_STUDY}, ["resources.time=5"], self.folder.name)
            params, snapshot = loaded.tasks[0], Snapshot(package_files())
        else:
            snapshot = take_snapshot(loaded.spec, self.folder)
        resources = loaded.spec.resources
        short = resources.changed(time=min(resources.time, MAX_MINUTES))
        one_task: dict[str, object] = {"search": None, "tune": None, "stages": []}
        spec = loaded.spec.model_copy(update=one_task | {"resources": short, "is_rehearsal": True})
        # Report a failure instead of retrying, and let the time warning suit the shorter job.
        site = site.model_copy(update={"max_attempts": 1, "warning_seconds": None, "mail": None})
        options = SubmitOptions(
            folder=self.folder,
            mode="submit",
            loaded=replace(
                loaded, name=self.folder.name, spec=spec, tasks=[params], parents=[None]
            ),
            snapshot=snapshot,
            profile=Profile(site, None),
            on_slurm=True,
        )
        _, submitted = submit_tasks(options, Observer(), wait=False)
        self._sweep = submitted.sweep
        if (job_id := submitted.statuses[0].job_id) is None:
            raise LengenError("the site's submit limit leaves no room for the rehearsal's job")
        return job_id

    def observe(self) -> Observation:
        assert self._sweep
        current = survey(self._sweep, self._sweep.all_tasks)
        task_folder = self._sweep.path_of(self._sweep.all_tasks[0])
        report = RehearsalReport.read(task_folder / REPORT)
        return Observation(current, read_attempts(task_folder), report)

    def remove(self) -> None:
        """Cancel the sweep's jobs, wait until they stop writing, and delete the sweep's folder."""
        if sweep := self._sweep or read_sweep(self.folder, "unused"):
            end_jobs(sweep)
        shutil.rmtree(self.folder.path, ignore_errors=True)


@contextmanager
def scratch_sweep(root: Path) -> Iterator[ScratchSweep]:
    """Yield an empty temporary sweep under `root`, and remove it afterwards.

    The folder is next to the user's sweeps, so that `doctor` tests the file system that real jobs
    will use.
    """
    scratch = ScratchSweep(SweepFolder(root, f"doctor-{secrets.token_hex(3)}"))
    new_folders = [folder for folder in scratch.folder.path.parents if not folder.exists()]
    scratch.folder.path.mkdir(parents=True)
    try:
        with interrupt_on_stop_signals():
            yield scratch
    finally:
        scratch.remove()
        with suppress(OSError):  # Another sweep may have been submitted meanwhile.
            for folder in new_folders:
                folder.rmdir()
