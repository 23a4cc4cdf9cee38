"""Submitting a plan to SLURM within the site's limits: its arrays, then the finishing job.

The finishing job runs after the arrays, to submit retries and make the tables. The submit limit is
the number of jobs that the site lets a user have in the queue.
"""

import os
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from lengen_hpc.cluster.jobs import user_name
from lengen_hpc.cluster.plan import Group, Plan
from lengen_hpc.cluster.slurm import commands, limits, queue, sbatch
from lengen_hpc.cluster.slurm.preflight import Preflight, ScriptMaker, TestedScript
from lengen_hpc.cluster.slurm.sbatch import RefusalError
from lengen_hpc.cluster.slurm.scripts import Script, finishing_script, task_script
from lengen_hpc.errors import LengenError, warn
from lengen_hpc.store.journal import Finisher, Submission


class SlurmSubmitter:
    """Submits one plan, recording each array and finishing job in the journal."""

    def __init__(self, plan: Plan, *, with_finisher: bool, own_entry: int | None = None) -> None:
        """When a finishing job submits, `own_entry` is the number of that job's journal entry."""
        self._plan = plan
        self._site = plan.site
        self._preflight = Preflight(plan.site)
        self._journal = plan.survey.journal
        self._with_finisher = with_finisher
        self._own_entry = own_entry
        self._live = plan.survey.live_arrays()
        self._avoid = plan.nodes_to_avoid
        self._submitted: list[Submission] = []
        self._limit_error: LengenError | None = None

    def preview(self) -> str | None:
        """Return the first batch script that would be submitted."""
        groups = self._plan.groups
        if not groups:
            return None
        make_script = self._script_maker(self._plan.submission(groups[0]))
        return sbatch.render(self._preflight.script(make_script))

    def submit(self, on_submitted: Callable[[Submission], None]) -> int:
        """Submit the plan, and return how many tasks the submit limit has held back."""
        try:
            self._submit_arrays(on_submitted)
            if self._is_stuck():
                # The job that filled the limit may just have ended.
                self._limit_error = None
                self._submit_arrays(on_submitted)
        except RefusalError:
            # The arrays that were accepted still need a finishing job.
            with suppress(LengenError):
                self._ensure_finisher()
            raise
        if self._limit_error and self._is_stuck():
            raise self._limit_error
        self._ensure_finisher()
        return len(self._plan.to_submit) - sum(
            len(submission.tasks) for submission in self._submitted
        )

    def _submit_arrays(self, on_submitted: Callable[[Submission], None]) -> None:
        """Submit the plan's groups in order, until the submit limit is reached."""
        reserved = 1 if self._with_finisher else 0  # A place in the queue for the finishing job.
        limit = self._site.max_submit_jobs
        room = limit - reserved - self._count_alive() if limit and self._plan.to_submit else None
        for group in self._plan.groups:
            size = len(group.packs)
            if room is not None and room < size:
                self._limit_error = LengenError(
                    f"max_submit_jobs ({limit}) leaves no room for another job"
                )
                size = room
            if size > 0 and not self._fits(group, size):
                # Find the largest size that fits, by bisection.
                sizes = range(1, size)
                largest = bisect_left(sizes, True, key=lambda jobs: not self._fits(group, jobs))
                size = largest - reserved
            if submission := self._submit_largest(group, size):
                self._submitted.append(submission)
                self._live.append((submission, len(submission.packs)))
                on_submitted(submission)
            if self._limit_error:
                return
            if room is not None:
                room -= size

    def _fits(self, group: Group, size: int) -> bool:
        """Return whether the submit limit allows `size` more jobs. Raise on any other refusal."""
        make_script = self._script_maker(self._plan.submission(_first_jobs(group, size)))
        try:
            if (
                not self._test_script(make_script, "resources.time").no_node_available
                or not self._avoid
            ):
                return True
        except RefusalError as refusal:
            if refusal.is_submit_limit:
                self._limit_error = refusal
                return False
            if not self._avoid:
                raise
        # The excluded nodes may be the reason, so try again without excluding them.
        avoided, self._avoid = self._avoid, []
        fits = self._fits(group, size)
        warn(
            f"Tasks have failed on {', '.join(avoided)}, but those nodes cannot be avoided, "
            "since no other node fits the jobs"
        )
        return fits

    def _test_script(self, make_script: ScriptMaker, time_key: str) -> TestedScript:
        """Test a script with sbatch, and raise an error if it asks for more time than allowed.

        sbatch accepts a job that exceeds the partition's time limit, but the job never starts.
        `time_key` is the name of the time setting, for the error message.
        """
        trial = self._preflight.check(make_script)
        script = trial.script
        # The site may route a job to another partition than the one it asks for.
        names = f"{trial.partition},{script.partition}"
        chosen = limits.partitions_of(names, self._preflight.partitions)
        longest = max(chosen, key=lambda partition: partition.minutes, default=None)
        has_qos = "qos" in script.flags or "SBATCH_QOS" in os.environ
        if longest and longest.minutes < script.minutes and not has_qos:
            raise LengenError(
                f"{time_key} ({script.minutes} minutes) is more than the partition {longest.name} "
                f"allows ({longest.max_time}), so SLURM would never start the job. Lower it, or in "
                "the site profile choose another partition, or a qos that lifts the limit."
            )
        return trial

    def _submit_largest(self, group: Group, size: int) -> Submission | None:
        """Submit `size` jobs of a group, or fewer if other jobs have since filled the queue."""
        while size > 0:
            part = _first_jobs(group, size)
            submission = self._plan.submission(part)
            script = self._preflight.script(self._script_maker(submission))
            try:
                self._submit_entry(submission, script, self._plan.job_files(part))
            except RefusalError as refusal:
                if not refusal.is_submit_limit:
                    raise
                self._limit_error, size = refusal, size // 2
            else:
                return submission
        return None

    def _submit_entry(
        self, entry: Submission | Finisher, script: Script, files: dict[str, bytes]
    ) -> None:
        """Append an entry to the journal, submit its script, and store the job's ID.

        The entry is written first, so that the job can be found by name if this process is killed.
        """
        entry.cluster = self._site.cluster
        self._journal.append(entry, files)
        try:
            entry.job_id = sbatch.submit(script)
        finally:
            entry.submitter = None
            self._journal.rewrite(entry)

    def _script_maker(self, submission: Submission) -> ScriptMaker:
        return partial(
            task_script,
            resources=submission.resources.per_job(),
            folder=self._journal.next_path,
            code=self._plan.sweep.folder.code(submission.code),
            name=submission.job_name,
            size=len(submission.packs),
            after=self._dependencies(len(submission.packs)),
            avoid=self._avoid,
        )

    def _dependencies(self, size: int) -> list[str]:
        """Return the IDs of the arrays that a new array of `size` jobs must wait for.

        SLURM can limit the running jobs of one array, but not of several together. So a new array
        waits for older arrays, to keep the whole sweep within `max_running`.
        """
        cap = self._site.max_running
        if cap is None:
            return []
        running, older = min(size, cap), self._live_on_cluster()
        while older:
            _, live_jobs = older[-1]
            running += live_jobs
            if running > cap:
                break
            older.pop()
        return [entry.job_id for entry, _ in older if entry.job_id]

    def _live_on_cluster(self) -> list[tuple[Submission, int]]:
        """Return the unfinished arrays on the site's cluster, each with its count of live jobs.

        Arrays on other clusters are left out, since SLURM's dependencies work only within a
        cluster.
        """
        cluster = self._site.cluster
        return [(entry, count) for entry, count in self._live if entry.cluster == cluster]

    def _count_alive(self) -> int:
        return queue.count_alive(user_name(), self._site.cluster)

    def _is_stuck(self) -> bool:
        """Return whether the submit limit refuses new jobs, though the user's queue is empty."""
        return bool(self._limit_error) and not self._live and not self._has_other_jobs()

    def _has_other_jobs(self, besides: int = 0) -> bool:
        """Return whether the user has more than `besides` queued or running jobs.

        If this process is a finishing job, that job is not counted.
        """
        this_job = 0 if self._own_entry is None else 1
        return self._count_alive() > besides + this_job

    def _ensure_finisher(self) -> None:
        """While work remains, make sure that exactly one finishing job waits for all the arrays."""
        if not self._with_finisher or not (self._live or self._limit_error):
            return
        old = self._plan.survey.finisher
        if old and old.job and old.is_alive and old.entry.number != self._own_entry:
            if old.job.state != "RUNNING" and self._is_up_to_date(old.entry):
                return
            # If the old job cannot be cancelled, it finds the new one when it starts, and exits.
            if old.job.id and not self._plan.survey.scheduler_error:
                commands.cancel([old.job.id], old.entry.cluster)
        try:
            try:
                self._submit_finisher()
            except RefusalError as refusal:
                if not (refusal.is_submit_limit and self._cancel_last_job()):
                    raise
                self._submit_finisher()
        except RefusalError as refusal:
            raise LengenError(
                f"sbatch refused the finishing job:\n{refusal.reply}\n"
                "The other jobs keep running. If the finishing job needs another partition, set "
                "finishing_partition in the site profile. With no finishing job, run `resume` "
                "later to retry failed tasks and make the tables."
            ) from None

    def _is_up_to_date(self, entry: Finisher) -> bool:
        is_same = (entry.code, entry.site) == (self._plan.code, self._site.model_dump())
        return is_same and self._finisher_dependencies().keys() <= {*entry.after}

    def _finisher_dependencies(self) -> dict[int, str]:
        """Return the job IDs that a finishing job must wait for, by entry number."""
        return {entry.number: entry.job_id for entry, _ in self._live_on_cluster() if entry.job_id}

    def _submit_finisher(self) -> None:
        after = self._finisher_dependencies()
        entry = Finisher(
            **self._plan.job_entry_fields("-finish"),
            site=self._site.model_dump(),
            after=list(after),
        )
        make_script = partial(
            finishing_script,
            folder=self._journal.next_path,
            code=self._plan.sweep.folder.code(entry.code),
            name=entry.job_name,
            after=list(after.values()),
            # Without a delay, it might start at once, find no change, and resubmit itself forever.
            is_delayed=not after or self._plan.survey.scheduler_error is not None,
        )
        self._submit_entry(entry, self._test_script(make_script, "finishing_time").script, {})

    def _cancel_last_job(self) -> bool:
        """Cancel the last submitted job to make room for the finishing job, if that can help.

        Return whether a job was cancelled.
        """
        # If ours is the only job, the limit is too low for a finishing job to be of use.
        if not self._submitted or not self._has_other_jobs(besides=1):
            return False
        last = self._submitted[-1]
        job_id = last.job_of(len(last.packs) - 1)
        last.packs = last.packs[:-1]
        self._journal.rewrite(last)
        commands.cancel([str(job_id)], last.cluster)
        self._live = [(entry, count) for entry, count in self._live if entry.packs]
        return True


def _first_jobs(group: Group, size: int) -> Group:
    return group._replace(packs=group.packs[:size])
