"""squeue, sacct, sinfo and sacctmgr."""

import os
import re
import sys
from itertools import groupby

from slurm_standin.flags import parse
from slurm_standin.queue import PARTITIONS, read_queue

NO_ACCOUNTING = "Slurm accounting storage is disabled"


def squeue(folder, arguments):
    switches = ["--noheader -h", "--array -r", "--all -a"]
    flags = parse("squeue", arguments, switches, ["--user -u", "--states -t", "--format -o"])
    queue, partition = read_queue(folder), os.environ.get("SQUEUE_PARTITION")
    jobs = [
        job
        for job in queue.jobs
        if job.is_recorded
        and (not job.is_gone or (flags.states == "all" and not queue.forgets))
        and (not flags.user or job.user in flags.user.split(","))
        and (not partition or job.options.get("partition") == partition)
    ]
    print("CLUSTER: standin")
    rows = (
        []
        if flags.noheader
        else [{"i": "JOBID", "T": "STATE", "j": "NAME", "r": "REASON", "N": "NODELIST"}]
    )
    for job_id, job in [(job.id, job) for job in jobs] if flags.array else _folded(jobs):
        state = "COMPLETING" if job.node_pid and job.state != "RUNNING" else job.state
        state = job.shown_as if job.shown_as and job.is_alive else state
        reason = {"PENDING": queue.reason(job) or "Priority", "FAILED": "NonZeroExitCode"}
        node = job.node if job.state != "PENDING" else None
        rows.append(
            {"i": job_id, "T": state, "j": job.name, "r": reason.get(state), "N": node or ""}
        )
    _print(rows, flags.format or "%i %j %T")


def sacct(folder, arguments):
    switches = ["--noheader -n", "--parsable2 -P"]
    flags = parse("sacct", arguments, switches, ["--jobs -j", "--format -o"])
    queue = read_queue(folder)
    if not queue.accounting:
        sys.exit(NO_ACCOUNTING)
    # Of a reused ID, only the last job is shown.
    recorded = [job for job in queue.jobs if job.is_recorded]
    latest = {job.id: job for job in recorded if any(map(job.answers_to, flags.jobs.split(",")))}
    columns = flags.format.split(",")
    rows = [] if flags.noheader else [dict(zip(columns, columns, strict=True))]
    for job_id, job in _folded(latest.values()):
        # A requeued job shows for a while as its last run ended.
        states = {
            "CANCELLED": "CANCELLED by 1234",
            "PENDING": "PREEMPTED" if job.node else "PENDING",
        }
        row = {
            "JobID": job_id,
            "State": states.get(job.state, job.state),
            "JobName": job.name,
            "NodeList": job.node or "None assigned",
            "ReqMem": f"{job.megabytes}M",
        }
        rows.append(row)
        if job.node:
            state = "CANCELLED" if job.state in ("TIMEOUT", "PREEMPTED", "NODE_FAIL") else job.state
            starved = "CANCELLED by 0" if queue.polls_memory else "OUT_OF_MEMORY"
            steps = {
                "batch": state,
                "extern": "RUNNING" if job.is_alive else "COMPLETED",
                "0": starved if job.had_oom_kill else state,
            }
            for step, state in steps.items():
                name = "python" if step == "0" else step
                rows.append(
                    row
                    | {"JobID": f"{job_id}.{step}", "State": state, "JobName": name, "ReqMem": ""}
                )
    for row in rows:
        cells = [row[column] for column in columns]
        cut = [f"{cell[:9]}+" if len(cell) > 10 else f"{cell:>10}" for cell in cells]
        print("|".join(cells) if flags.parsable2 else " ".join(cut))


def sinfo(folder, arguments):
    flags = parse("sinfo", arguments, ["--noheader", "--all", "--exact"], ["--format"])
    rows = []
    for name, (minutes, megabytes, gres) in PARTITIONS.items():
        days, hours = divmod(minutes // 60, 24)
        limit = f"{days}-{hours:02d}:00:00" if days else f"{hours}:00:00"
        rows.append(
            {
                "P": f"{name}*" if name == "main" else name,
                "a": "up",
                "l": limit,
                "m": megabytes,
                "G": gres,
            }
        )
    _print(rows, flags.format)


def sacctmgr(folder, arguments):
    queue = read_queue(folder)
    if not queue.accounting:
        sys.exit("You are not running a supported accounting_storage plugin")
    match parse("sacctmgr", arguments, ["--noheader", "--parsable2"], rest="+").rest:
        case ["show", "associations", *_, "format=Account,DefaultQOS,MaxSubmitJobs"]:
            print("lab||")
        case ["show", "qos", "names=normal", "format=MaxSubmitJobsPerUser"]:
            print(queue.max_submit_jobs or "")
        case words:
            sys.exit(f"Unknown condition: {words}")


def _print(rows, pattern):
    for row in rows:
        print(re.sub(r"%(\w)", r"{\1}", pattern).format(**row))


def _folded(jobs):
    """IDs with their jobs, where neighbours that never started share one row."""
    for (_, state, node), group in groupby(
        jobs, key=lambda job: (job.array_id, job.state, job.node)
    ):
        first, *others = group
        if others and not node and state in ("PENDING", "CANCELLED"):
            throttle = "".join(first.options["array"].partition("%")[1:])
            yield f"{first.array_id}_[{first.index}-{others[-1].index}{throttle}]", first
        else:
            yield from ((job.id, job) for job in (first, *others))
