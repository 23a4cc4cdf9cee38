"""Checking a cluster, from the login node and with one short job, and drafting its profile."""

import re
import secrets
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import yaml

from lengen_hpc.cluster.jobs import user_name
from lengen_hpc.cluster.local import require_posix
from lengen_hpc.cluster.site import MIN_SUBMIT_LIMIT, Site
from lengen_hpc.cluster.slurm import commands, limits, queue, sbatch
from lengen_hpc.cluster.slurm.commands import SchedulerError, check_output
from lengen_hpc.cluster.slurm.preflight import Preflight, ScriptMaker
from lengen_hpc.cluster.slurm.scripts import finishing_script, launch, task_script
from lengen_hpc.errors import LengenError, suggestion
from lengen_hpc.snapshot.frozen import package_files
from lengen_hpc.spec.resources import Resources, format_memory, megabytes_of
from lengen_hpc.store.files import claim, last_lines, write_text
from lengen_hpc.store.job_files import job_log
from lengen_hpc.worker.probe import HELD_LOCK, REPORT, NodeReport

REQUIRED_COMMANDS = ("sbatch", "srun", "squeue", "scancel", "scontrol")
PROBE_MINUTES = 5
MAX_POLL_SECONDS = 5
REFUSAL = "refusal.txt"


class Check(NamedTuple):
    level: Literal["ok", "note", "FAIL"]
    """A `note` is worth knowing, but does not keep sweeps from finishing."""
    topic: str
    text: str


@dataclass(frozen=True)
class Checkup:
    findings: list[Check]
    profile: str
    """A draft of the site profile, as YAML."""

    @property
    def has_failed(self) -> bool:
        return any(finding.level == "FAIL" for finding in self.findings)


@dataclass
class ClusterInfo:
    """The cluster's configuration, as far as SLURM's commands reveal it."""

    settings: dict[str, str]
    partitions: list[limits.Partition]
    max_submit_jobs: int | None


def run_checks(
    root: Path,
    site: Site,
    resources: Resources,
    timeout: float,
    on_finding: Callable[[Check], None],
) -> Checkup:
    """Run every check. `timeout` is how long to wait for the test job, and 0 skips that job."""
    require_posix("`doctor`")
    info, preflight = read_cluster_info(site), Preflight(site)
    findings = []
    for finding in _checks(root, preflight, resources, info, timeout):
        findings.append(finding)
        on_finding(finding)
    return Checkup(findings, _draft_profile(preflight.site, resources, info))


def _checks(
    root: Path, preflight: Preflight, resources: Resources, info: ClusterInfo, timeout: float
) -> Iterator[Check]:
    site = preflight.site
    first = check_commands(site, info)
    yield first
    if first.level == "FAIL":
        return
    yield check_partition(site, resources, info)
    yield check_limits(site, info)
    yield check_accounting(site)
    root.mkdir(parents=True, exist_ok=True)
    # Under the root, to test that the nodes can see it.
    with tempfile.TemporaryDirectory(
        prefix=".doctor-", dir=root, ignore_cleanup_errors=True
    ) as name:
        requests = list(check_requests(preflight, resources, Path(name)))
        yield from requests
        if timeout and requests[0].level != "FAIL":
            yield from check_node(preflight, resources, Path(name), timeout)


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
    """Return the submit limit of the user's QOS, or else that of the user's association."""
    show = partial(check_output, "sacctmgr", "--noheader", "--parsable2", "show")
    filters = [f"user={user_name()}", *([f"cluster={site.cluster}"] if site.cluster else [])]
    output = show("associations", *filters, "format=Account,DefaultQOS,MaxSubmitJobs")
    rows = [row for line in output.splitlines() if len(row := line.split("|")) == 3]
    rows = [row for row in rows if site.account in (None, row[0])]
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
        hint = suggestion(site.partition or "", dict.fromkeys(p.name for p in info.partitions))
        return Check("FAIL", "partition", f"there is no {site.partition or 'default'}; {hint}")
    largest = chosen[-1]
    text = f"{largest.name} allows {largest.max_time} and {format_memory(largest.megabytes)}"
    problems = {
        "it is not up": not any(each.is_up for each in chosen),
        "resources.time exceeds that": all(each.minutes < resources.time for each in chosen),
        "resources.mem exceeds that": megabytes_of(resources.mem or "1M") > largest.megabytes,
        "it has no GPUs": resources.gpus and not any(each.has_gpus for each in chosen),
    }
    if found := [fault for fault, applies in problems.items() if applies]:
        return Check("FAIL", "partition", f"{text}, and {' and '.join(found)}")
    return Check("ok", "partition", text)


def check_limits(site: Site, info: ClusterInfo) -> Check:
    size, limit = limits.max_array_size(info.settings), info.max_submit_jobs
    text = f"arrays of up to {size}; " + (
        f"{limit} jobs queued" if limit else "no submit limit seen"
    )
    if limit and limit < MIN_SUBMIT_LIMIT:
        return Check("note", "limits", f"{text}, too few for a finishing job; use --wait")
    if limit and site.max_submit_jobs and site.max_submit_jobs > limit:
        return Check("note", "limits", f"{text}, which is less than max_submit_jobs")
    return Check("ok", "limits", text)


def check_accounting(site: Site) -> Check:
    try:
        queue.accounted(["1"], site.cluster)
    except SchedulerError as error:
        loss = "some causes of failure are lost once squeue has forgotten a job"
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
    for topic, make in makers.items():
        try:
            preflight.site.check(resources)
            trial = preflight.check(make)
        except LengenError as error:
            yield Check("FAIL", topic, " ".join(str(error).splitlines()))
        else:
            if trial.no_node_available:
                yield Check("note", topic, "no available node fits it; some may be drained")
            else:
                yield Check("ok", topic, "sbatch --test-only accepts it")


