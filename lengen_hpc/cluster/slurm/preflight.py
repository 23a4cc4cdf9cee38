"""Adapting a batch script to the cluster's memory rules, and testing it with sbatch."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from lengen_hpc.cluster.site import MEMORY_FLAGS, Site
from lengen_hpc.cluster.slurm import limits, sbatch
from lengen_hpc.cluster.slurm.commands import SchedulerError
from lengen_hpc.cluster.slurm.sbatch import RefusalError
from lengen_hpc.cluster.slurm.scripts import Script
from lengen_hpc.errors import warn
from lengen_hpc.spec.resources import format_memory

# No site refuses this amount, so a refusal must be about the flag itself.
LITTLE_MEMORY = "500M"

ScriptMaker = Callable[[Site], Script]


class TestedScript(NamedTuple):
    """A batch script that passed `sbatch --test-only`, with what sbatch said about it."""

    script: Script
    partition: str | None = None
    """The partition that the job would go to, if sbatch named one."""
    no_node_available: bool = False
    """Whether no node that is up fits the job. A drained node might, so it may still queue."""


class Preflight:
    """Makes batch scripts that suit the cluster's memory rules, and tests them before a submit."""

    def __init__(self, site: Site) -> None:
        self.site = site
        """The site profile. `check` sets its `mem_flag` if sbatch turns out to refuse `--mem`."""

    @cached_property
    def partitions(self) -> list[limits.Partition]:
        with suppress(SchedulerError):
            return limits.partitions(self.site.cluster)
        return []

    def script(self, make_script: ScriptMaker) -> Script:
        """Make the script, asking for more cores if the partition limits the memory per core."""
        script = make_script(self.site)
        if self.site.max_mem_per_cpu or not script.asks_for_memory:
            return script
        # Without a memory flag, each core comes with the default amount.
        key = "DefMemPerCPU" if self.site.mem_flag == "none" else "MaxMemPerCPU"
        chosen = limits.partitions_of(script.partition, self.partitions)
        stated = (self._memory_settings.get(partition.name, {}).get(key) for partition in chosen)
        megabytes = min(filter(None, stated), default=None)
        if not megabytes:
            return script
        return make_script(
            self.site.model_copy(update={"max_mem_per_cpu": format_memory(megabytes)})
        )

    def check(self, make_script: ScriptMaker) -> TestedScript:
        """Test the script, and raise RefusalError if sbatch is certain to refuse it."""
        script = self.script(make_script)
        try:
            return TestedScript(script, sbatch.check(script))
        except RefusalError as refusal:
            if refusal.is_submit_limit or self._exceeds_every_node(script):
                raise
            if flag := self._other_mem_flag(script, refusal):
                self.site = self.site.model_copy(update={"mem_flag": flag})
                warn(f"sbatch refuses --mem here; set `mem_flag: {flag}` in the site profile")
                return self.check(make_script)
            if refusal.no_node_available:
                return TestedScript(script, no_node_available=True)
            raise

    @cached_property
    def _memory_settings(self) -> dict[str, dict[str, int]]:
        with suppress(SchedulerError):
            return limits.memory_settings(self.site.cluster)
        return {}

    def _exceeds_every_node(self, script: Script) -> bool:
        # With no partition named, the site may route the job to any.
        named = limits.partitions_of(script.partition, self.partitions) if script.partition else []
        largest = max((partition.megabytes for partition in named or self.partitions), default=0)
        # Nodes have 1 MB where the site does not schedule memory.
        return 1 < largest < script.megabytes

    def _other_mem_flag(self, script: Script, refusal: RefusalError) -> str | None:
        """Return the `mem_flag` to use on a cluster that forbids any `--mem`, or else None."""
        if self.site.mem_flag or "mem" not in script.flags:
            return None
        others = {flag: value for flag, value in script.flags.items() if flag not in MEMORY_FLAGS}

        def reply(*flags: str) -> str | None:
            try:
                sbatch.check(replace(script, flags=others | dict.fromkeys(flags, LITTLE_MEMORY)))
            except RefusalError as error:
                return error.reply
            return None

        without_memory = reply()
        if without_memory == refusal.reply or without_memory == reply("mem"):
            return None
        return "mem-per-cpu" if reply("mem-per-cpu") == without_memory else "none"
