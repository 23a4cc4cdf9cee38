"""Fitting a batch script to the cluster's memory rules, and trying it before it is sent."""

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
from lengen_hpc.sweep.resources import format_memory

# No site finds this too much, so one that refuses it refuses the flag.
LITTLE_MEMORY = "500M"

ScriptMaker = Callable[[Site], Script]


class Trial(NamedTuple):
    """What `sbatch --test-only` made of a script that it did not rule out."""

    script: Script
    partition: str | None = None
    """Where the job would go, if sbatch said."""
    lacks_a_node: bool = False
    """No node that is up fits it. Only sending it shows whether one that is drained does."""


class Preflight:
    def __init__(self, site: Site) -> None:
        self.site = site
        """With the `mem_flag` that sbatch has turned out to need, if the profile has none."""

    @cached_property
    def partitions(self) -> list[limits.Partition]:
        with suppress(SchedulerError):
            return limits.partitions(self.site.cluster)
        return []

    def script(self, make: ScriptMaker) -> Script:
        """With as many cores as its partition demands for its memory."""
        script = make(self.site)
        if self.site.max_mem_per_cpu or not script.asks_for_memory:
            return script
        # Without a flag, a core brings the default amount.
        key = "DefMemPerCPU" if self.site.mem_flag == "none" else "MaxMemPerCPU"
        chosen = limits.partitions_of(script.partition, self.partitions)
        stated = (self._memory_settings.get(each.name, {}).get(key) for each in chosen)
        if not (megabytes := min(filter(None, stated), default=None)):
            return script
        return make(self.site.model_copy(update={"max_mem_per_cpu": format_memory(megabytes)}))

    def check(self, make: ScriptMaker) -> Trial:
        """Raises the RefusalError that sending the script is sure to meet."""
        script = self.script(make)
        try:
            return Trial(script, sbatch.check(script))
        except RefusalError as refusal:
            if refusal.is_submit_limit or self._exceeds_every_node(script):
                raise
            if flag := self._other_mem_flag(script, refusal):
                self.site = self.site.model_copy(update={"mem_flag": flag})
                warn(f"sbatch refuses --mem here; `mem_flag: {flag}` in the site profile says so")
                return self.check(make)
            if refusal.lacks_a_node:
                return Trial(script, lacks_a_node=True)
            raise

    @cached_property
    def _memory_settings(self) -> dict[str, dict[str, int]]:
        with suppress(SchedulerError):
            return limits.memory_settings(self.site.cluster)
        return {}

    def _exceeds_every_node(self, script: Script) -> bool:
        # With no partition named, the site may route the job to any.
        named = limits.partitions_of(script.partition, self.partitions) if script.partition else []
        largest = max((each.megabytes for each in named or self.partitions), default=0)
        # Nodes have 1 MB where the site does not schedule memory.
        return 1 < largest < script.megabytes

    def _other_mem_flag(self, script: Script, refusal: RefusalError) -> str | None:
        """The `mem_flag` to use instead, if it is `--mem` as such that sbatch has refused."""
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
