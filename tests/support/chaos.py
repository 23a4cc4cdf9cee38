"""A tuned sweep of stages with random faults.

    python tests/support/chaos.py [--tasks N] [--faults N]

Workers, submitters, finishing jobs and nodes are killed at random, and jobs are preempted and time
out. Every task must still finish exactly once, with the weights and metrics of an undisturbed run.
`--seed` fixes the order of the faults, but where each lands depends on timing.
"""

import argparse
import json
import os
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from project import TINY_SORTING, UNDRAWN_SORTING, Project
from slurm_standin.cluster import Cluster
from waiting import wait_until

STEPS_PER_FAULT = 600
# Of a regime and seed: two rates at the first budget, the better one at the second, and two stages.
TASKS_A_SEED = 5


class Chaos:
    def __init__(self, folder, tasks, faults, seed, fast=False):
        """`fast` trains on the fast path, and two tasks at once in a job as on a shared GPU."""
        self.project, self.cluster = Project(folder / "project"), Cluster(folder / "cluster")
        self.project.preload_torch()
        self.project.use(self.cluster)
        self.project.inject_faults(FLOCK="useless")
        self.cluster.set(max_array_size=4, max_submit_jobs=10, kill_wait=2, forgets=True)
        self.project.site(pack_seconds=5, max_attempts=1000)
        self.tasks, self.wanted_faults = tasks, faults
        steps = STEPS_PER_FAULT * faults // tasks
        params = {"eval_every": 100, "train_max_k": 4, "device": "cpu"}
        resources = {"cpus": 1, "time": 10}
        if fast:
            # At this size, its steps take several times as long.
            params, steps = params | {"fast_path": "on", "vocab_n": 32}, steps // 4
            resources |= {"gpus": 1, "tasks_per_gpu": 2}
        params = TINY_SORTING | params | {"save_every_seconds": 0.1}
        regimes = ["curriculum", "mix"][: tasks // TASKS_A_SEED]
        grid = {"regime": regimes, "seed": list(range(tasks // TASKS_A_SEED // len(regimes)))}
        grid |= {"lr": [0.01, 0.003], "max_iters": [steps * 3 // 4, steps * 3 // 2]}
        self.spec = self.project.spec(
            "chaos",
            UNDRAWN_SORTING,
            params={name: value for name, value in params.items() if name not in grid},
            grid=grid,
            tune={"over": ["lr"], "budget": "max_iters", "by": "min:loss", "factor": 2},
            stages=[{"max_iters": steps}, {"train_max_k": 5, "lr": 0.001}],
            resources=resources,
        )
        self.order, self.timing = random.Random(seed), random.Random(seed)
        self.faults = Counter()
        self.first_results = {}

    def run(self):
        """Run the sweep, assert that it ended correctly, and return a report of the faults."""
        try:
            self.project.run("submit", self.spec, "--wait", "--name", "calm")
            while self.faults.total() < self.wanted_faults and len(self.first_results) < self.tasks:
                self.order.choice(self._kinds())()
                self._note_results()
            # Submit once more, since the last submitter may have been killed.
            self.project.run("submit", self.spec, status=None)
            self._drain()
            return self._check()
        finally:
            self.project.close()
            self.cluster.shut_down()

    def _kinds(self):
        return [
            *(self.kill_task, self.kill_worker, self.kill_node, self.preempt, self.time_out),
            *(self.warn_of_time_limit, self.kill_submitter, self.race_submitters),
            self.kill_finishing_job,
        ]

    def kill_task(self):
        if job := self._victim():
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(job.step_pids[0]).children():
                    child.kill()
                    self.faults["task killed"] += 1

    def kill_worker(self):
        if job := self._victim():
            with suppress(ProcessLookupError):
                os.kill(job.step_pids[0], signal.SIGKILL)
                self.faults["worker killed"] += 1

    def kill_node(self):
        self._end("node lost", self.order.choice(["NODE_FAIL", "PENDING"]), signal.SIGKILL)

    def preempt(self):
        self._end("preempted", self.order.choice(["PREEMPTED", "PENDING"]), signal.SIGTERM)

    def time_out(self):
        self._end("timed out", "TIMEOUT", signal.SIGTERM)

    def warn_of_time_limit(self):
        if job := self._victim():
            job.send(signal.SIGUSR2)
            self.faults["time warning"] += 1

    def kill_submitter(self):
        self.project.inject_faults(KILL_AT=self.order.randint(1, 7))
        reply = self.project.run("submit", self.spec, status=None)
        self.project.inject_faults(KILL_AT=0)
        self.faults["submitter killed"] += reply.returncode == -signal.SIGKILL

    def race_submitters(self):
        first, second = (self.project.start("submit", self.spec) for _ in range(2))
        time.sleep(self.order.uniform(0.02, 0.6))
        with suppress(ProcessLookupError):
            os.killpg(first.pid, signal.SIGKILL)
        first.communicate()
        assert "Traceback" not in second.communicate()[1]
        self.faults["racing submitter killed"] += first.returncode == -signal.SIGKILL

    def kill_finishing_job(self):
        for job in [job for job in self.cluster.finishers if job.is_alive]:
            self.cluster.end(job.id, "NODE_FAIL", signal.SIGKILL)
            self.faults["finishing job killed"] += 1

    def _end(self, name, state, number):
        if job := self._victim():
            self.cluster.end(job.id, state, number)
            self.faults[name] += 1

    def _victim(self):
        """Choose a running job: usually one that has just saved, and sometimes one at any stage."""
        saved = self._saves()
        must_have_saved, deadline = self.order.random() < 0.8, time.monotonic() + 20
        while time.monotonic() < deadline:
            self.cluster.pass_time(1)
            if not any(job.is_alive for job in self.cluster.queue.jobs):
                self.project.run("submit", self.spec, status=None)
            news = {self._last_job(path.parent) for path in self._saves() - saved}
            running = [
                job for job in self.cluster.workers if job.state == "RUNNING" and job.step_pids
            ]
            if jobs := [job for job in running if job.id in news or not must_have_saved]:
                time.sleep(self.timing.uniform(0, 0.1))
                return self.timing.choice(jobs)
            time.sleep(0.1)
        return None

    def _saves(self):
        return {path for folder in self._folders("chaos") for path in folder.glob("resume_*")}

    def _last_job(self, folder):
        return json.loads(max(folder.glob("attempts/*.json")).read_text())["job"]

    def _folders(self, sweep):
        return sorted(
            self.project.path.glob(f"checkpoints/{sweep}/with*/*/*/task_*"), key=lambda p: p.name
        )

    def _drain(self):
        while not all(job.is_gone for job in self.cluster.queue.jobs):
            count = len(self.first_results)

            def moves_on(count=count):
                self._note_results()
                if not any(job.state == "RUNNING" for job in self.cluster.queue.jobs):
                    self.cluster.pass_time(1)
                return len(self.first_results) > count or all(
                    j.is_gone for j in self.cluster.queue.jobs
                )

            wait_until(moves_on)

    def _note_results(self):
        for folder in self._folders("chaos"):
            with suppress(FileNotFoundError):
                self.first_results.setdefault(folder.name, (folder / "result.json").read_text())

    def _check(self):
        states = self.project.states("chaos")
        assert (states, states.count("done")) == (self.project.states("calm"), self.tasks)
        attempts = []
        for calm, disturbed in zip(self._folders("calm"), self._folders("chaos"), strict=True):
            ours, theirs = (
                torch.load(next(folder.glob("Final_*.pt")), weights_only=True)["model"]
                for folder in (disturbed, calm)
            )
            assert all(torch.equal(ours[key], theirs[key]) for key in theirs), disturbed
            assert (disturbed / "metrics.jsonl").read_text() == (calm / "metrics.jsonl").read_text()
            result = (disturbed / "result.json").read_text()
            assert self.first_results.get(disturbed.name, result) == result, "it was finished twice"
            own = [
                json.loads(path.read_text()) for path in sorted(disturbed.glob("attempts/*.json"))
            ]
            assert [attempt["ending"] for attempt in own].count("done") <= 1, disturbed
            attempts += own
        assert self.project.table("chaos", "summary") == self.project.table("calm", "summary")
        return {
            "tasks": self.tasks,
            "faults": self.faults.total(),
            "by kind": dict(self.faults),
            "attempts": len(attempts),
            "resumed from a checkpoint": sum(attempt["first_step"] > 0 for attempt in attempts),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--tasks", 40), ("--faults", 200), ("--seed", 0)):
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--fast", action="store_true", help=Chaos.__init__.__doc__)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"Working in {folder}", flush=True)
    report = Chaos(folder, **vars(arguments)).run()
    print(json.dumps(report, indent=1))
    if report["faults"] < arguments.faults:
        raise SystemExit("The sweep ended before all the faults had struck.")
