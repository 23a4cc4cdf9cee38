"""All the checks in order, and the profile that follows from them."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from lengen_hpc.cluster.doctor import login
from lengen_hpc.cluster.doctor.findings import Finding
from lengen_hpc.cluster.machine import require_posix
from lengen_hpc.cluster.site import LEAST_SUBMIT_LIMIT, Site
from lengen_hpc.cluster.slurm import limits
from lengen_hpc.cluster.slurm.preflight import Preflight
from lengen_hpc.sweep.resources import Resources, spell_memory


@dataclass(frozen=True)
class Checkup:
    findings: list[Finding]
    profile: str
    """A draft, as YAML."""

    @property
    def has_failed(self) -> bool:
        return any(finding.level == "FAIL" for finding in self.findings)


def examine(
    root: Path, site: Site, resources: Resources, seconds: float, tell: Callable[[Finding], None]
) -> Checkup:
    """`seconds` is how long to wait for a job on a node; with 0, none is sent."""
    require_posix("`doctor`")
    facts, preflight = login.gather_facts(site), Preflight(site)
    findings = []
    for finding in _checks(root, preflight, resources, facts, seconds):
        findings.append(finding)
        tell(finding)
    return Checkup(findings, _draft(preflight.site, resources, facts))


def _checks(
    root: Path, preflight: Preflight, resources: Resources, facts: login.Facts, seconds: float
) -> Iterator[Finding]:
    site = preflight.site
    yield (commands := login.check_commands(site, facts))
    if commands.level == "FAIL":
        return
    yield login.check_partition(site, resources, facts)
    yield login.check_limits(site, facts)
    yield login.check_accounting(site)
    root.mkdir(parents=True, exist_ok=True)
    # Under the root, since that is what the nodes must see.
    with tempfile.TemporaryDirectory(
        prefix=".doctor-", dir=root, ignore_cleanup_errors=True
    ) as name:
        yield from (requests := list(login.check_requests(preflight, resources, Path(name))))
        if seconds and requests[0].level != "FAIL":
            # It imports fcntl, which Windows lacks.
            from lengen_hpc.cluster.doctor.node import check_node

            yield from check_node(preflight, resources, Path(name), seconds)


def _draft(site: Site, resources: Resources, facts: login.Facts) -> str:
    """The present profile, with what it leaves out filled in from the cluster."""
    draft = site.model_dump(exclude_defaults=True)
    usable = sorted((p for p in facts.partitions if p.is_up), key=lambda each: not each.is_default)
    fitting = [each.name for each in usable if each.has_gpus or not resources.gpus]
    if fitting and not (site.partition and limits.partitions_of(site.partition, usable)):
        draft["partition"] = fitting[0]
    if chosen := limits.partitions_of(draft.get("partition"), facts.partitions):
        draft.setdefault("max_mem", spell_memory(chosen[-1].megabytes))
        plain = [each.name for each in usable if not each.has_gpus]
        if plain and any(each.has_gpus for each in chosen):
            draft.setdefault("finishing_partition", plain[0])
    if facts.settings:
        draft.setdefault("max_array_size", limits.max_array_size(facts.settings))
    if facts.max_submit_jobs and facts.max_submit_jobs >= LEAST_SUBMIT_LIMIT:
        draft.setdefault("max_submit_jobs", facts.max_submit_jobs)
    heading = "# Drafted by `lengen doctor`. slurm/generic.yaml explains every key.\n"
    return heading + (yaml.safe_dump(draft, sort_keys=False) if draft else "")
