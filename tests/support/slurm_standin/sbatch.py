"""sbatch."""

import getpass
import json
import os
import re
import shlex
import sys
from pathlib import Path

from slurm_standin.flags import parse
from slurm_standin.queue import (
    NODES,
    PARTITIONS,
    Job,
    context_path,
    folder_of_cluster,
    login_environment,
    open_queue,
)

OPTIONS = {
    *("account", "array", "begin", "constraint", "cpus-per-task", "dependency", "error"),
    *("exclude", "exclusive", "export", "gpus", "gpus-per-node", "gres", "job-name", "mail-type"),
    *("mail-user", "mem", "nice", "no-requeue", "nodes", "ntasks-per-node", "open-mode"),
    *("output", "partition", "qos", "requeue", "signal", "time", "wckey"),
    *("clusters", "mem-per-cpu"),
}
VARIABLES = {
    **{"ACCOUNT": "account", "GRES": "gres", "JOB_NAME": "job-name", "MEM_PER_NODE": "mem"},
    **{"PARTITION": "partition", "TIMELIMIT": "time", "EXPORT": "export", "CLUSTERS": "clusters"},
}
POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
NO_SUCH_NODE = "Requested node configuration is not available"


def sbatch(folder, arguments):
    flags = parse("sbatch", arguments, ["--test-only"], rest=1)
    script = Path(flags.rest[0]).read_text()
    options = _directives(script)
    for variable, name in VARIABLES.items():
        if value := os.environ.get(f"SBATCH_{variable}"):
            options[name] = value
    if not re.fullmatch(r"\d+[MGT]", options.get("mem", "1M")):
        sys.exit("sbatch: error: Invalid --mem specification")
    if {"mem", "mem-per-cpu"} <= set(options):
        sys.exit("sbatch: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")
    folder = folder_of_cluster(folder, options.get("clusters"))
    indices = [None]
    if "array" in options:
        first, last = re.match(r"(\d+)-(\d+)", options["array"]).groups()
        indices = range(int(first), int(last) + 1)

    with open_queue(folder) as queue:
        array_id = queue.next_id
        # The last element keeps the array's own ID.
        raw_ids = [*range(array_id + 1, array_id + len(indices)), array_id]
        shared = {"array_id": array_id, "user": getpass.getuser(), "options": options}
        jobs = [
            Job(**shared, index=index, raw_id=raw_id)
            for index, raw_id in zip(indices, raw_ids, strict=True)
        ]
        queue.submissions += not flags.test_only
        if refusal := _refusal(queue, jobs, flags.test_only):
            *reasons, message = refusal
            if message == NO_SUCH_NODE and not flags.test_only:
                queue.jobs.append(Job(**shared, raw_id=array_id, state="FAILED"))
                queue.next_id += 1
            lead = "sbatch: error: Batch job submission failed"
            lines = [f"sbatch: error: {reason}\n" for reason in reasons]
            sys.exit(
                f"{''.join(lines)}{'allocation failure' if flags.test_only else lead}: {message}"
            )
        if flags.test_only:
            start = "to start at 2031-01-01T00:00:00 using 1 processors on nodes node1"
            partition = options.get("partition", "main")
            print(f"sbatch: Job {array_id} {start} in partition {partition}", file=sys.stderr)
            return
        context = {"script": script, "cwd": str(Path.cwd()), "environment": _exported(options)}
        context_path(folder, array_id).write_text(json.dumps(context))
        queue.next_id += len(jobs)
        queue.jobs += jobs
    if queue.submissions in queue.lost_replies:
        sys.exit(
            "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
        )
    if queue.notice:
        print(queue.notice)
    print(f"Submitted batch job {array_id} on cluster standin")


def _exported(options):
    """Return the job's environment. srun takes SLURM_EXPORT_ENV as its own --export."""
    if options.get("export") != "NONE":
        return dict(os.environ)
    return {"SLURM_EXPORT_ENV": "NONE"} | login_environment()


def _refusal(queue, jobs, is_test):
    """Return the lines of the message with which sbatch refuses the jobs, if it does."""
    job = jobs[-1]
    partition = job.options.get("partition", "main")
    if not is_test and (message := queue.refusals.get(str(queue.submissions))):
        return [message]
    if not queue.allows_sbatch_in_jobs and "STANDIN_IN_JOB" in os.environ:
        return ["Access/permission denied"]
    if banned := [flag for flag in queue.banned_flags if flag in job.options]:
        return [f"--{banned[0]} is not allowed on this cluster", "Unspecified error"]
    if partition not in PARTITIONS:
        return [f"invalid partition specified: {partition}", "Invalid partition name specified"]
    if job.index is not None and job.index >= queue.max_array_size:
        return ["Invalid job array specification"]
    _, megabytes, _ = PARTITIONS[partition]
    if partition == "gpu" and not {"gres", "gpus"} & set(job.options):
        return ["QOSMinGRES", POLICY]
    if job.megabytes > megabytes or set(NODES) <= set(job.options.get("exclude", "").split(",")):
        return [NO_SUCH_NODE]
    queued = sum(other.is_alive and other.user == job.user for other in queue.jobs) + len(jobs)
    if queued > (queue.max_submit_jobs or queued) and (queue.tests_limits or not is_test):
        return ["QOSMaxSubmitJobPerUserLimit", POLICY]
    # A test looks only at the nodes that are up, while a job waits for the others.
    return [NO_SUCH_NODE] if is_test and queue.is_drained else None


def _directives(script):
    options = {}
    for line in script.splitlines():
        if line.strip() and not line.startswith("#"):
            break  # sbatch reads no directive after the first command.
        if line.startswith("#SBATCH"):
            for word in shlex.split(line.removeprefix("#SBATCH"), comments=True):
                name, _, value = word.removeprefix("--").partition("=")
                if name not in OPTIONS:
                    sys.exit(f"sbatch: unrecognized option '{word}'")
                options[name] = value
    return options
