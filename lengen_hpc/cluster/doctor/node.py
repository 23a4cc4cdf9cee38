"""The checks that take a job: one short one, started as a task's would be."""

import fcntl
import secrets
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from lengen_hpc.cluster.doctor.findings import Finding
from lengen_hpc.cluster.processes import user_name
from lengen_hpc.cluster.slurm import commands, queue, sbatch
from lengen_hpc.cluster.slurm.preflight import Preflight
from lengen_hpc.cluster.slurm.scripts import finishing_script, launch, task_script
from lengen_hpc.store.atomic import claim, write_text
from lengen_hpc.store.job_files import job_log
from lengen_hpc.store.snapshot import own_files
from lengen_hpc.store.tails import last_lines
from lengen_hpc.sweep.resources import Resources
from lengen_hpc.worker.probe import HELD_LOCK, REPORT, NodeReport

PROBE_MINUTES = 5
LONGEST_POLL_SECONDS = 5
REFUSAL = "refusal.txt"


def check_node(
    preflight: Preflight, resources: Resources, folder: Path, seconds: float
) -> Iterator[Finding]:
    with (folder / HELD_LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock_fault = None
        except OSError as error:
            lock_fault = f"flock fails here ({error.strerror})"
        try:
            job_id, row = _run_probe(preflight, resources, folder, seconds)
        except sbatch.RefusalError as error:
            yield Finding("FAIL", "node", " ".join(str(error).splitlines()))
            return

    if row and row.state not in queue.ENDED:
        state = f"{row.state} ({row.reason})" if row.reason else row.state
        yield Finding("note", "node", f"not checked: its job was still {state}; raise --timeout")
        return
    report = NodeReport.read(folder / REPORT)
    if report is None:
        lines = last_lines(job_log(folder, job_id), 3)
        cause = " / ".join(lines) or "it left no log, so the nodes may not see the root"
        yield Finding("FAIL", "node", f"its job did not start lengen_hpc: {cause}")
        return
    yield _python_finding(report, resources)

    if lock_fault or not report.sees_lock:
        fault = lock_fault or f"{report.host} does not see this node's locks"
        yield Finding("note", "locks", f"{fault}; submitting is safe without them")
    else:
        yield Finding("ok", "locks", f"{report.host} sees this node's locks")
    refusal = last_lines(folder / REFUSAL, 2)
    if refusal and not sbatch.NO_NODE.search(refusal[-1]):
        advice = "so retries and held-back tasks need `resume`, or `submit --wait`"
        yield Finding("note", "sbatch in jobs", f"{' / '.join(refusal)}; {advice}")
    else:
        yield Finding("ok", "sbatch in jobs", "allowed")


def _python_finding(report: NodeReport, resources: Resources) -> Finding:
    text = f"{report.host} has Python {report.python}"
    if report.error:
        return Finding("FAIL", "node", f"{text}, which cannot import torch: {report.error}")
    text += f" and torch {report.torch}, which sees {report.gpus} GPUs"
    return Finding("FAIL" if resources.gpus and not report.gpus else "ok", "node", text)


def _run_probe(
    preflight: Preflight, resources: Resources, folder: Path, seconds: float
) -> tuple[str, queue.Row | None]:
    """The job's ID, and its last state if squeue still has it."""
    code, name = folder / "code", f"lengen-doctor-{secrets.token_hex(3)}"
    claim(code, own_files())
    site = preflight.site
    inner = preflight.script(
        partial(finishing_script, folder=folder, code=code, name=name, after=[], is_delayed=False)
    )
    write_text(folder / "inner.sh", sbatch.render(inner))
    inner_path, refusal = (shlex.quote(str(folder / each)) for each in ("inner.sh", REFUSAL))
    brief = resources.changed(time=min(resources.time, PROBE_MINUTES))
    make = partial(task_script, resources=brief, folder=folder, code=code, name=name, size=1)
    script = replace(
        preflight.script(make),
        command=launch(site, code, "probe", folder),
        warning_seconds=0,
        teardown=[f'reply=$(sbatch --test-only {inner_path} 2>&1) || echo "$reply" > {refusal}'],
    )
    job_id, deadline, pause = sbatch.send(script), time.monotonic() + seconds, 0.5
    row: queue.Row | None = queue.Row("PENDING")
    try:
        while row and row.state not in queue.ENDED and time.monotonic() < deadline:
            time.sleep(pause := min(LONGEST_POLL_SECONDS, pause * 1.2))
            row = queue.queued([user_name()], site.cluster).get(name, {}).get(job_id)
    finally:
        if row and row.state not in queue.ENDED:
            with suppress(commands.SchedulerError):
                commands.cancel([job_id], site.cluster)
    return job_id, row
