"""Running all of `doctor`'s checks in order."""

from collections.abc import Callable, Iterable
from pathlib import Path

from lengen_hpc.cluster.doctor import site_checks
from lengen_hpc.cluster.doctor.findings import Check, Checkup
from lengen_hpc.cluster.doctor.rehearsal import SweepRehearsal
from lengen_hpc.cluster.local import require_posix
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.slurm.preflight import Preflight
from lengen_hpc.spec.resources import Resources
from lengen_hpc.spec.spec import LoadedSpec

RESOURCES_WITHOUT_A_SPEC = Resources(time=5)


def run_checks(
    root: Path,
    site: Site,
    loaded: LoadedSpec | None,
    timeout: float,
    on_finding: Callable[[Check], None],
) -> Checkup:
    """Check the cluster from the login node, and then run a one-task trial sweep on it.

    Each finding goes to `on_finding` at once. A job may wait in the queue for `timeout` seconds.
    With a `timeout` of 0, no job is submitted.
    """
    require_posix("`doctor`")
    resources = loaded.spec.resources.per_job() if loaded else RESOURCES_WITHOUT_A_SPEC
    info, preflight = site_checks.read_cluster_info(site), Preflight(site)
    findings: list[Check] = []

    def report(checks: Iterable[Check]) -> None:
        for check in checks:
            findings.append(check)
            on_finding(check)

    report(site_checks.check_site(root, preflight, resources, info))
    spec_lines = ""
    if timeout and not any(check.level == "FAIL" for check in findings):
        rehearsal = SweepRehearsal(root, preflight.site, loaded, timeout)
        rehearsal.run(report)
        spec_lines = rehearsal.spec_lines
    return Checkup(findings, site_checks.draft_profile(preflight.site, resources, info), spec_lines)
