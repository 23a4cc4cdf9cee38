"""The plan: which tasks to send, in which jobs. Making one changes nothing."""

import heapq
import math
import os
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

from lengen_hpc.cluster.estimates import CostModel, Estimate, Hardware
from lengen_hpc.cluster.jobs import describe, user_name
from lengen_hpc.cluster.local import Pool
from lengen_hpc.cluster.retry import bad_node, params_on
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.slurm.limits import DEFAULT_MAX_ARRAY_SIZE
from lengen_hpc.cluster.status import Survey, TaskStatus
from lengen_hpc.store.files import now
from lengen_hpc.store.job_files import Pack, encode_packs
from lengen_hpc.store.journal import Submission, Terms
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.resources import Resources, megabytes_of

# Nodes get repaired.
AVOID_A_NODE_FOR = timedelta(days=1)

# Starting a local worker takes seconds, so a pack should be minutes long.
LOCAL_PACK_SECONDS = 300


class Group(NamedTuple):
    """The jobs of one array, or of a local run."""

    resources: Resources
    packs: list[list[int]]


@dataclass(frozen=True, kw_only=True)
class Plan:
    survey: Survey
    """Of the tasks that the command acts on."""
    finished: list[tuple[Task, Result]]
    """Of the whole sweep."""
    terms: dict[int, Terms]
    """The tasks to send, by number."""
    code: str
    site: Site
    pool: Pool | None
    """None sends to SLURM."""
    dropped: list[Task]
    """Finished tasks that this change of the spec takes out of the tables."""

    @property
    def sweep(self) -> Sweep:
        return self.survey.sweep

    @cached_property
    def to_send(self) -> dict[int, TaskStatus]:
        statuses = self.survey.statuses
        return {each.task.number: each for each in statuses if each.task.number in self.terms}

    @cached_property
    def costs(self) -> CostModel:
        return CostModel(self.sweep.study, self._hardware(self._resources), self.finished)

    @cached_property
    def estimate(self) -> Estimate:
        return self.costs.estimate(list(self.to_send.values()))

    @cached_property
    def groups(self) -> list[Group]:
        """Those that need the least memory first, as they are the least likely to be refused."""
        if self.pool and self.terms:
            packs = packs_for_workers(self._seconds(list(self.to_send)), len(self.pool.gpus))
            return [Group(self._resources, packs)]
        by_terms = {terms: self._resources_on(terms) for terms in set(self.terms.values())}
        alike: dict[Resources, list[int]] = {}
        for number in self.to_send:
            alike.setdefault(by_terms[self.terms[number]], []).append(number)
        size = self.site.max_array_size or DEFAULT_MAX_ARRAY_SIZE
        return [
            _group(resources, packs[start : start + size])
            for resources in sorted(alike, key=lambda each: _megabytes(each.of_a_job().mem))
            for packs in [self._packs(alike[resources], resources.tasks_per_gpu)]
            for start in range(0, len(packs), size)
        ]

    @cached_property
    def nodes_to_avoid(self) -> list[str]:
        nodes = set(self._bad_nodes(list(self.to_send)))
        for entry in self.survey.journal.entries:
            if isinstance(entry, Submission) and now() - entry.updated < AVOID_A_NODE_FOR:
                nodes.update(entry.bad_nodes)
        return sorted(nodes)

    def submission(self, group: Group) -> Submission:
        numbers, usual = [number for pack in group.packs for number in pack], Terms()
        return Submission(
            **self.batch_fields(),
            is_local=self.pool is not None,
            resources=group.resources,
            packs=group.packs,
            terms={number: self.terms[number] for number in numbers if self.terms[number] != usual},
            is_array=not self.pool and len(group.packs) > 1,
            bad_nodes=[] if self.pool else self._bad_nodes(numbers),
        )

    def batch_fields(self, suffix: str = "") -> dict[str, Any]:
        label = re.sub(r"[^A-Za-z0-9]+", "-", self.sweep.name)[:32].strip("-") or "sweep"
        # Unique, so that a job's ID and name together identify it for good.
        name = f"{label}{suffix}-{secrets.token_hex(3)}"
        sender = describe(os.getpid())
        return {"job_name": name, "user": user_name(), "code": self.code, "sender": sender}

    def job_files(self, group: Group) -> dict[str, bytes]:
        return encode_packs(
            Pack(
                study=self.sweep.spec.study,
                code=self.code,
                tasks=[self._as_sent(number).stored() for number in pack],
                threads=1 if self.pool else group.resources.cpus,
                is_local=self.pool is not None,
                at_once=1 if self.pool else group.resources.tasks_per_gpu,
                hardware=str(self._hardware(group.resources, None if self.pool else len(pack))),
                preload=self.sweep.study.preloaded_modules,
            )
            for pack in group.packs
        )

    @cached_property
    def _resources(self) -> Resources:
        """The spec's, with the `tasks_per_gpu` that hold here."""
        resources = self.sweep.spec.resources
        if self.pool:
            return resources.changed(
                gpus=int(any(self.pool.gpus)), tasks_per_gpu=self.pool.tasks_per_gpu
            )
        return resources if resources.gpus else resources.changed(tasks_per_gpu=1)

    def _resources_on(self, terms: Terms) -> Resources:
        usual = self._resources
        return usual.changed(
            mem=max(usual.mem, terms.mem, key=_megabytes),
            tasks_per_gpu=1 if terms.strikes or terms.needs_own_gpu else usual.tasks_per_gpu,
        )

    def _hardware(self, resources: Resources, tasks: int | None = None) -> Hardware:
        """`tasks` are those of one job, which may be too few to fill its GPU."""
        cluster = " ".join(filter(None, ["SLURM", self.site.partition, self.site.gpu_type]))
        return Hardware(
            place="local" if self.pool else cluster,
            cores=1 if self.pool else resources.cpus,
            gpus=resources.gpus or 0,
            tasks_per_gpu=min(resources.tasks_per_gpu, tasks or resources.tasks_per_gpu),
        )

    def _packs(self, numbers: list[int], at_once: int) -> list[list[int]]:
        # What has failed runs alone, so that its next failure is surely its own.
        alone = [[number] for number in numbers if self.terms[number].strikes]
        others = self._seconds([number for number in numbers if not self.terms[number].strikes])
        seconds = min(self.site.pack_seconds, self.sweep.spec.resources.time * 60 / 2)
        return packs_of_length(others, seconds, at_once) + alone

    def _seconds(self, numbers: list[int]) -> dict[int, float]:
        return {number: self.costs.seconds_left(self.to_send[number]) for number in numbers}

    def _bad_nodes(self, numbers: list[int]) -> list[str]:
        statuses = (self.to_send[number] for number in numbers)
        on_slurm = (s for s in statuses if s.slot and not s.slot.submission.is_local)
        return sorted({node for status in on_slurm if (node := bad_node(status.failure))})

    def _as_sent(self, number: int) -> Task:
        task = self.to_send[number].task
        return replace(task, params=params_on(self.terms[number], task, self.sweep.study))


