"""What it costs to sweep a script: locally beside `xargs`, and on SLURM beside Hydra.

Locally the project has 200 files, of which each task gets a copy.

SLURM is the tests' stand-in. Hydra uses its submitit launcher, and waits for its jobs, so the time
to submit ends for both sides when the queue holds every task. Hydra's submitter is then ended.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))

from measuring import fill_project, measure

from slurm_standin.cluster import Cluster  # type: ignore[import-not-found]

SLEEPER = "import sys, time\ntime.sleep(1)\nprint('loss', sys.argv[1])\n"
APPLICATION = """import hydra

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
def project(script: str, command: str) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("script.py").write_text(script)
        Path("sweep.yaml").write_text(f"command: python script.py {command}\n{METRICS}")
        yield


@contextmanager
def application_on_slurm() -> Iterator[Cluster]:
    with project(APPLICATION, "+x={x} +seed={seed} hydra.run.dir={dir}"):
        with Path("sweep.yaml").open("a") as spec:
            spec.write("params: {x: 0, seed: 0}\n")
            spec.write("shared: [runs.txt, .cluster]\n")
        cluster = Cluster(Path.cwd() / ".cluster")
        cluster.set(warm_server=None)
        try:
            yield cluster
        finally:
            cluster.shut_down()


def sweep_command(tool: str, values: int, seeds: int) -> list[str]:
    axes = [
        f"{key}={','.join(map(str, range(n)))}" for key, n in {"x": values, "seed": seeds}.items()
    ]
    if tool == "Hydra":
        launcher = "hydra/launcher=submitit_slurm"
        return [sys.executable, "script.py", "-m", launcher, *(f"+{axis}" for axis in axes)]
    return [sys.executable, *SUBMIT, *(f"--set={axis}" for axis in axes)]


def against_xargs(tasks: int) -> None:
    with project(SLEEPER, f"{{x}}\ngrid: {{x: {{from: 1, to: {tasks}}}}}"):
        fill_project()
        started = time.perf_counter()
        command = ["xargs", "-P2", "-n1", sys.executable, "script.py"]
        numbers = " ".join(map(str, range(tasks)))
        subprocess.run(command, input=numbers, text=True, stdout=subprocess.DEVNULL, check=True)
        plain = time.perf_counter() - started
        ours = measure(*SUBMIT, "--local", "--workers", 2).seconds
    print(f"{tasks} tasks: xargs {plain:.1f} s, submit with its report {ours:.1f} s")
    print(f"  {ours / plain:.3f}x", flush=True)


def seconds_to_submit(tool: str, values: int, seeds: int, cluster: Cluster) -> float:
    cluster.set(slots=0)
    environment = os.environ | {"PATH": f"{cluster.bin}{os.pathsep}{os.environ['PATH']}"}
    command, quiet = sweep_command(tool, values, seeds), subprocess.DEVNULL
    pickles, started = _hydras_pickles() + values * seeds, time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet) as process:
        while process.poll() is None and _hydras_pickles() < pickles:
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        process.terminate()
    return seconds


def _hydras_pickles() -> int:
    """Count the files without which its jobs cannot start, and that it names after `sbatch`."""
    return len([*Path().glob("multirun/**/*_submitted.pkl")])


def against_hydra() -> None:
    seconds = {}
    for tool in ("Hydra", "lengen"):
        with application_on_slurm() as cluster:
            seconds[tool] = seconds_to_submit(tool, 100, 5, cluster)
            if len(cluster.workers) != 500:
                raise SystemExit(f"{tool} has submitted {len(cluster.workers)} tasks")
        with application_on_slurm() as cluster:
            for seeds in (2, 3):
                Path("runs.txt").write_text("")
                seconds_to_submit(tool, 4, seeds, cluster)
                cluster.set(slots=2)
                cluster.drain()
            runs = len(Path("runs.txt").read_text().splitlines())
        print(f"{tool}: {seconds[tool]:.1f} s for 500 tasks; a third seed runs {runs} of 12")
    print(f"  {seconds['Hydra'] / seconds['lengen']:.1f}x as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", choices=["xargs", "hydra"])
    chosen = parser.parse_args().against
    if chosen != "hydra":
        against_xargs(200)
    if chosen != "xargs":
        against_hydra()
