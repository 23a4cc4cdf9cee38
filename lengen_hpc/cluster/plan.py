"""Planning a submit: which tasks to run, and how to pack them into jobs. This writes nothing.

A pack is the list of tasks that one job runs. A chain is a task together with the short later
stages that follow it in the same job.
"""

import math
import os
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

from lengen_hpc.cluster.assumptions import check_assumptions, drop_needless_assumptions
from lengen_hpc.cluster.estimates import CostModel, Estimate, Hardware
from lengen_hpc.cluster.jobs import process_record, user_name
from lengen_hpc.cluster.local import Pool, local_pool
from lengen_hpc.cluster.packing import (
    LOCAL_PACK_SECONDS,
    chains,
    packs_for_workers,
    packs_of_length,
    shrinking_packs,
)
from lengen_hpc.cluster.retry import automatic_retry, bad_node, manual_retry, retry_params
from lengen_hpc.cluster.scope import Scope, SubmitOptions
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.slurm.limits import DEFAULT_MAX_ARRAY_SIZE
from lengen_hpc.cluster.stale import Decision, code_begun_with, decide, with_retests
from lengen_hpc.cluster.status import Survey, TaskStatus, survey
from lengen_hpc.cluster.weights import check_weights
from lengen_hpc.spec.resources import Resources, megabytes_of
from lengen_hpc.store.files import now
from lengen_hpc.store.job_files import Pack, encode_packs
from lengen_hpc.store.journal import RetryState, Submission
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import RESULT

# A faulty node is not avoided forever, since nodes get repaired.
AVOID_NODE_FOR = timedelta(days=1)
# A guess can be wrong a hundredfold, and one long job would then leave the other nodes idle.
MAX_GUESSED_TASKS_PER_JOB = 20


