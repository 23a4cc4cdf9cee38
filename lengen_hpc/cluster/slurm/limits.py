"""Reading a cluster's partitions and limits from sinfo and scontrol."""

import re
from contextlib import suppress
from typing import NamedTuple

from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.slurm.commands import SchedulerError, check_output
from lengen_hpc.spec.resources import format_memory, parse_minutes

DEFAULT_MAX_ARRAY_SIZE = 1001


class Partition(NamedTuple):
    name: str
    is_default: bool
    is_up: bool
    max_time: str
    megabytes: int
    """The memory of one of the partition's nodes."""
    has_gpus: bool

    @property
    def minutes(self) -> float:
        """The time limit in minutes.

        sinfo prints half an hour as `30:00`, and no limit as `infinite`.
        """
        limit = self.max_time
        try:
            return parse_minutes(f"0:{limit}" if limit.count(":") == 1 else limit)
        except ValueError:
            return float("inf")


def with_limits(site: Site) -> Site:
    """Return the site profile with `max_array_size` and `max_mem` set from the cluster's limits."""
    sizes, max_mem = [site.max_array_size], site.max_mem
    with suppress(SchedulerError):
        sizes.append(max_array_size(configuration(site.cluster)))
    with suppress(SchedulerError):
        if max_mem is None and (chosen := partitions_of(site.partition, partitions(site.cluster))):
            max_mem = format_memory(max(partition.megabytes for partition in chosen))
    size = min(filter(None, sizes), default=None)
    return site.model_copy(update={"max_array_size": size, "max_mem": max_mem})


def configuration(cluster: str | None) -> dict[str, str]:
    output = check_output("scontrol", "show", "config", cluster=cluster)
    lines = (line.partition("=") for line in output.splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def max_array_size(settings: dict[str, str]) -> int:
    """Return the largest allowed number of jobs in an array, or 1 if arrays are forbidden."""
    sizes = re.findall(r"max_array_tasks=(\d+)", settings.get("SchedulerParameters", ""))
    sizes += re.findall(r"\d+", settings.get("MaxArraySize", ""))
    return max(1, min(map(int, sizes), default=DEFAULT_MAX_ARRAY_SIZE))


def memory_settings(cluster: str | None) -> dict[str, dict[str, int]]:
    """Return each partition's memory limit and default in MB, under keys like MaxMemPerCPU."""
    general = {key: int(text) for key, text in configuration(cluster).items() if text.isdecimal()}
    output = check_output("scontrol", "show", "partition", cluster=cluster)
    by_partition = {}
    for block in output.split("PartitionName=")[1:]:
        specific = {key: int(text) for key, text in re.findall(r"(\w+)=(\d+)\b", block)}
        settings: dict[str, int] = {}
        # A partition's per-CPU or per-node setting replaces both of the cluster's.
        for keys in (("MaxMemPerCPU", "MaxMemPerNode"), ("DefMemPerCPU", "DefMemPerNode")):
            source = specific if specific.keys() & keys else general
            settings |= {key: source[key] for key in keys if key in source}
        by_partition[block.split()[0]] = settings
    return by_partition


def partitions(cluster: str | None) -> list[Partition]:
    """List the partitions by rising node memory, with one entry for each kind of node."""
    flags = ["--noheader", "--all", "--exact", "--format=%P|%a|%l|%m|%G"]
    output = check_output("sinfo", *flags, cluster=cluster)
    rows = re.findall(r"^([^|\n*]+)(\*?)\|(\w+)\|([^|]+)\|(\d+)\+?\|(.*)$", output, re.MULTILINE)
    listed = [
        Partition(name, bool(star), state == "up", time, int(megabytes), "gpu" in gres)
        for name, star, state, time, megabytes, gres in rows
    ]
    return sorted(listed, key=lambda partition: partition.megabytes)


def partitions_of(names: str | None, among: list[Partition]) -> list[Partition]:
    """Return the partitions that a `--partition` value such as `a,b` names.

    If `names` is None, return the default partition.
    """
    if not names:
        return [partition for partition in among if partition.is_default]
    return [partition for partition in among if partition.name in names.split(",")]