def _group(resources: Resources, packs: list[list[int]]) -> Group:
    """Its jobs ask for the cores and memory of no more tasks than they have."""
    at_once = min(resources.tasks_per_gpu, max(map(len, packs)))
    return Group(resources.changed(tasks_per_gpu=at_once), packs)


def _megabytes(memory: str | None) -> int:
    return megabytes_of(memory) if memory else 0


def packs_for_workers(costs: Mapping[int, float], workers: int) -> list[list[int]]:
    """For a pool: a multiple of its size, so that all its workers end together."""
    rounds = max(1, math.ceil(sum(costs.values()) / (workers * LOCAL_PACK_SECONDS)))
    return _balanced(costs, rounds * workers)


def packs_of_length(
    costs: Mapping[int, float], seconds: float, at_once: int = 1
) -> list[list[int]]:
    """For a cluster, the longest first. Short tasks share jobs of about this length.

    The others have their own, or share it with those nearest in cost if several run `at_once`.
    """
    short = {number: cost for number, cost in costs.items() if 2 * cost < seconds}
    long = sorted((number for number in costs if number not in short), key=lambda n: -costs[n])
    packs = [long[start : start + at_once] for start in range(0, len(long), at_once)]
    if short:
        packs += _balanced(short, max(1, math.ceil(sum(short.values()) / (seconds * at_once))))

    def length(pack: list[int]) -> float:
        own = [costs[number] for number in pack]
        return max(*own, sum(own) / at_once)

    return sorted(packs, key=length, reverse=True)


def _balanced(costs: Mapping[int, float], count: int) -> list[list[int]]:
    """Task numbers in packs of nearly equal cost, the costliest pack first."""
    packs: list[list[int]] = [[] for _ in range(min(len(costs), count))]
    loads = [(0.0, 0, index) for index in range(len(packs))]
    for number in sorted(costs, key=costs.__getitem__, reverse=True):
        load, size, index = loads[0]
        packs[index].append(number)
        heapq.heapreplace(loads, (load + costs[number], size + 1, index))
    return [packs[index] for _, _, index in sorted(loads, key=lambda each: (-each[0], each[2]))]
