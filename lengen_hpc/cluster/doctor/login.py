"""The checks that the login node can make alone."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lengen_hpc.cluster.doctor.findings import Finding
from lengen_hpc.cluster.processes import user_name
from lengen_hpc.cluster.site import LEAST_SUBMIT_LIMIT, Site
from lengen_hpc.cluster.slurm import limits, queue
from lengen_hpc.cluster.slurm.commands import SchedulerError, ask
from lengen_hpc.cluster.slurm.preflight import Preflight, ScriptMaker
from lengen_hpc.cluster.slurm.scripts import finishing_script, task_script
from lengen_hpc.errors import LengenError, suggestion
from lengen_hpc.sweep.resources import Resources, megabytes_of, spell_memory

NEEDED = ("sbatch", "srun", "squeue", "scancel", "scontrol")


@dataclass
class Facts:
    """What the cluster says of itself, where it does."""

    settings: dict[str, str]
    partitions: list[limits.Partition]
    max_submit_jobs: int | None


def gather_facts(site: Site) -> Facts:
    facts = Facts({}, [], None)
    with suppress(SchedulerError):
        facts.settings = limits.configuration(site.cluster)
    with suppress(SchedulerError):
        facts.partitions = limits.partitions(site.cluster)
    with suppress(SchedulerError):
        facts.max_submit_jobs = _submit_limit(site)
    return facts


def check_commands(site: Site, facts: Facts) -> Finding:
    if missing := [name for name in NEEDED if shutil.which(name) is None]:
        return Finding("FAIL", "commands", f"not on the PATH: {', '.join(missing)}")
    try:
        queue.queued([user_name()], site.cluster)
    except SchedulerError as error:
        return Finding("FAIL", "commands", str(error))
    return Finding("ok", "commands", f"SLURM {facts.settings.get('SLURM_VERSION', 'answers')}")


def check_partition(site: Site, resources: Resources, facts: Facts) -> Finding:
    if not facts.partitions:
        return Finding("note", "partition", "sinfo gives no answer, so it was not checked")
    chosen = limits.partitions_of(site.partition, facts.partitions)
    if not chosen:
        hint = suggestion(site.partition or "", {each.name: 0 for each in facts.partitions})
        return Finding("FAIL", "partition", f"there is no {site.partition or 'default'}; {hint}")
    largest = chosen[-1]
    text = f"{largest.name} allows {largest.max_time} and {spell_memory(largest.megabytes)}"
    faults = {
        "it is not up": not any(each.is_up for each in chosen),
        "resources.time is more": all(each.minutes < resources.time for each in chosen),
        "resources.mem is more": megabytes_of(resources.mem or "1M") > largest.megabytes,
        "it has no GPUs": resources.gpus and not any(each.has_gpus for each in chosen),
    }
    if found := [fault for fault, applies in faults.items() if applies]:
        return Finding("FAIL", "partition", f"{text}, and {' and '.join(found)}")
    return Finding("ok", "partition", text)


def check_limits(site: Site, facts: Facts) -> Finding:
    size, limit = limits.max_array_size(facts.settings), facts.max_submit_jobs
    text = f"arrays of up to {size}; " + (
        f"{limit} jobs queued" if limit else "no submit limit seen"
    )
    if limit and limit < LEAST_SUBMIT_LIMIT:
        return Finding("note", "limits", f"{text}, too few for a finishing job; use --wait")
    if limit and site.max_submit_jobs and site.max_submit_jobs > limit:
        return Finding("note", "limits", f"{text}, which is less than max_submit_jobs")
    return Finding("ok", "limits", text)


def check_accounting(site: Site) -> Finding:
    try:
        queue.accounted(["1"], site.cluster)
    except SchedulerError as error:
        loss = "once squeue has forgotten a job, some causes of failure cannot be told"
        return Finding("note", "accounting", f"{error}; {loss}")
    return Finding("ok", "accounting", "sacct answers")


def check_requests(preflight: Preflight, resources: Resources, folder: Path) -> Iterator[Finding]:
    makers: dict[str, ScriptMaker] = {
        "task job": partial(
            task_script, resources=resources, folder=folder, code=folder, name="doctor", size=1
        )
    }
    if preflight.site.finishing_job:
        makers["finishing job"] = partial(
            finishing_script, folder=folder, code=folder, name="doctor", after=[], is_delayed=False
        )
    for topic, make in makers.items():
        try:
            preflight.site.check(resources)
            trial = preflight.check(make)
        except LengenError as error:
            yield Finding("FAIL", topic, " ".join(str(error).splitlines()))
        else:
            if trial.lacks_a_node:
                yield Finding("note", topic, "no node that is up fits it; some may be drained")
            else:
                yield Finding("ok", topic, "sbatch --test-only accepts it")


def _submit_limit(site: Site) -> int | None:
    """That of the user's QOS, which overrules the association's. A partition may add its own."""
    flags = ["--noheader", "--parsable2", "show"]
    columns = "format=Account,DefaultQOS,MaxSubmitJobs"
    whose = [f"user={user_name()}", *([f"cluster={site.cluster}"] if site.cluster else [])]
    output = ask("sacctmgr", *flags, "associations", *whose, columns)
    rows = [row for line in output.splitlines() if len(row := line.split("|")) == 3]
    rows = [row for row in rows if site.account in (None, row[0])]
    names = [site.qos] if site.qos else sorted({qos or "normal" for _, qos, _ in rows})
    columns = "format=MaxSubmitJobsPerUser"
    of_qos = ask("sacctmgr", *flags, "qos", f"names={','.join(names)}", columns) if names else ""
    stated = of_qos.strip() or " ".join(limit for _, _, limit in rows)
    return min(map(int, re.findall(r"\d+", stated)), default=None)
