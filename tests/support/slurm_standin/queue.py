"""The stand-in's state: one JSON file, read and written under a lock."""

import fcntl
import json
import os
import re
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from warm_start import WarmProcess

PARTITIONS = {
    # Name: time limit in minutes, megabytes a node, generic resources.
    "main": (2880, 65536, "(null)"),
    "gpu": (600, 262144, "gpu:a100:4(S:0-1)"),
}
NODES = ["node1", "node2", "node3"]
DEFAULT_MEM_PER_CPU = "2048M"
NAME = "standin"


class Job(SimpleNamespace):
    array_id: int
    index: int | None = None
    raw_id: int
    user: str
    options: dict
    state: str = "PENDING"
    shown_as: str | None = None
    """A flag or state that hides the real one while the job is alive."""
    node: str | None = None
    seconds: int = 0
    """How long it has run. For a job with `--begin` that is pending, how long it has waited."""
    was_warned: bool = False
    had_oom_kill: bool = False
    is_recorded: bool = True
    """False for an element that was cancelled before its array was split into jobs."""
    restarts: int = 0
    node_pid: int | None = None
    """Set for as long as the job holds a slot."""
    script_pid: int | None = None
    step_pids: list | tuple = ()

    @property
    def id(self):
        return str(self.array_id) if self.index is None else f"{self.array_id}_{self.index}"

    @property
    def name(self):
        return self.options.get("job-name", "sbatch")

    @property
    def is_alive(self):
        return self.state in ("PENDING", "RUNNING")

    @property
    def is_gone(self):
        return not self.is_alive and not self.node_pid

    @property
    def megabytes(self):
        mem = self.options.get("mem") or self.options.get("mem-per-cpu", DEFAULT_MEM_PER_CPU)
        megabytes = int(mem[:-1]) * {"M": 1, "G": 1024, "T": 1024**2}[mem[-1]]
        return megabytes if "mem" in self.options else megabytes * self.cpus

    @property
    def cpus(self):
        return int(self.options.get("cpus-per-task", 1))

    def answers_to(self, job_id):
        return job_id in (self.id, str(self.array_id), str(self.raw_id))

    def send(self, number, *, to_script=False):
        """Send a signal to every process of the job's steps."""
        for group in [*self.step_pids, *([self.script_pid] if to_script else [])]:
            with suppress(ProcessLookupError):
                group and os.killpg(group, number)

    def end_as(self, state, number=signal.SIGTERM):
        """Set the job's state and signal it. Its node kills whatever is left after `kill_wait`."""
        self.restarts += state == "PENDING"
        self.state = state
        self.send(number, to_script=True)