class Group(NamedTuple):
    """The jobs of one SLURM array or one local run. A pack lists the task numbers of one job."""

    resources: Resources
    packs: list[list[int]]
    code: str = ""
    """The version of the code snapshot that the jobs run."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What one round of `submit` is going to do: which tasks run, in which jobs, at what cost."""

    survey: Survey
    """The status of the tasks that the command selects."""
    all_statuses: list[TaskStatus]
    """The status of every task in the sweep. Their measured times calibrate the estimates."""
    retry_states: dict[int, RetryState]
    """The retry state of each task to run, by number, including stages that have to wait."""
    code: str
    """The version of the newest code snapshot."""
    earlier_code: Mapping[int, str] = field(default_factory=dict)
    """The code version of each task that must continue with the code it began with, by number."""
    decision: Decision
    """What is done about tasks whose code has changed since they ran."""
    site: Site
    pool: Pool | None
    """The local workers, or None if the jobs go to SLURM."""
    dropped: list[Task]
    """The finished tasks that the revised spec no longer has. They leave the tables."""

    @property
    def sweep(self) -> Sweep:
        return self.survey.sweep

    @cached_property
    def to_submit(self) -> dict[int, TaskStatus]:
        """The status of each task to submit, by number."""
        numbers = sorted(number for chain in self._chains.values() for number in chain)
        return {number: self._to_run[number] for number in numbers}

    @cached_property
    def later_stages(self) -> list[TaskStatus]:
        """The tasks that a later round submits, once their earlier stages have ended."""
        return [status for number, status in self._to_run.items() if number not in self.to_submit]

    @cached_property
    def costs(self) -> CostModel:
        return CostModel(self.sweep.study, self._hardware(self._resources), self.all_statuses)

    @cached_property
    def estimate(self) -> Estimate:
        return self.costs.estimate(list(self._to_run.values()))

    @cached_property
    def groups(self) -> list[Group]:
        """The jobs to start: one group for a local run, or one for each SLURM array."""
        if self.pool and self.to_submit:
            return [self._local_group(self.pool)]
        return self._arrays()

    @cached_property
    def nodes_to_avoid(self) -> list[str]:
        """The nodes on which this sweep's tasks have recently hit a hardware fault."""
        nodes = set(self._bad_nodes(list(self.to_submit)))
        for entry in self.survey.journal.entries:
            is_recent = (
                entry.number > self._last_final_halt and now() - entry.updated < AVOID_NODE_FOR
            )
            if isinstance(entry, Submission) and is_recent:
                nodes.update(entry.bad_nodes)
        return sorted(nodes)

    def submission(self, group: Group) -> Submission:
        """Return the journal entry that records a group's jobs."""
        numbers = [number for pack in group.packs for number in pack]
        states, default = self.retry_states, RetryState()
        return Submission(
            **self.job_entry_fields(code=group.code),
            is_local=self.pool is not None,
            resources=group.resources,
            packs=group.packs,
            retry_states={
                number: states[number] for number in numbers if states[number] != default
            },
            is_array=not self.pool and len(group.packs) > 1,
            bad_nodes=[] if self.pool else self._bad_nodes(numbers),
        )

    def job_entry_fields(self, suffix: str = "", *, code: str = "") -> dict[str, Any]:
        """Return the fields that every job's journal entry has, including a new unique job name."""
        label = re.sub(r"[^A-Za-z0-9]+", "-", self.sweep.name)[:32].strip("-") or "sweep"
        # SLURM reuses IDs, so the name must be unique to identify the job.
        name = f"{label}{suffix}-{secrets.token_hex(3)}"
        process = process_record(os.getpid())
        return {
            "job_name": name,
            "user": user_name(),
            "code": code or self.code,
            "submitter": process,
        }

    def job_files(self, group: Group) -> dict[str, bytes]:
        """Return the files that a group's jobs read, by name."""
        max_requeues = self.site.max_requeues if self.sweep.study.saves_own_files else 0
        git = self.survey.journal.git_state_of(group.code)
        hardware = [
            self._hardware(group.resources, None if self.pool else len(pack))
            for pack in group.packs
        ]
        return encode_packs(
            Pack(
                format=self.survey.journal.format,
                study=self.sweep.spec.study,
                code=group.code,
                tasks=[self._task_to_run(number).stored() for number in pack],
                threads=1 if self.pool else group.resources.cpus,
                is_local=self.pool is not None,
                gpus=group.resources.gpus or 0,
                at_once=1 if self.pool else group.resources.tasks_per_gpu,
                hardware=str(pack_hardware),
                allocation=pack_hardware.allocation,
                preload=self.sweep.study.preloaded_modules,
                max_requeues=max_requeues,
                is_rehearsal=self.sweep.spec.is_rehearsal,
                git=git,
            )
            for pack, pack_hardware in zip(group.packs, hardware, strict=True)
        )

    def _local_group(self, pool: Pool) -> Group:
        # A local run has one code snapshot, so tasks that need another wait for the next round.
        code, workers = self._code_for(next(iter(self.to_submit))), len(pool.gpus)
        numbers = [number for number in self._chains if self._code_for(number) == code]
        if self.estimate.hours is None:
            packs = shrinking_packs(numbers, workers)
        else:
            packs = packs_for_workers(self._seconds(numbers), workers)
        return Group(self._resources, self._with_stages(packs), code)

    def _arrays(self) -> list[Group]:
        """Return the SLURM arrays to submit, sorted by the memory that their jobs ask for.

        The smallest comes first, since sbatch is least likely to refuse it.
        """
        needs = {state: self._resources_for(state) for state in set(self.retry_states.values())}
        alike: dict[tuple[Resources, str], list[int]] = {}
        for number in self._chains:
            key = needs[self.retry_states[number]], self._code_for(number)
            alike.setdefault(key, []).append(number)

        size, groups = self.site.max_array_size or DEFAULT_MAX_ARRAY_SIZE, []
        for resources, code in sorted(alike, key=lambda key: _megabytes(key[0].per_job().mem)):
            packs = self._packs(alike[resources, code], resources.tasks_per_gpu)
            for start in range(0, len(packs), size):
                groups.append(self._group(resources, packs[start : start + size], code))
        return groups

    @cached_property
    def _to_run(self) -> dict[int, TaskStatus]:
        statuses = (
            status for status in self.survey.statuses if status.task.number in self.retry_states
        )
        return {status.task.number: status for status in statuses}

    @cached_property
    def _chains(self) -> dict[int, list[int]]:
        """A dict from each task that can start now to the list of that task and its later stages.

        Only the stages that will run in the same job are listed.
        """

        def awaited(status: TaskStatus) -> int | None:
            parent = None if status.result else status.task.parent
            # Also wait for a parent that is scored again, which may rename its weights.
            is_awaited = parent and (status.waits_for or parent.number in self._to_run)
            return parent.number if parent and is_awaited else None

        def seconds_behind(number: int, head: int) -> float:
            state = self.retry_states[number]
            needs = self.retry_states[head], self._code_for(head)
            is_alike = not state.failures and (state, self._code_for(number)) == needs
            return self._packing_seconds(number) if is_alike else math.inf

        parents = {number: awaited(status) for number, status in self._to_run.items()}
        return chains(parents, seconds_behind, self._pack_seconds)

    @property
    def _pack_seconds(self) -> float:
        """The target length, in seconds, of a job that several short tasks share."""
        if self.pool:
            return LOCAL_PACK_SECONDS
        return min(self.site.pack_seconds, self.sweep.spec.resources.time * 60 / 2)

    def _with_stages(self, packs: list[list[int]]) -> list[list[int]]:
        return [[number for head in pack for number in self._chains[head]] for pack in packs]

    def _group(self, resources: Resources, packs: list[list[int]], code: str) -> Group:
        """Return the Group of jobs that run `packs`, which has one list of tasks for each job.

        If no job has as many as `tasks_per_gpu` tasks, that setting is lowered, so that the jobs
        ask for no more resources than they use.
        """
        at_once = min(resources.tasks_per_gpu, max(map(len, packs)))
        return Group(resources.changed(tasks_per_gpu=at_once), self._with_stages(packs), code)

    @cached_property
    def _resources(self) -> Resources:
        """The spec's resources, with the GPU settings adjusted to where the tasks really run."""
        resources = self.sweep.spec.resources
        if self.pool:
            return resources.changed(
                gpus=self.pool.gpus_per_task, tasks_per_gpu=self.pool.tasks_per_gpu
            )
        return resources if resources.gpus else resources.changed(tasks_per_gpu=1)

    def _code_for(self, number: int) -> str:
        return self.earlier_code.get(number, self.code)

    def _resources_for(self, retry: RetryState) -> Resources:
        base = self._resources
        return base.changed(
            mem=max(base.mem, retry.mem, key=_megabytes),
            tasks_per_gpu=1 if retry.failures or retry.needs_own_gpu else base.tasks_per_gpu,
        )

    def _hardware(self, resources: Resources, tasks: int | None = None) -> Hardware:
        """Return the hardware that one task gets.

        `tasks` is the number of tasks in the job, and so limits how many can share the GPU.
        """
        cluster = " ".join(filter(None, ["SLURM", self.site.partition, self.site.gpu_type]))
        return Hardware(
            place="local" if self.pool else cluster,
            cores=1 if self.pool else resources.cpus,
            gpus=resources.gpus or 0,
            tasks_per_gpu=min(resources.tasks_per_gpu, tasks or resources.tasks_per_gpu),
        )

    def _packs(self, numbers: list[int], at_once: int) -> list[list[int]]:
        # A task that has failed runs alone, so that no other task can cause its next failure.
        alone = [[number] for number in numbers if self.retry_states[number].failures]
        others = self._seconds(
            [number for number in numbers if not self.retry_states[number].failures]
        )
        return packs_of_length(others, self._pack_seconds, at_once) + alone

    def _seconds(self, numbers: list[int]) -> dict[int, float]:
        """Estimate each task's seconds, including the later stages that run in the same job."""
        return {head: sum(map(self._packing_seconds, self._chains[head])) for head in numbers}

    def _packing_seconds(self, number: int) -> float:
        """Return the run time to assume for a task when tasks are divided among jobs.

        On SLURM, an unmeasured estimate is raised to a minimum. The estimate may be far too low,
        and the minimum keeps one job from getting too many tasks.
        """
        seconds, basis = self.costs.seconds_left(self._to_run[number])
        if basis == "measured" or self.pool:
            return seconds
        job_seconds = self._pack_seconds * self._resources.tasks_per_gpu
        return max(seconds, job_seconds / MAX_GUESSED_TASKS_PER_JOB)

    def _bad_nodes(self, numbers: list[int]) -> list[str]:
        nodes = set()
        for status in (self.to_submit[number] for number in numbers):
            submission = status.slot.submission if status.slot else None
            if submission and not submission.is_local and submission.number > self._last_final_halt:
                nodes.add(bad_node(status.failure))
        return sorted(filter(None, nodes))

    @cached_property
    def _last_final_halt(self) -> int:
        """The number of the last journal entry that cancelled the sweep for a GPU fault, or 0.

        Such a fault lies in the installed software, not in a node. So the nodes that failed before
        this entry need not be avoided.
        """
        halts = self.survey.journal.halts
        return max((number for number, halt in halts if halt.is_final), default=0)

    def _task_to_run(self, number: int) -> Task:
        task = self.to_submit[number].task
        return replace(task, params=retry_params(self.retry_states[number], task, self.sweep.study))


