"""A test's handle on the stand-in."""

import json
import shlex
import signal
import subprocess
import sys

import warm_start
from slurm_standin.main import COMMANDS
from slurm_standin.queue import Job, context_path, open_queue, read_queue
from waiting import wait_until
from warm_server import server_address


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "bin"
        self.bin.mkdir(parents=True)
        server = server_address(("slurm_standin.main",))
        python = [sys.executable, "-IS", warm_start.__file__, server, "-I"]
        for path in (*(self.bin / name for name in COMMANDS), folder / "python"):
            command = [*python, "-m", "slurm_standin.main", str(folder), path.name]
            path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            path.chmod(0o755)
        self.set(own_server=server)
        self.take_calls()

    def set(self, **settings):
        with open_queue(self.folder) as queue:
            for name, value in settings.items():
                assert hasattr(queue, name)
                setattr(queue, name, value)

    def run(self, program, *arguments):
        command = [self.bin / program, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    @property
    def queue(self):
        return read_queue(self.folder)

    @property
    def workers(self):
        return [job for job in self.queue.jobs if "-finish-" not in job.name]

    @property
    def finishers(self):
        return [job for job in self.queue.jobs if "-finish-" in job.name]

    @property
    def arrays(self):
        """The first job of each submission of tasks."""
        return [job for job in self.workers if not job.index]

    def array_sizes(self):
        return [
            sum(job.array_id == first.array_id for job in self.workers) for first in self.arrays
        ]

    def context(self, job):
        return json.loads(context_path(self.folder, job.array_id).read_text())

    def take_calls(self):
        """Return the programs that were run since the last call of this."""
        path = self.folder / "calls.txt"
        calls = path.read_text().splitlines() if path.exists() else []
        path.write_text("")
        return calls

    def pass_time(self, seconds):
        """Advance the clock of the running jobs, and of those that wait for `--begin`."""
        with open_queue(self.folder) as queue:
            for job in queue.jobs:
                if job.state == "PENDING" and "begin" in job.options:
                    job.seconds += seconds
                elif job.state == "RUNNING":
                    job.seconds += seconds
                    left = 60 * int(job.options["time"]) - job.seconds
                    name, _, notice = job.options["signal"].partition("@")
                    if left <= 0:
                        job.end_as("TIMEOUT")
                    elif left <= int(notice) and not job.was_warned:
                        job.was_warned = True
                        job.send(signal.Signals[f"SIG{name}"])

    def end(self, job_id, state, number=signal.SIGTERM):
        """End a job as preemption or a node failure would. The state PENDING requeues it."""
        with open_queue(self.folder) as queue:
            for job in queue.jobs:
                if job.id == job_id and job.is_alive:
                    job.end_as(state, number)

    def show_as(self, job_id, state):
        with open_queue(self.folder) as queue:
            next(job for job in queue.jobs if job.id == job_id).shown_as = state

    def add_foreign_job(self, job_id, user):
        """Add a job that belongs to no sweep, and never starts."""
        options = {"job-name": "other|work", "begin": "never", "time": "1"}
        with open_queue(self.folder) as queue:
            queue.jobs.append(Job(array_id=job_id, raw_id=job_id, user=user, options=options))

    def drain(self):
        wait_until(lambda: all(job.is_gone for job in self.queue.jobs))

    def shut_down(self):
        with open_queue(self.folder) as queue:
            queue.slots, queue.broken = 0, {"sbatch": "the cluster is shutting down"}
            for job in queue.jobs:
                job.end_as("CANCELLED", signal.SIGKILL)
        wait_until(lambda: not any(job.node_pid for job in self.queue.jobs))