class Queue(SimpleNamespace):
    slots: int = 2
    """How many jobs run at once; 0 keeps all of them pending."""
    max_array_size: int = 1001
    max_submit_jobs: int | None = None
    accounting: bool = True
    forgets: bool = False
    """Whether squeue has already forgotten the jobs that have ended."""
    polls_memory: bool = False
    """Whether memory is polled, as without cgroups: a job over its limit is then merely FAILED."""
    max_wall: int | None = None
    """The QOS's time limit, in minutes."""
    kill_wait: float = 30
    cancel_seconds: float = 0
    """How long scancel lingers after its signals, as on a busy machine."""
    allows_requeue: bool = True
    allows_sbatch_in_jobs: bool = True
    tests_limits: bool = True
    """Whether `sbatch --test-only` knows of the submit limit."""
    whole_nodes: bool = False
    """Then srun starts a copy for each core, unless the job has a task count."""
    srun_needs: str | None = None
    max_mem_per_cpu: int | None = None
    """In megabytes, for the partition `main`. A job that is over it never starts."""
    raises_cpus: bool = False
    """Whether such a job gets more cores instead, as in later releases."""
    banned_flags: list | tuple = ()
    """What the site's submit filter refuses."""
    is_drained: bool = False
    """Whether every node is drained."""
    is_remote: bool = False
    """Whether this is the cluster `standin` seen from another, empty one."""
    notice: str | None = None
    """What the site's sbatch prints before its own reply."""
    pending_reason: str | None = None
    """Keeps every job pending, for this reason."""
    broken: dict
    """Commands that fail with a message, or with `hang` never answer."""
    refusals: dict
    """The message with which sbatch refuses a submission, by its number, counted from 1."""
    lost_replies: list
    """Which submissions, counted from 1, are queued although sbatch reports an error."""
    own_server: str | None = None
    """The address of the server that the stand-in's programs are forked from."""
    warm_server: str | None = None
    """The address of the server that jobs fork their Python from. None starts a new one."""
    task_server: str | None = None
    """That of another one, if any, for the jobs that run tasks."""
    submissions: int = 0
    next_id: int = 8812
    jobs: list
    mails: list
    most_running: int = 0
    most_queued: int = 0

    def __init__(self, **stored):
        empty = {"broken": {}, "refusals": {}, "lost_replies": [], "jobs": [], "mails": []}
        super().__init__(**empty | stored)

    def find(self, job_id):
        return [job for job in self.jobs if job.answers_to(job_id)]

    def by_raw_id(self, raw_id):
        return next(job for job in self.jobs if job.raw_id == int(raw_id))

    def cpus_for(self, job):
        """Return how many cores a job needs for its memory."""
        if not self.max_mem_per_cpu or job.options.get("partition", "main") != "main":
            return job.cpus
        return max(job.cpus, -(-job.megabytes // self.max_mem_per_cpu))

    def reason(self, job):
        """Return why a pending job cannot start even with a slot free, or None if it can."""
        if self.pending_reason:
            return self.pending_reason
        if self.is_drained:
            return "ReqNodeNotAvail, UnavailableNodes:node[1-3]"
        if self.cpus_for(job) > job.cpus and not self.raises_cpus:
            return "Resources"
        minutes = int(job.options.get("time", 1))
        if minutes > PARTITIONS[job.options.get("partition", "main")][0]:
            return "PartitionTimeLimit"
        if minutes > (self.max_wall or minutes):
            return "QOSMaxWallDurationPerJobLimit"
        awaited = job.options.get("dependency", "").split(":")[1:]
        if any(str(other.array_id) in awaited and not other.is_gone for other in self.jobs):
            return "Dependency"
        if "begin" in job.options and not job.seconds:
            return "BeginTime"
        siblings = sum(bool(o.node_pid) and o.array_id == job.array_id for o in self.jobs)
        if siblings >= int(job.options.get("array", "").partition("%")[2] or sys.maxsize):
            return "JobArrayTaskLimit"
        return None


def folder_of_cluster(folder, name):
    """Return the folder of the queue that a command reaches with this value of --clusters."""
    name = name or os.environ.get("SLURM_CLUSTERS")
    if name not in (None, NAME):
        sys.exit(f"error: No cluster '{name}' known by database.")
    if name or "SLURM_JOB_ID" in os.environ or not read_queue(folder).is_remote:
        return folder
    Path(folder, "home").mkdir(exist_ok=True)
    return Path(folder, "home")


def login_environment():
    """Return what --export=NONE leaves of the environment. PATH stands for a login shell's."""
    return {key: value for key, value in os.environ.items() if key.startswith(("SLURM", "PATH"))}


def fill_pattern(pattern, environment):
    """Return a log's path. In an array, %j is the element's raw ID and not `8812_7`."""
    job_id = environment["SLURM_JOB_ID"]
    values = {
        "%": "%",
        "j": job_id,
        "t": "0",
        "A": environment.get("SLURM_ARRAY_JOB_ID", job_id),
        "a": environment.get("SLURM_ARRAY_TASK_ID", "4294967294"),
    }
    return Path(re.sub(r"%([%jtAa])", lambda match: values[match[1]], pattern))


def context_path(folder, array_id):
    """Return the file with a job's script, working directory and environment."""
    return Path(folder, f"{array_id}.json")


def read_queue(folder):
    path = Path(folder, "queue.json")
    queue = Queue(**json.loads(path.read_text())) if path.exists() else Queue()
    queue.jobs = [Job(**job) for job in queue.jobs]
    return queue


@contextmanager
def hold_queue(folder):
    """Read the queue, and keep other processes from changing it until the block ends."""
    with Path(folder, "queue.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield read_queue(folder)


@contextmanager
def open_queue(folder):
    with hold_queue(folder) as queue:
        try:
            yield queue
        finally:
            _start_what_can_run(folder, queue)
            Path(folder, "queue.new").write_text(json.dumps(queue, default=vars))
            Path(folder, "queue.new").replace(Path(folder, "queue.json"))


def _start_what_can_run(folder, queue):
    queue.most_queued = max(queue.most_queued, sum(job.is_alive for job in queue.jobs))
    for job in queue.jobs:
        if job.state != "PENDING" or job.node_pid:
            continue
        running = sum(bool(other.node_pid) for other in queue.jobs)
        if running >= queue.slots:
            return
        if not queue.reason(job):
            queue.most_running = max(queue.most_running, running + 1)
            excluded = job.options.get("exclude", "").split(",")
            job.node = next(node for node in NODES if node not in excluded)
            job.state, job.seconds, job.was_warned, job.had_oom_kill = "RUNNING", 0, False, False
            job.node_pid = _start_node(folder, queue, job)


def _start_node(folder, queue, job):
    arguments = ["-I", "-m", "slurm_standin.main", str(folder), "node", str(job.raw_id)]
    with Path(os.devnull).open() as stdin, Path(folder, "nodes.log").open("a") as log:
        streams = [stdin.fileno(), log.fileno(), log.fileno()]
        return WarmProcess(queue.own_server, arguments, cwd="/", env={}, streams=streams).pid