def make_plan(options: SubmitOptions, scope: Scope) -> Plan:
    """Survey the sweep, and decide which of the selected tasks to submit."""
    # Survey all tasks, since the finishing job and `max_running` apply to the whole sweep.
    full_survey = survey(scope.sweep, scope.sweep.all_tasks)
    if options.mode != "continue":
        full_survey = drop_needless_assumptions(
            full_survey, next_revision=scope.stored_revision + 1
        )
        check_assumptions(full_survey.sweep)
    decision = Decision()
    if options.mode in ("submit", "resume"):
        full_survey, decision = decide(options, full_survey, scope.tasks)
        full_survey, decision = with_retests(full_survey, decision, scope.tasks)
        full_survey = drop_needless_assumptions(
            full_survey, next_revision=scope.stored_revision + 1
        )
    sweep, selected = full_survey.sweep, full_survey.subset(scope.tasks)
    retry_states = {
        status.task.number: state
        for status in selected.statuses
        if (state := _state_to_submit_with(options, sweep, status, decision))
    }
    retried = [status for status in selected.statuses if status.task.number in retry_states]
    if options.mode != "continue":
        trained = [status.task for status in retried if status.action == "train"]
        check_weights(sweep, trained, [status.task for status in retried if status.result])
    may_share = not any(state.needs_own_gpu for state in retry_states.values())
    last_request = full_survey.journal.last_request
    code = last_request.code if last_request else ""
    if options.snapshot:
        code = options.snapshot.version
    return Plan(
        survey=selected,
        all_statuses=full_survey.statuses,
        retry_states=retry_states,
        code=code,
        earlier_code=code_begun_with(sweep, retried, code) if options.mode == "continue" else {},
        decision=decision,
        site=options.profile.site,
        pool=None if options.on_slurm else local_pool(sweep, options.workers, may_share=may_share),
        dropped=[
            task
            for task in (scope.stored.tasks if scope.stored else [])
            if not sweep.all_tasks[task.number].in_spec and (sweep.path_of(task) / RESULT).exists()
        ],
    )


def _state_to_submit_with(
    options: SubmitOptions, sweep: Sweep, status: TaskStatus, decision: Decision
) -> RetryState | None:
    """Return the retry state for submitting a task, or None if this command skips the task."""
    if status.action is None:
        return None
    if options.mode == "redo" or status.task.number in decision.redone:
        return RetryState()
    if status.action == "score" and not sweep.study.can_score_again:
        return None  # A new run would overwrite its files. `submit` sets those aside first.
    is_resumed = options.mode == "resume" and status.state in ("failed", "cancelled")
    retry = manual_retry if options.mode == "submit" or is_resumed else automatic_retry
    return retry(status, options.profile.site, sweep.study)


def _megabytes(memory: str | None) -> int:
    return megabytes_of(memory) if memory else 0
