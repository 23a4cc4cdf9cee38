"""Submitting a sweep: plan, record the request, start the jobs, and optionally wait for them.

One round reads the sweep's status and submits what is missing. Later rounds, run by `--wait` or by
the finishing job, submit retries and the tasks that had to be held back.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from lengen_hpc.cluster import local
from lengen_hpc.cluster.plan import Plan, make_plan
from lengen_hpc.cluster.scope import Scope, SubmitOptions, read_scope
from lengen_hpc.cluster.slurm.commands import is_available
from lengen_hpc.cluster.stale import carry_out
from lengen_hpc.cluster.status import Survey, survey, with_new_entries
from lengen_hpc.cluster.submitter import SlurmSubmitter
from lengen_hpc.errors import warn
from lengen_hpc.formatting import first_few
from lengen_hpc.gpu.setup_faults import has_cpu_build, install_advice
from lengen_hpc.report.aggregate import import_libraries
from lengen_hpc.signals import interrupt_on_stop_signals
from lengen_hpc.snapshot.frozen import Snapshot
from lengen_hpc.snapshot.links import accept_changes
from lengen_hpc.snapshot.permissions import write_copy
from lengen_hpc.snapshot.repair import repair
from lengen_hpc.store.files import ConcurrentWriteError, write_text
from lengen_hpc.store.journal import Entry, Request, Submission, replay
from lengen_hpc.store.mapping import render_mapping
from lengen_hpc.store.secrets import note_secrets_in_spec
from lengen_hpc.store.spec_file import write_spec
from lengen_hpc.store.sweep import Sweep, Task, write_sweep
from lengen_hpc.store.task_files import read_result
from lengen_hpc.store.upgrade.snapshots import make_snapshots_private

FIRST_POLL_SECONDS = 1.0
MAX_POLL_SECONDS = 30
SECONDS_OF_A_SHORT_RUN = 20


class Observer:
    """Callbacks that report the progress of a submit. The methods of this base class do nothing."""

    def planned(self, plan: Plan) -> None:
        """Called before submitting: once for the command, and then for each round of retries."""

    def sent(self, submission: Submission) -> None:
        """Called when sbatch has accepted an array."""

    def held_back(self, tasks: int) -> None:
        """Called when the site's submit limit has held back this many tasks."""

    def progressed(self, survey: Survey) -> None:
        """Called periodically while waiting."""


class Round(NamedTuple):
    """One round of submitting: its plan, and the journal entries that it has added."""

    plan: Plan
    entries: list[Entry]
    """The entries that were appended to the journal after the plan was made."""


def submit_tasks(options: SubmitOptions, observer: Observer, *, wait: bool) -> tuple[Plan, Survey]:
    """Submit the missing tasks, and with `wait` retry them until none is left to run.

    Return the plan of the first round, and the tasks' latest status.
    """
    # Taking the lock creates the sweep's folder, so bad input must be found before that.
    scope = read_scope(options)
    if not options.fixed:
        prepare_inputs(scope)
    _warn_of_cpu_build(options, scope)
    uses_finisher = options.on_slurm and options.profile.site.finishing_job
    first = submit_round(options, scope, observer, with_finisher=uses_finisher and not wait)
    if not wait or _is_complete(first.plan):
        return first.plan, with_new_entries(first.plan.survey, first.entries)
    options = options.continued()
    try:
        with interrupt_on_stop_signals():
            return first.plan, _wait_and_retry(options, first, observer)
    except KeyboardInterrupt:
        if uses_finisher:
            submit_round(options, read_scope(options), Observer(), with_finisher=True)
        raise


def submit_round(
    options: SubmitOptions,
    scope: Scope,
    observer: Observer,
    *,
    with_finisher: bool,
    own_entry: int | None = None,
) -> Round:
    """Read the sweep's status once, and submit the tasks that are missing.

    If another process writes to the journal first, start over. When a finishing job calls this,
    `own_entry` is the number of that job's journal entry.
    """
    with options.folder.lock("submit"):
        if scope.is_outdated():
            scope = read_scope(options)
        while True:
            with suppress(ConcurrentWriteError):
                plan = make_plan(options, scope)
                journal = plan.survey.journal
                first_new = len(journal.entries)
                if options.mode != "continue":
                    _record_request(options, scope, plan)
                    observer.planned(plan)
                    # Record the request only once, or two submitters could restart each other
                    # forever.
                    options = options.continued()
                elif plan.to_submit:
                    observer.planned(plan)
                _record_recovered_jobs(plan.survey)
                if plan.pool:
                    _record_local_run(plan)
                else:
                    submitter = SlurmSubmitter(
                        plan, with_finisher=with_finisher, own_entry=own_entry
                    )
                    if held_back := submitter.submit(observer.sent):
                        observer.held_back(held_back)
                return Round(plan, journal.entries[first_new:])
            scope = read_scope(options)


def prepare_inputs(scope: Scope) -> None:
    """Let the study fetch the inputs of unfinished tasks, such as texts, and store them."""
    sweep = scope.sweep
    # A generator, so that no result is read for a study without inputs.
    unfinished = (task.params for task in scope.tasks if not _is_finished(sweep, task))
    for name, content in sweep.study.prepare(unfinished, sweep.folder.inputs).items():
        write_copy(sweep.folder.inputs / name, content)


