"""Carrying out an order: record it, send what is missing, and perhaps see that through."""

import time
from contextlib import suppress
from dataclasses import dataclass

from lengen_hpc.cluster import local
from lengen_hpc.cluster.order import Order, Scope, make_plan, scope_of
from lengen_hpc.cluster.plan import Plan
from lengen_hpc.cluster.sender import Sender
from lengen_hpc.cluster.slurm.commands import is_available
from lengen_hpc.cluster.status import Survey, survey
from lengen_hpc.errors import DamagedFileError, warn
from lengen_hpc.signals import stops_as_ctrl_c
from lengen_hpc.store.files import OvertakenError, write_bytes, write_text
from lengen_hpc.store.journal import Request, Submission
from lengen_hpc.store.sweep import Sweep, Task, render_mapping, write_sweep
from lengen_hpc.store.task_files import read_result

MAX_POLL_SECONDS = 30


class Observer:
    """Hears how an order goes. This one says nothing."""

    def planned(self, plan: Plan) -> None:
        """Before anything is sent: once for the order, and once for each round of retries."""

    def sent(self, submission: Submission) -> None:
        """After sbatch has taken an array."""

    def held_back(self, tasks: int) -> None:
        """After the submit limit has been met."""

    def progressed(self, survey: Survey) -> None:
        """Now and then, while waiting."""


@dataclass(frozen=True)
class Round:
    plan: Plan
    to_run_here: Submission | None = None


def dispatch(order: Order, observer: Observer, *, wait: bool) -> tuple[Plan, Survey]:
    """The first plan, and the tasks' states once it is sent or, with `wait`, seen through."""
    # Before the lock: taking it makes a folder, and bad input must leave no trace.
    _prepare_inputs(scope_of(order))
    has_finisher = order.on_slurm and order.profile.site.finishing_job
    first = send_round(order, observer, with_finisher=has_finisher and not wait)
    tasks = [status.task for status in first.plan.survey.statuses]
    if not wait:
        return first.plan, survey(first.plan.sweep, tasks)
    try:
        with stops_as_ctrl_c():
            return first.plan, _see_through(order.continued(), first, observer)
    except KeyboardInterrupt:
        if has_finisher:
            send_round(order.continued(), Observer(), with_finisher=True)
        raise


def send_round(
    order: Order, observer: Observer, *, with_finisher: bool, own_entry: int | None = None
) -> Round:
    """Plan and send, and plan again for as long as another process gets in first."""
    with order.folder.lock("submit"):
        while True:
            with suppress(OvertakenError):
                scope = scope_of(order)
                plan = make_plan(order, scope)
                if order.verb != "continue":
                    _record(order, scope, plan)
                    observer.planned(plan)
                    # Only once, or two submitters could overtake each other for ever.
                    order = order.continued()
                elif plan.terms:
                    observer.planned(plan)
                for entry in plan.survey.jobs.adopted:
                    entry.sender = None
                    plan.survey.journal.rewrite(entry)
                if plan.pool:
                    return Round(plan, _claim_local_run(plan))
                sender = Sender(plan, with_finisher=with_finisher, own_entry=own_entry)
                if held_back := sender.send(observer.sent):
                    observer.held_back(held_back)
                return Round(plan)


def _prepare_inputs(scope: Scope) -> None:
    sweep = scope.sweep
    # Lazy, so that a study with no inputs reads no results.
    unfinished = (task.params for task in scope.tasks if not _is_finished(sweep, task))
    for name, content in sweep.study.prepare(unfinished, sweep.folder.inputs).items():
        write_bytes(sweep.folder.inputs / name, content)


def _is_finished(sweep: Sweep, task: Task) -> bool:
    with suppress(DamagedFileError):
        result = read_result(sweep.path_of(task))
        return result is not None and result.is_current(task.params)
    return False


def _record(order: Order, scope: Scope, plan: Plan) -> None:
    write_sweep(plan.sweep, is_revised=scope.is_revised)
    write_text(order.folder.mapping, render_mapping(plan.sweep))
    if order.snapshot:
        order.snapshot.write(order.folder)
    covered = [
        status.task.number
        for status in plan.survey.statuses
        if status.is_alive or status.task.number in plan.terms
    ]
    request = Request(
        tasks=[*covered, *_later_in_search(plan.survey, set(covered))],
        owed=list(plan.terms),
        redone=list(plan.terms) if order.verb == "redo" else [],
        code=plan.code,
        site=plan.site.model_dump() if order.on_slurm else None,
        profile=order.profile.path,
    )
    plan.survey.journal.append(request)


def _later_in_search(found: Survey, covered: set[int]) -> list[int]:
    """The tasks that a search may come to after these."""
    later: set[int] = set()
    for each in found.searches:
        numbers = {task.number for row in each.tasks.values() for task in row}
        later |= numbers if numbers & covered else set()
    return [s.task.number for s in found.statuses if s.is_spare and s.task.number in later]


def _claim_local_run(plan: Plan) -> Submission | None:
    if not plan.groups:
        return None
    submission = plan.submission(plan.groups[0])
    plan.survey.journal.append(submission, plan.job_files(plan.groups[0]))
    return submission


def _see_through(order: Order, latest: Round, observer: Observer) -> Survey:
    """Do in the foreground what finishing jobs do."""
    pause = 1.0
    while True:
        _run_here(latest, observer)
        latest = Round(make_plan(order, scope_of(order)))
        found = latest.plan.survey
        observer.progressed(found)
        # Without sbatch here, a job on the cluster would seem alive for ever.
        if found.doubt and not is_available():
            return found
        if trouble := found.doubt or found.dead_end:
            warn(trouble)
        if not any(each.job and each.job.is_alive for each in found.statuses):
            if not latest.plan.terms:
                return found
            latest = send_round(order, observer, with_finisher=False)
        if not latest.to_run_here:
            time.sleep(pause)
            pause = min(MAX_POLL_SECONDS, pause * 1.2)


def _run_here(latest: Round, observer: Observer) -> None:
    plan, tasks = latest.plan, [status.task for status in latest.plan.survey.statuses]
    if latest.to_run_here and plan.pool:
        local.run(
            plan.survey.journal,
            latest.to_run_here,
            plan.pool,
            report=lambda: observer.progressed(survey(plan.sweep, tasks)),
        )
