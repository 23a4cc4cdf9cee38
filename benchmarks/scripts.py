"""Time the sweep of a user's script: locally against `xargs`, and on SLURM against Hydra.

    python benchmarks/scripts.py [--against xargs|hydra]

In the local sweep, the project has 200 files, and each task gets its own copy of them.

SLURM is the stand-in from the tests, and Hydra uses its submitit launcher. Hydra waits for its jobs
to finish, so for both tools the clock stops when the queue holds every task. Hydra's submitting
process is then terminated.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))

from harness.measuring import measure

from slurm_standin.cluster import Cluster  # type: ignore[import-not-found]

SLEEPING_SCRIPT = "import sys, time\ntime.sleep(1)\nprint('loss', sys.argv[1])\n"
HYDRA_SCRIPT = """import hydra

@hydra.main(config_path=None, version_base=None)
def main(config):
    with open("runs.txt", "a") as file:
        print(config.x, config.seed, file=file)
    print("loss", config.x)

if __name__ == "__main__":
    main()
"""
METRICS = "metrics: {loss: 'loss (.+)'}\n"
SUBMIT = ("-m", "lengen_hpc.submit", "sweep.yaml")


@contextmanager
def project(script: str, arguments: str, rest_of_spec: str) -> Iterator[None]:
    """Change into a temporary folder that holds `script.py`, and a `sweep.yaml` that runs it."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("script.py").write_text(script)
        spec = f"command: python script.py {arguments}\n{METRICS}{rest_of_spec}"
        Path("sweep.yaml").write_text(spec)
        yield


def fill_project(files: int = 200) -> None:
    """Make the current folder a git repository, with `files` modules of 3 kB in ten packages."""
    for number in range(files):
        package = Path(f"package{number % 10}")
        package.mkdir(exist_ok=True)
        (package / f"module{number}.py").write_text(f"VALUE = {number}\n" * 250)
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "First"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)


def against_xargs(tasks: int) -> None:
    with project(SLEEPING_SCRIPT, "{x}", f"grid: {{x: {{from: 1, to: {tasks}}}}}"):
        fill_project()
        started = time.perf_counter()
        command = ["xargs", "-P2", "-n1", sys.executable, "script.py"]
        numbers = " ".join(map(str, range(tasks)))
        subprocess.run(command, input=numbers, text=True, stdout=subprocess.DEVNULL, check=True)
        xargs_seconds = time.perf_counter() - started
        our_seconds = measure(*SUBMIT, "--local", "--workers", 2).seconds
    print(f"{tasks} tasks: xargs {xargs_seconds:.1f} s, submit with its report {our_seconds:.1f} s")
    print(f"  lengen takes {our_seconds / xargs_seconds:.3f}x as long", flush=True)


@contextmanager
def hydra_project_on_slurm() -> Iterator[Cluster]:
    """Change into a temporary project with a Hydra script, and yield a stand-in for SLURM."""
    rest_of_spec = "params: {x: 0, seed: 0}\nshared: [runs.txt, .cluster]\n"
    with project(HYDRA_SCRIPT, "+x={x} +seed={seed} hydra.run.dir={dir}", rest_of_spec):
        cluster = Cluster(Path.cwd() / ".cluster")
        cluster.set(warm_server=None)
        try:
            yield cluster
        finally:
            cluster.shut_down()


def sweep_command(tool: str, configurations: int, seeds: int) -> list[str]:
    """Return the command with which "Hydra" or "lengen" submits a grid of the Hydra script."""
    sizes = {"x": configurations, "seed": seeds}
    axes = [f"{name}={','.join(map(str, range(size)))}" for name, size in sizes.items()]
    if tool == "Hydra":
        launcher = "hydra/launcher=submitit_slurm"
        return [sys.executable, "script.py", "-m", launcher, *(f"+{axis}" for axis in axes)]
    return [sys.executable, *SUBMIT, *(f"--set={axis}" for axis in axes)]


def seconds_to_submit(tool: str, configurations: int, seeds: int, cluster: Cluster) -> float:
    """Submit a grid while the cluster starts no jobs, and return the time until all are queued."""
    cluster.set(slots=0)
    environment = os.environ | {"PATH": f"{cluster.bin}{os.pathsep}{os.environ['PATH']}"}
    command, quiet = sweep_command(tool, configurations, seeds), subprocess.DEVNULL
    expected_jobs = count_hydra_jobs() + configurations * seeds
    started = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet) as process:
        while process.poll() is None and count_hydra_jobs() < expected_jobs:
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        process.terminate()
    return seconds


def count_hydra_jobs() -> int:
    """Count the jobs that Hydra has fully submitted, by the pickle file that each needs to run."""
    return len(list(Path().glob("multirun/**/*_submitted.pkl")))


def runs_for_another_seed(tool: str, configurations: int, seeds: int) -> int:
    """Finish a grid, submit it again with one more seed, and return how many tasks then run."""
    with hydra_project_on_slurm() as cluster:
        for seed_count in (seeds, seeds + 1):
            Path("runs.txt").write_text("")
            seconds_to_submit(tool, configurations, seed_count, cluster)
            cluster.set(slots=2)
            cluster.drain()
        return len(Path("runs.txt").read_text().splitlines())


def against_hydra(submitted: tuple[int, int], extended: tuple[int, int]) -> None:
    """Print how long each tool takes to submit one grid, and what it reruns to extend another.

    Each grid is given as its numbers of configurations and of seeds.
    """
    tasks, seconds = math.prod(submitted), {}
    for tool in ("Hydra", "lengen"):
        with hydra_project_on_slurm() as cluster:
            seconds[tool] = seconds_to_submit(tool, *submitted, cluster)
            if len(cluster.workers) != tasks:
                raise SystemExit(f"{tool} submitted {len(cluster.workers)} tasks, and not {tasks}.")
        runs = runs_for_another_seed(tool, *extended)
        print(f"{tool}: {seconds[tool]:.1f} s for {tasks} tasks; tasks run for a new seed: {runs}")
    print(f"  lengen submits {seconds['Hydra'] / seconds['lengen']:.1f}x as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", choices=["xargs", "hydra"])
    parser.add_argument("--local-tasks", type=int, default=200)
    grid: dict[str, Any] = {"type": int, "nargs": 2, "metavar": ("CONFIGURATIONS", "SEEDS")}
    parser.add_argument("--submit", default=(100, 5), help="the grid to submit to SLURM", **grid)
    parser.add_argument("--extend", default=(4, 2), help="the grid that gets a new seed", **grid)
    arguments = parser.parse_args()
    if arguments.against != "hydra":
        against_xargs(arguments.local_tasks)
    if arguments.against != "xargs":
        against_hydra(arguments.submit, arguments.extend)


if __name__ == "__main__":
    main()