def _warn_of_cpu_build(options: SubmitOptions, scope: Scope) -> None:
    """Warn before submitting if the jobs ask for GPUs but would run a CPU build of torch."""
    sweep, site = scope.sweep, options.profile.site
    asks_for_gpu = options.on_slurm and sweep.spec.resources.gpus and sweep.study.chooses_device
    uses_this_torch = not (site.python or site.setup or site.is_contained)
    needs_gpu = asks_for_gpu and any(task.params.device != "cpu" for task in scope.tasks)
    if needs_gpu and uses_this_torch and has_cpu_build():
        warn(
            "Warning: the jobs ask for GPUs, and this Python's torch is a CPU build, so they will "
            f"fail. {install_advice(None)} To train on the CPU, set `device: cpu`."
        )


def _is_finished(sweep: Sweep, task: Task) -> bool:
    result = read_result(sweep.path_of(task))
    return result is not None and result.is_current(task.params)


def _record_request(options: SubmitOptions, scope: Scope, plan: Plan) -> None:
    """Write the manifest and the code snapshot, and append the request to the journal."""
    write_sweep(plan.sweep, is_revised=plan.sweep.version.revision != scope.stored_revision)
    if options.loaded:
        write_spec(plan.sweep, options.loaded.source)
    note_secrets_in_spec(options.folder, plan.sweep.spec)
    write_text(options.folder.mapping, render_mapping(plan.sweep))
    if options.snapshot:
        options.snapshot.write(options.folder)
        _repair_snapshots_in_use(plan.survey, options.snapshot)
    make_snapshots_private(options.folder)
    carry_out(plan.decision, plan.sweep)
    accept_changes(options.folder, running=_tasks_in_live_jobs(plan.survey))
    covered = [
        status.task.number
        for status in plan.survey.statuses
        if status.is_alive or status.task.number in plan.retry_states
    ]
    later = plan.survey.wanted.later_rounds(plan.sweep, set(covered))
    spare = [
        status.task.number
        for status in plan.survey.statuses
        if status.is_spare and status.task.number in later
    ]
    redone = (options.numbers or ()) if options.mode == "redo" else plan.decision.redone
    request = Request(
        tasks=[*covered, *spare],
        pending=[*plan.retry_states, *spare],
        redone=list(redone),
        code=plan.code,
        site=plan.site.model_dump() if options.on_slurm else None,
        profile=options.profile.path,
        git=options.snapshot.git if options.snapshot else None,
    )
    plan.survey.journal.append(request)


def _repair_snapshots_in_use(before: Survey, current: Snapshot) -> None:
    """Restore files that are missing from the code snapshots of queued or running jobs.

    Warn about any file that cannot be restored.
    """
    folder = before.sweep.folder
    for version in sorted({entry.code for entry, _ in before.live_arrays()} - {current.version}):
        if lost := repair(folder, version, current):
            warn(
                f"The snapshot {folder.relative(folder.code(version))} has lost files, perhaps in "
                f"a purge of scratch space, and they cannot be restored: {first_few(lost)}\n"
                "Jobs that were submitted with it may fail. To run their tasks with the current "
                "code, use `cancel` and then `resume`."
            )


def _tasks_in_live_jobs(current: Survey) -> Iterator[int]:
    for number, slot in replay(current.journal.entries).slots.items():
        jobs = current.jobs.by_entry.get(slot.submission.number)
        if jobs and jobs[slot.pack].is_alive:
            yield number


def _record_recovered_jobs(current: Survey) -> None:
    """Write to the journal any job IDs that are missing because a `submit` was killed."""
    for entry in current.jobs.adopted:
        entry.submitter = None
        current.journal.rewrite(entry)


def _record_local_run(plan: Plan) -> None:
    """Record a local run in the journal. The run starts only after the lock is released."""
    for group in plan.groups:
        plan.survey.journal.append(plan.submission(group), plan.job_files(group))


def _wait_and_retry(options: SubmitOptions, latest: Round, observer: Observer) -> Survey:
    """Wait for the jobs, and submit retries and held-back tasks until nothing is left."""
    pause = FIRST_POLL_SECONDS
    _run_locally(latest, observer)
    while True:
        scope = read_scope(options)
        plan = make_plan(options, scope)
        current = plan.survey
        observer.progressed(current)
        # On a machine without SLURM, a job on the cluster would count as alive forever.
        if _is_complete(plan) or (current.scheduler_error and not is_available()):
            return current
        if problem := current.scheduler_error or current.blocked_warning:
            warn(problem)
        if not _has_live_job(current):
            latest = submit_round(options, scope, observer, with_finisher=False)
            if _run_locally(latest, observer):
                continue
        time.sleep(pause)
        pause = min(MAX_POLL_SECONDS, pause * 1.2)


def _is_complete(plan: Plan) -> bool:
    """Return whether there is nothing to submit and no job to wait for."""
    return not plan.to_submit and not _has_live_job(plan.survey)


def _has_live_job(current: Survey) -> bool:
    return any(status.job and status.job.is_alive for status in current.statuses)


def _run_locally(latest: Round, observer: Observer) -> bool:
    """Run the round's tasks on this machine until they end. Return False if it has no local run."""
    plan = latest.plan
    submission = next((entry for entry in latest.entries if isinstance(entry, Submission)), None)
    if plan.pool is None or submission is None:
        return False
    tasks = [status.task for status in plan.survey.statuses]
    started = time.monotonic()

    def report() -> None:
        current = survey(plan.sweep, tasks)
        observer.progressed(current)
        # Importing the report's libraries now saves time at the end. But they take memory, and no
        # worker starts during the import, so it is done only late in a long run.
        is_past_half = 2 * sum(status.state == "done" for status in current.statuses) > len(tasks)
        if is_past_half and time.monotonic() > started + SECONDS_OF_A_SHORT_RUN:
            import_libraries()

    local.run(plan.survey.journal, submission, plan.pool, report)
    return True
