"""Sending a plan to SLURM within the site's limits: its arrays, then the finishing job."""

import os
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from lengen_hpc.cluster.jobs import user_name
from lengen_hpc.cluster.plan import Group, Plan
from lengen_hpc.cluster.slurm import commands, limits, queue, sbatch
from lengen_hpc.cluster.slurm.preflight import Preflight, ScriptMaker, Trial
from lengen_hpc.cluster.slurm.sbatch import RefusalError
from lengen_hpc.cluster.slurm.scripts import Script, finishing_script, task_script
from lengen_hpc.errors import LengenError, warn
from lengen_hpc.store.journal import Finisher, Submission


class Sender:
    def __init__(self, plan: Plan, *, with_finisher: bool, own_entry: int | None = None) -> None:
        """`own_entry` is that of the finishing job in which this runs."""
        self._plan = plan
        self._site = plan.site
        self._preflight = Preflight(plan.site)
        self._journal = plan.survey.journal
        self._with_finisher = with_finisher
        self._own_entry = own_entry
        self._live = plan.survey.live_arrays()
        self._avoid = plan.nodes_to_avoid
        self._sent: list[Submission] = []
        self._limit_met: LengenError | None = None

    def preview(self) -> str | None:
        """The first script that sbatch would get."""
        groups = self._plan.groups
        if not groups:
            return None
        return sbatch.render(self._preflight.script(self._maker(self._plan.submission(groups[0]))))

    def send(self, on_sent: Callable[[Submission], None]) -> int:
        """Returns how many tasks the submit limit has held back."""
        try:
            self._send_arrays(on_sent)
            if self._is_stuck():
                self._limit_met = None
                self._send_arrays(on_sent)  # The job that was in the way may just have ended.
        except RefusalError:
            # What did go out should still be seen to its end.
            with suppress(LengenError):
                self._keep_a_finisher()
            raise
        if self._limit_met and self._is_stuck():
            raise self._limit_met
        self._keep_a_finisher()
        return len(self._plan.terms) - sum(len(each.tasks) for each in self._sent)

    def _send_arrays(self, on_sent: Callable[[Submission], None]) -> None:
        spare, limit = int(self._with_finisher), self._site.max_submit_jobs
        room = limit - spare - self._count_alive() if limit and self._plan.terms else None
        for group in self._plan.groups:
            size = len(group.packs)
            if room is not None and room < size:
                self._limit_met = LengenError(f"max_submit_jobs ({limit}) leaves no room")
                size = room
            if size > 0 and not self._fits(group, size):
                sizes = range(1, size)
                size = bisect_left(sizes, True, key=lambda n: not self._fits(group, n)) - spare
            if submission := self._send_most(group, size):
                self._sent.append(submission)
                self._live.append((submission, len(submission.packs)))
                on_sent(submission)
            if self._limit_met:
                return
            room = None if room is None else room - size

    def _fits(self, group: Group, size: int) -> bool:
        """Whether the submit limit allows this many jobs. Any other refusal is raised."""
        make = self._maker(self._plan.submission(_first(group, size)))
        try:
            if not self._check(make, "resources.time").lacks_a_node or not self._avoid:
                return True
        except RefusalError as refusal:
            if refusal.is_submit_limit:
                self._limit_met = refusal
                return False
            if not self._avoid:
                raise
        avoided, self._avoid = self._avoid, []
        fits = self._fits(group, size)
        warn(f"the jobs cannot do without {', '.join(avoided)}, where tasks have failed before")
        return fits

    def _check(self, make: ScriptMaker, time_key: str) -> Trial:
        """By default sbatch takes a job that is too long for its partition, and it never starts."""
        trial = self._preflight.check(make)
        script = trial.script
        # The site may route a job elsewhere than it asked.
        names = f"{trial.partition},{script.partition}"
        chosen = limits.partitions_of(names, self._preflight.partitions)
        longest = max(chosen, key=lambda each: each.minutes, default=None)
        has_qos = "qos" in script.flags or "SBATCH_QOS" in os.environ
        if longest and longest.minutes < script.minutes and not has_qos:
            raise LengenError(
                f"{time_key} ({script.minutes} minutes) is more than the partition {longest.name} "
                f"allows ({longest.max_time}), so SLURM would never start the job. Lower it, or in "
                "the site profile choose another partition, or a qos that lifts the limit."
            )
        return trial

    def _send_most(self, group: Group, size: int) -> Submission | None:
        """Other jobs may have taken the room since sbatch was asked."""
        while size > 0:
            submission = self._plan.submission(part := _first(group, size))
            script = self._preflight.script(self._maker(submission))
            try:
                self._send(submission, script, self._plan.job_files(part))
            except RefusalError as refusal:
                if not refusal.is_submit_limit:
                    raise
                self._limit_met, size = refusal, size // 2
            else:
                return submission
        return None

    def _send(self, entry: Submission | Finisher, script: Script, files: dict[str, bytes]) -> None:
        entry.cluster = self._site.cluster
        self._journal.append(entry, files)
        try:
            entry.job_id = sbatch.send(script)
        finally:
            entry.sender = None
            self._journal.rewrite(entry)

    def _maker(self, submission: Submission) -> ScriptMaker:
        return partial(
            task_script,
            resources=submission.resources.of_a_job(),
            folder=self._journal.next_path,
            code=self._plan.sweep.folder.code(submission.code),
            name=submission.job_name,
            size=len(submission.packs),
            after=self._to_wait_for(len(submission.packs)),
            avoid=self._avoid,
        )

    def _to_wait_for(self, size: int) -> list[str]:
        """SLURM caps each array by itself, so a new one waits for as many old ones as it must."""
        cap = self._site.max_running
        if cap is None:
            return []
        running, older = min(size, cap), self._live_here()
        while older and (running := running + older[-1][1]) <= cap:
            older.pop()
        return [entry.job_id for entry, _ in older if entry.job_id]

    def _live_here(self) -> list[tuple[Submission, int]]:
        """The live arrays on the cluster that jobs now go to: they can wait for no others."""
        return [each for each in self._live if each[0].cluster == self._site.cluster]

    def _count_alive(self) -> int:
        return queue.count_alive(user_name(), self._site.cluster)

    def _is_stuck(self) -> bool:
        """Whether the limit has let nothing through, and waiting would make no room."""
        return bool(self._limit_met) and not self._live and not self._has_other_jobs()

    def _has_other_jobs(self, besides: int = 0) -> bool:
        return self._count_alive() > besides + (self._own_entry is not None)

    def _keep_a_finisher(self) -> None:
        """See that just one is queued, and waits for all that is alive, while there is work."""
        if not self._with_finisher or not (self._live or self._limit_met):
            return
        old = self._plan.survey.finisher
        if old and old.job and old.is_alive and old.entry.number != self._own_entry:
            if old.job.state != "RUNNING" and self._is_up_to_date(old.entry):
                return
            # One that cannot be cancelled here finds the newer when it starts, and leaves.
            if old.job.id and not self._plan.survey.doubt:
                commands.cancel([old.job.id], old.entry.cluster)
        try:
            try:
                self._send_finisher()
            except RefusalError as refusal:
                if not (refusal.is_submit_limit and self._take_back_a_job()):
                    raise
                self._send_finisher()
        except RefusalError as refusal:
            raise LengenError(
                f"sbatch refused the finishing job:\n{refusal.reply}\n"
                "The other jobs go on. Set finishing_partition in the site profile if it needs its "
                "own; without it, `resume` retries and aggregates."
            ) from None

    def _is_up_to_date(self, entry: Finisher) -> bool:
        is_same = (entry.code, entry.site) == (self._plan.code, self._site.model_dump())
        return is_same and self._awaited().keys() <= {*entry.after}

    def _awaited(self) -> dict[int, str]:
        """The job IDs that a finishing job waits for, by entry."""
        return {entry.number: entry.job_id for entry, _ in self._live_here() if entry.job_id}

    def _send_finisher(self) -> None:
        awaited = self._awaited()
        entry = Finisher(
            **self._plan.batch_fields("-finish"), site=self._site.model_dump(), after=list(awaited)
        )
        make = partial(
            finishing_script,
            folder=self._journal.next_path,
            code=self._plan.sweep.folder.code(entry.code),
            name=entry.job_name,
            after=list(awaited.values()),
            # It might otherwise start at once, find all as it is now, and send itself again.
            is_delayed=not awaited or self._plan.survey.doubt is not None,
        )
        self._send(entry, self._check(make, "finishing_time").script, {})

    def _take_back_a_job(self) -> bool:
        """For the finishing job, where the arrays have filled an unstated limit to the brim."""
        # With no other job at all, the limit is too low for a finishing job ever to help.
        if not self._sent or not self._has_other_jobs(besides=1):
            return False
        last = self._sent[-1]
        job_id = last.job_of(len(last.packs) - 1)
        last.packs = last.packs[:-1]
        self._journal.rewrite(last)
        commands.cancel([str(job_id)], last.cluster)
        self._live = [(entry, count) for entry, count in self._live if entry.packs]
        return True


def _first(group: Group, size: int) -> Group:
    return group._replace(packs=group.packs[:size])
