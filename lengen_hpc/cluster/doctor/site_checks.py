"""The checks of `doctor` that need no job, and its draft of a site profile for the cluster."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

from lengen_hpc.cluster.doctor.findings import Check
from lengen_hpc.cluster.jobs import user_name
from lengen_hpc.cluster.site import MIN_SUBMIT_LIMIT, Site
from lengen_hpc.cluster.slurm import limits, queue
from lengen_hpc.cluster.slurm.commands import SchedulerError, check_output
from lengen_hpc.cluster.slurm.preflight import Preflight, ScriptMaker
from lengen_hpc.cluster.slurm.scripts import finishing_script, task_script
from lengen_hpc.errors import LengenError, suggestion
from lengen_hpc.spec.resources import Resources, format_memory, megabytes_of

REQUIRED_COMMANDS = ("sbatch", "srun", "squeue", "scancel", "scontrol")


@dataclass
class ClusterInfo:
    """The cluster's configuration, as far as SLURM's commands reveal it."""

    settings: dict[str, str]
    partitions: list[limits.Partition]
    max_submit_jobs: int | None


def check_site(
    root: Path, preflight: Preflight, resources: Resources, info: ClusterInfo
) -> Iterator[Check]:
    site = preflight.site
    first = check_commands(site, info)
    yield first
    if first.level == "FAIL":
        return
    yield check_partition(site, resources, info)
    yield check_limits(site, info)
    yield check_accounting(site)
    yield from check_requests(preflight, resources, root)


def read_cluster_info(site: Site) -> ClusterInfo:
    info = ClusterInfo({}, [], None)
    with suppress(SchedulerError):
        info.settings = limits.configuration(site.cluster)
    with suppress(SchedulerError):
        info.partitions = limits.partitions(site.cluster)
    with suppress(SchedulerError):
        info.max_submit_jobs = _submit_limit(site)
    return info


def _submit_limit(site: Site) -> int | None:
    """Return how many jobs the user may have queued, or None if no limit is found.

    The limit of the user's QOS takes precedence over the limit of the user's SLURM association.
    """
    show = partial(check_output, "sacctmgr", "--noheader", "--parsable2", "show")
    filters = [f"user={user_name()}"]
    if site.cluster:
        filters.append(f"cluster={site.cluster}")
    output = show("associations", *filters, "format=Account,DefaultQOS,MaxSubmitJobs")
    rows = [line.split("|") for line in output.splitlines()]
    rows = [row for row in rows if len(row) == 3 and site.account in (None, row[0])]
    names = [site.qos] if site.qos else sorted({qos or "normal" for _, qos, _ in rows})
    of_qos = show("qos", f"names={','.join(names)}", "format=MaxSubmitJobsPerUser") if names else ""
    stated = of_qos.strip() or " ".join(limit for _, _, limit in rows)
    return min(map(int, re.findall(r"\d+", stated)), default=None)


def check_commands(site: Site, info: ClusterInfo) -> Check:
    if missing := [name for name in REQUIRED_COMMANDS if shutil.which(name) is None]:
        return Check("FAIL", "commands", f"not on the PATH: {', '.join(missing)}")
    try:
        queue.queued([user_name()], site.cluster)
    except SchedulerError as error:
        return Check("FAIL", "commands", str(error))
    return Check("ok", "commands", f"SLURM {info.settings.get('SLURM_VERSION', 'works')}")


def check_partition(site: Site, resources: Resources, info: ClusterInfo) -> Check:
    if not info.partitions:
        return Check("note", "partition", "not checked, since sinfo did not answer")
    chosen = limits.partitions_of(site.partition, info.partitions)
    if not chosen:
        hint = suggestion(
            site.partition or "", dict.fromkeys(partition.name for partition in info.partitions)
        )
        missing = f"partition {site.partition}" if site.partition else "default partition"
        return Check("FAIL", "partition", f"there is no {missing}; {hint}")
    largest = chosen[-1]
    text = f"{largest.name} allows {largest.max_time} and {format_memory(largest.megabytes)}"
    problems = {
        "it is not up": not any(partition.is_up for partition in chosen),
        "resources.time exceeds that": all(
            partition.minutes < resources.time for partition in chosen
        ),
        "resources.mem exceeds that": megabytes_of(resources.mem or "1M") > largest.megabytes,
        "it has no GPUs": resources.gpus and not any(partition.has_gpus for partition in chosen),
    }
    if faults := [fault for fault, applies in problems.items() if applies]:
        return Check("FAIL", "partition", f"{text}, and {' and '.join(faults)}")
    return Check("ok", "partition", text)


def check_limits(site: Site, info: ClusterInfo) -> Check:
    size, limit = limits.max_array_size(info.settings), info.max_submit_jobs
    limit_text = f"at most {limit} jobs queued" if limit else "no submit limit seen"
    text = f"arrays of up to {size}; {limit_text}"
    if limit and limit < MIN_SUBMIT_LIMIT:
        return Check(
            "note", "limits", f"{text}, which leaves no room for a finishing job; use --wait"
        )
    if limit and site.max_submit_jobs and site.max_submit_jobs > limit:
        return Check("note", "limits", f"{text}, which is below the profile's max_submit_jobs")
    return Check("ok", "limits", text)


def check_accounting(site: Site) -> Check:
    try:
        queue.accounted(["1"], site.cluster)
    except SchedulerError as error:
        loss = (
            "without sacct, the cause of a failure may be unknown once squeue has dropped the job"
        )
        return Check("note", "accounting", f"{error}; {loss}")
    return Check("ok", "accounting", "sacct works")


def check_requests(preflight: Preflight, resources: Resources, folder: Path) -> Iterator[Check]:
    """Ask `sbatch --test-only` about a task job and a finishing job."""
    makers: dict[str, ScriptMaker] = {
        "task job": partial(
            task_script, resources=resources, folder=folder, code=folder, name="doctor", size=1
        )
    }
    if preflight.site.finishing_job:
        makers["finishing job"] = partial(
            finishing_script, folder=folder, code=folder, name="doctor", after=[], is_delayed=False
        )
    for topic, make_script in makers.items():
        try:
            preflight.site.check(resources)
            trial = preflight.check(make_script)
        except LengenError as error:
            yield Check("FAIL", topic, " ".join(str(error).splitlines()))
        else:
            if trial.no_node_available:
                yield Check("note", topic, "no available node fits the job; some may be drained")
            else:
                yield Check("ok", topic, "sbatch --test-only accepts it")


def draft_profile(site: Site, resources: Resources, info: ClusterInfo) -> str:
    """Return the current profile as YAML, with unset keys filled in from the cluster."""
    draft = site.model_dump(exclude_defaults=True)
    usable = sorted(
        (partition for partition in info.partitions if partition.is_up),
        key=lambda partition: not partition.is_default,
    )
    fitting = [partition.name for partition in usable if partition.has_gpus or not resources.gpus]
    if fitting and not (site.partition and limits.partitions_of(site.partition, usable)):
        draft["partition"] = fitting[0]
    if chosen := limits.partitions_of(draft.get("partition"), info.partitions):
        draft.setdefault("max_mem", format_memory(chosen[-1].megabytes))
        without_gpus = [partition.name for partition in usable if not partition.has_gpus]
        if without_gpus and any(partition.has_gpus for partition in chosen):
            draft.setdefault("finishing_partition", without_gpus[0])
    if info.settings:
        draft.setdefault("max_array_size", limits.max_array_size(info.settings))
    if info.max_submit_jobs and info.max_submit_jobs >= MIN_SUBMIT_LIMIT:
        draft.setdefault("max_submit_jobs", info.max_submit_jobs)
    heading = "# Drafted by `lengen doctor`. slurm/generic.yaml explains every key.\n"
    return heading + (yaml.safe_dump(draft, sort_keys=False) if draft else "")
