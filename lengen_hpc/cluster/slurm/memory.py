"""Asking for a job's memory and cores in the way that the site allows."""

import math

from lengen_hpc.cluster.site import MEMORY_FLAGS, Flags, Site
from lengen_hpc.sweep.resources import Resources, megabytes_of, parse_memory, spell_memory


def memory_flags(site: Site, resources: Resources, given: Flags) -> Flags:
    """The flags for at least these resources. `given` are the profile's own, and are never lowered.

    Where a core comes with only so much memory, more memory takes more cores.
    """
    flag = next((name for name in MEMORY_FLAGS if name in given), site.mem_flag or "mem")
    own = _megabytes(str(given[flag])) if flag in given else 0
    if own is None:
        return {"cpus-per-task": resources.cpus}
    units = {"mem-per-cpu": resources.cpus, "mem-per-gpu": resources.gpus or 1}
    total = max(megabytes_of(resources.mem or "0M"), own * units.get(flag, 1))

    caps = [megabytes_of(site.max_mem_per_cpu or "0M"), own if flag == "mem-per-cpu" else 0]
    per_cpu = min(filter(None, caps), default=math.inf)
    units["mem-per-cpu"] = cpus = max(resources.cpus, math.ceil(total / per_cpu))
    if not total or flag == "none":
        return {"cpus-per-task": cpus}
    return {"cpus-per-task": cpus, flag: spell_memory(math.ceil(total / units.get(flag, 1)))}


def _megabytes(amount: str) -> int | None:
    """As sbatch reads it. None for 0, which is all of a node's, and for what sbatch will refuse."""
    try:
        return megabytes_of(parse_memory(f"{amount}M" if amount.isdecimal() else amount))
    except ValueError:
        return None
