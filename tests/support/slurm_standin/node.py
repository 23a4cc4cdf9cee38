"""Running one job's batch script, as slurmd would."""

import ctypes
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from slurm_standin.queue import context_path, fill_pattern, hold_queue, open_queue

POLL_SECONDS = 0.05
PR_SET_CHILD_SUBREAPER = 36
DUE_TO = {
    "TIMEOUT": " DUE TO TIME LIMIT",
    "PREEMPTED": " DUE TO PREEMPTION",
    "NODE_FAIL": " DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS",
}


def node(folder, arguments):
    (raw_id,) = arguments
    # Orphans come to this process to be reaped, which a container's init may never do.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    # Whoever started this node may not have written the queue yet.
    with hold_queue(folder) as queue:
        job = queue.by_raw_id(raw_id)
    context = json.loads(context_path(folder, job.array_id).read_text())
    python = shlex.quote(str(Path(folder, "python")))
    oom_flag = Path(folder, f"oom-{raw_id}")
    environment = context["environment"] | _variables(queue, job)
    environment["STANDIN_OOM_FLAG"] = str(oom_flag)
    if queue.polls_memory:
        environment["STANDIN_OOM_KILLS_STEP"] = "1"
    with fill_pattern(job.options.get("output", "slurm-%j.out"), environment).open("a") as log:
        script = subprocess.Popen(
            ["/bin/bash", "-c", context["script"].replace(f"\n{sys.executable} ", f"\n{python} ")],
            cwd=context["cwd"],
            env=environment,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        with open_queue(folder) as queue:
            job = queue.by_raw_id(raw_id)
            job.script_pid = script.pid
            if job.state != "RUNNING":
                job.send(signal.SIGKILL, to_script=True)
        _watch(folder, raw_id, script)
        with open_queue(folder) as queue:
            job = queue.by_raw_id(raw_id)
            job.had_oom_kill = oom_flag.exists()
            oom_flag.unlink(missing_ok=True)
            _conclude(queue, job, script.returncode, log)


def _variables(queue, job):
    added = {
        "STANDIN_IN_JOB": 1,
        "SLURM_JOB_ID": job.raw_id,
        "SLURM_JOB_NAME": job.name,
        "SLURM_JOB_NUM_NODES": 1,
        "SLURM_JOB_NODELIST": job.node,
        "SLURMD_NODENAME": job.node,
        "SLURM_MEM_PER_NODE": job.megabytes,
        "SLURM_CPUS_PER_TASK": queue.cpus_for(job),
        "SLURM_TRES_PER_TASK": f"cpu={job.cpus}",
    }
    if job.index is not None:
        added |= {"SLURM_ARRAY_JOB_ID": job.array_id, "SLURM_ARRAY_TASK_ID": job.index}
    if job.restarts:
        added["SLURM_RESTART_COUNT"] = job.restarts
    return {key: str(value) for key, value in added.items()}


def _watch(folder, raw_id, script):
    """Return once every process of the job has gone."""
    ending_since = None
    while True:
        time.sleep(POLL_SECONDS)
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == script.pid:
                    script.returncode = os.waitstatus_to_exitcode(reaped[1])
        # Hold the lock, or the job's own scancel or scontrol could be killed halfway through.
        with hold_queue(folder) as queue:
            job = queue.by_raw_id(raw_id)
            if not any(map(_exists, [script.pid, *job.step_pids])):
                return
            if job.state != "RUNNING":
                ending_since = ending_since or time.monotonic()
                is_over = time.monotonic() - ending_since >= queue.kill_wait
            else:
                is_over = script.returncode is not None
            if is_over:
                job.send(signal.SIGKILL, to_script=True)


def _exists(group):
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    return True


def _conclude(queue, job, exit_status, log):
    def say(message):
        with suppress(OSError):
            print(f"slurmstepd-{job.node}: error: {message}", file=log, flush=True)

    if job.had_oom_kill:
        by_cgroup = f"Detected 1 oom-kill event(s) in StepId={job.raw_id}.0."
        say("Exceeded job memory limit" if queue.polls_memory else by_cgroup)
    if job.state == "RUNNING":
        job.state = "FAILED" if exit_status else "COMPLETED"
    else:
        why = DUE_TO.get(job.state, "")
        say(f"*** JOB {job.raw_id} ON {job.node} CANCELLED AT 2031-01-01T00:00:00{why} ***")
    events = {"END", "FAIL"} if job.state not in ("COMPLETED", "CANCELLED") else {"END"}
    if not job.is_alive and events & set(job.options.get("mail-type", "").split(",")):
        queue.mails.append([job.options.get("mail-user"), job.id, job.state])
    job.node_pid, job.script_pid, job.step_pids = None, None, []
