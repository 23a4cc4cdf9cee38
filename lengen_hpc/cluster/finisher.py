"""The finishing job: it sends what can be retried or was held back, and at last aggregates."""

import re
import time
from contextlib import suppress

from lengen_hpc.cluster.order import Order
from lengen_hpc.cluster.site import Profile, Site
from lengen_hpc.cluster.slurm.commands import SchedulerError, ask
from lengen_hpc.cluster.submit import Observer, send_round
from lengen_hpc.errors import LengenError
from lengen_hpc.formatting import count
from lengen_hpc.report.analysis import analyse
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.job_files import VERDICT, Verdict
from lengen_hpc.store.journal import Finisher, Submission, read_entry, read_journal
from lengen_hpc.store.references import open_sweep

# A busy or restarting controller should not end a sweep for the night.
PASSING_TROUBLE = re.compile(r"timed out|no answer|Unable to contact|temporarily", re.IGNORECASE)
PAUSES_SECONDS = (0, 2, 15, 60, 300)


class _Log(Observer):
    def sent(self, submission: Submission) -> None:
        print(f"Sent job {submission.job_id}: {count(len(submission.tasks), 'task')}")


def finish(folder: SweepFolder, number: int, job_id: str) -> int:
    """Returns the job's exit status."""
    entry = read_entry(folder, number)
    if not isinstance(entry, Finisher):
        raise LengenError(f"{folder.entry(number)} does not hold a finishing job")
    site = Site.model_validate(entry.site)
    problem = _send_the_rest(folder, number, site)
    if _has_successor(folder, number):
        print("A later finishing job takes over.")
        Verdict().write(folder.entry(number) / VERDICT)
        return 0

    analysis = analyse(open_sweep(folder.name, folder.root))
    print(f"{len(analysis.finished)} runs are in the tables, and {len(analysis.missing)} missing.")
    if site.mail:
        # Only now is it known that this one is the last, and so the one to mail.
        with suppress(SchedulerError):
            ask("scontrol", "update", f"JobId={job_id}", "MailType=END,FAIL", cluster=entry.cluster)
    Verdict(problem=problem).write(folder.entry(number) / VERDICT)
    return 1 if problem else 0


def _send_the_rest(folder: SweepFolder, number: int, site: Site) -> str | None:
    """Returns what has kept it from doing so."""
    order = Order(folder=folder, verb="continue", profile=Profile(site, None), on_slurm=True)
    problem = None
    for pause in PAUSES_SECONDS:
        time.sleep(pause)
        try:
            if not _has_successor(folder, number):
                send_round(order, _Log(), with_finisher=True, own_entry=number)
        except LengenError as error:
            print(problem := str(error))
            if not PASSING_TROUBLE.search(problem):
                break
        else:
            return None
    return problem


def _has_successor(folder: SweepFolder, number: int) -> bool:
    entries = read_journal(folder).entries
    return any(isinstance(e, Finisher) and e.number > number and e.job_id for e in entries)
