"""The finishing job: a SLURM job that starts once a sweep's other jobs have ended.

It submits retries, and the tasks that a submit limit or an earlier stage has held back. If nothing
is left to submit, it makes the sweep's tables and figures.
"""

import re
import time
from contextlib import suppress
from functools import partial

from lengen_hpc.cluster.references import open_sweep
from lengen_hpc.cluster.scope import SubmitOptions, read_scope
from lengen_hpc.cluster.site import Profile, Site
from lengen_hpc.cluster.slurm.commands import SchedulerError, SchedulerTimeoutError, check_output
from lengen_hpc.cluster.slurm.preflight import Preflight
from lengen_hpc.cluster.slurm.scripts import finishing_script
from lengen_hpc.cluster.submit import Observer, submit_round
from lengen_hpc.errors import LengenError
from lengen_hpc.formatting import count
from lengen_hpc.report.aggregate import analyse, import_libraries
from lengen_hpc.snapshot.task_copy import submitted_project
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.job_files import VERDICT, Verdict
from lengen_hpc.store.journal import Finisher, Submission, read_entry, read_journal
from lengen_hpc.store.sweep import read_sweep

# What SLURM prints while its controller is busy or restarting, which should not stop the sweep.
TRANSIENT_REPLIES = re.compile(r"timed out|Unable to contact|temporarily", re.IGNORECASE)
RETRY_DELAYS_SECONDS = (0, 2, 15, 60, 300)


class _JobLog(Observer):
    def sent(self, submission: Submission) -> None:
        print(f"Submitted job {submission.job_id}: {count(len(submission.tasks), 'task')}")


def finish(folder: SweepFolder, number: int, job_id: str) -> int:
    """Run the finishing job of journal entry `number`, and return its exit status."""
    entry = read_entry(folder, number)
    if not isinstance(entry, Finisher):
        raise LengenError(
            f"the journal entry {folder.entry(number)} is not that of a finishing job"
        )
    with submitted_project(folder, entry.code, folder.entry(number)) as workdir:
        read_sweep(folder, workdir=workdir)  # The study may read files as it is imported.
        return _finish(folder, entry, job_id)


def _finish(folder: SweepFolder, entry: Finisher, job_id: str) -> int:
    site, number = Site.model_validate(entry.site), entry.number
    problem = _submit_remaining(folder, number, site)
    if _has_successor(folder, number):
        print("A later finishing job takes over, so this one has nothing to do.")
        Verdict().write(folder.entry(number) / VERDICT)
        return 0

    sweep = open_sweep(folder.name, folder.root)
    if sweep.spec.is_rehearsal:
        import_libraries()
        problem = problem or _refusal_of_sbatch(folder, entry, site)
        Verdict(problem=problem).write(folder.entry(number) / VERDICT)
        return 0
    analysis = analyse(sweep)
    print(f"{len(analysis.finished)} runs are in the tables, and {len(analysis.missing)} missing.")
    if site.mail:
        # Only the sweep's last finishing job sends mail, and only now is this one known to be last.
        with suppress(SchedulerError):
            update = ["update", f"JobId={job_id}", "MailType=END,FAIL"]
            check_output("scontrol", *update, cluster=entry.cluster)
    Verdict(problem=problem).write(folder.entry(number) / VERDICT)
    return 1 if problem else 0


def _submit_remaining(folder: SweepFolder, number: int, site: Site) -> str | None:
    """Submit retries and any tasks that had to wait. Return an error message, or None."""
    profile = Profile(site, None)
    options = SubmitOptions(folder=folder, mode="continue", profile=profile, on_slurm=True)
    problem = None
    for delay in RETRY_DELAYS_SECONDS:
        time.sleep(delay)
        try:
            if not _has_successor(folder, number):
                scope = read_scope(options)
                submit_round(options, scope, _JobLog(), with_finisher=True, own_entry=number)
        except LengenError as error:
            problem = str(error)
            print(problem)
            if not (isinstance(error, SchedulerTimeoutError) or TRANSIENT_REPLIES.search(problem)):
                break
        else:
            return None
    return problem


def _refusal_of_sbatch(folder: SweepFolder, entry: Finisher, site: Site) -> str | None:
    """Test whether a running job may call sbatch. Return sbatch's error message, or None."""
    make_script = partial(
        finishing_script,
        folder=folder.entry(entry.number),
        code=folder.code(entry.code),
        name=entry.job_name,
        after=[],
        is_delayed=False,
    )
    try:
        Preflight(site).check(make_script)
    except LengenError as error:
        return str(error)
    return None


def _has_successor(folder: SweepFolder, number: int) -> bool:
    """Return whether a later finishing job has been submitted."""
    finishers = (entry for entry in read_journal(folder).entries if isinstance(entry, Finisher))
    return any(entry.number > number and entry.job_id for entry in finishers)