def check_node(
    preflight: Preflight, resources: Resources, folder: Path, timeout: float
) -> Iterator[Check]:
    """Run a test job, and check Python, file locks and sbatch on its node."""
    import fcntl  # Windows lacks it.

    with (folder / HELD_LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock_error = None
        except OSError as error:
            lock_error = f"flock fails here ({error.strerror})"
        try:
            job_id, row = _run_probe(preflight, resources, folder, timeout)
        except sbatch.RefusalError as error:
            yield Check("FAIL", "node", " ".join(str(error).splitlines()))
            return

    if row and row.state not in queue.ENDED:
        state = f"{row.state} ({row.reason})" if row.reason else row.state
        yield Check("note", "node", f"the test job was still {state}; raise --timeout")
        return
    report = NodeReport.read(folder / REPORT)
    if report is None:
        lines = last_lines(job_log(folder, job_id), 3)
        cause = " / ".join(lines) or "it left no log, so the nodes may not see the root"
        yield Check("FAIL", "node", f"the test job did not start lengen_hpc: {cause}")
        return
    yield judge_report(report, resources)

    if lock_error or not report.sees_lock:
        fault = lock_error or f"{report.host} does not see this node's locks"
        yield Check("note", "locks", f"{fault}; submitting is safe without them")
    else:
        yield Check("ok", "locks", f"{report.host} sees this node's locks")
    refusal = last_lines(folder / REFUSAL, 2)
    if refusal and not sbatch.NO_NODE.search(refusal[-1]):
        advice = "so retries and held-back tasks need `resume`, or `submit --wait`"
        yield Check("note", "sbatch in jobs", f"{' / '.join(refusal)}; {advice}")
    else:
        yield Check("ok", "sbatch in jobs", "allowed")


def _run_probe(
    preflight: Preflight, resources: Resources, folder: Path, timeout: float
) -> tuple[str, queue.Row | None]:
    """Submit the test job and wait. Return its ID, and its last state if squeue still has it."""
    code, name = folder / "code", f"lengen-doctor-{secrets.token_hex(3)}"
    claim(code, package_files())
    site = preflight.site
    inner = preflight.script(
        partial(finishing_script, folder=folder, code=code, name=name, after=[], is_delayed=False)
    )
    write_text(folder / "inner.sh", sbatch.render(inner))
    inner_path, refusal = (shlex.quote(str(folder / each)) for each in ("inner.sh", REFUSAL))
    short = resources.changed(time=min(resources.time, PROBE_MINUTES))
    make = partial(task_script, resources=short, folder=folder, code=code, name=name, size=1)
    script = replace(
        preflight.script(make),
        command=launch(site, code, "probe", folder),
        warning_seconds=0,
        teardown=[f'reply=$(sbatch --test-only {inner_path} 2>&1) || echo "$reply" > {refusal}'],
    )
    job_id = sbatch.submit(script)
    deadline, pause = time.monotonic() + timeout, 0.5
    row: queue.Row | None = queue.Row("PENDING")
    try:
        while row and row.state not in queue.ENDED and time.monotonic() < deadline:
            time.sleep(pause := min(MAX_POLL_SECONDS, pause * 1.2))
            row = queue.queued([user_name()], site.cluster).get(name, {}).get(job_id)
    finally:
        if row and row.state not in queue.ENDED:
            with suppress(SchedulerError):
                commands.cancel([job_id], site.cluster)
    return job_id, row


def judge_report(report: NodeReport, resources: Resources) -> Check:
    text = f"{report.host} has Python {report.python}"
    if report.error:
        return Check("FAIL", "node", f"{text}, which cannot import torch: {report.error}")
    text += f" and torch {report.torch}, which sees {report.gpus} GPUs"
    if report.gpu_error:
        text += f" and cannot compute on them: {report.gpu_error}"
        return Check("FAIL" if resources.gpus else "note", "node", text)
    return Check("FAIL" if resources.gpus and not report.gpus else "ok", "node", text)


def _draft_profile(site: Site, resources: Resources, info: ClusterInfo) -> str:
    """Return the current profile as YAML, with unset keys filled in from the cluster."""
    draft = site.model_dump(exclude_defaults=True)
    usable = sorted((p for p in info.partitions if p.is_up), key=lambda each: not each.is_default)
    fitting = [each.name for each in usable if each.has_gpus or not resources.gpus]
    if fitting and not (site.partition and limits.partitions_of(site.partition, usable)):
        draft["partition"] = fitting[0]
    if chosen := limits.partitions_of(draft.get("partition"), info.partitions):
        draft.setdefault("max_mem", format_memory(chosen[-1].megabytes))
        without_gpus = [each.name for each in usable if not each.has_gpus]
        if without_gpus and any(each.has_gpus for each in chosen):
            draft.setdefault("finishing_partition", without_gpus[0])
    if info.settings:
        draft.setdefault("max_array_size", limits.max_array_size(info.settings))
    if info.max_submit_jobs and info.max_submit_jobs >= MIN_SUBMIT_LIMIT:
        draft.setdefault("max_submit_jobs", info.max_submit_jobs)
    heading = "# Drafted by `lengen doctor`. slurm/generic.yaml explains every key.\n"
    return heading + (yaml.safe_dump(draft, sort_keys=False) if draft else "")
