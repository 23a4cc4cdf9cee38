"""How the commands grow with the number of tasks.

The published grid is given 3, 30 and 300 seeds. SLURM is a few lines of shell that keep every job
pending, so that the time is ours alone, and the results are made up in the real form. Each task has
a log of 160 rows, as a published run does; to spare the disk, a thousand are links to one file.

Then `status` of a command's sweep, which compares each task with a project of 200 files, takes
turns with the last release that compared nothing. Last, `status` of stages and of a
tuned sweep takes turns with that of a plain grid.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from measuring import REPOSITORY, Cost, check_out, fill_project, measure, median

SPEC = Path(__file__).parent.parent / "sweeps/sorting.yaml"
SEEDS = (3, 30, 300)
CELLS = 168
STEPS = range(250, 40_001, 250)
LINKS_TO_A_LOG = 1000
MODELS = "n_layers,use_mlp,use_layernorm"
ASKING = {
    "aggregate": [],
    "plot": [],
    "table": ["--rows", f"{MODELS},regime", "--cols", "train_max_k"],
}
WITHOUT_STALENESS = "5682e358d4b02817855122e5d3d53dfbb6cbb786"
COMMAND_TASKS = 5040
POLICIES = {
    "a plain grid": "grid: {regime: [mix, fixed], seed: {from: 1, to: 2520}}",
    "stages": """grid: {regime: [mix, fixed], train_max_k: [4, 6, 8, 10], seed: {from: 1, to: 210}}
stages: [{max_iters: 1000}, {train_max_k: 12}]""",
    "a tuned sweep": """tune: {over: [lr], budget: max_iters, by: 'min:loss'}
grid: {regime: [mix, fixed], n_layers: {from: 1, to: 28}, seed: [1, 2, 3],
  lr: {from: 1e-4, to: 1e-2, count: 10, log: true}, max_iters: [300, 900, 2700]}""",
}
COUNT_READS = """
import collections, os, runpy, sys
reads = collections.Counter()
sys.addaudithook(lambda event, given: event == "open" and reads.update([str(given[0])]))
sys.argv[1:] = ["sweep"]
try:
    runpy.run_module("lengen_hpc.status", run_name="__main__")
finally:
    own = (it for it in reads if it.startswith(os.getcwd()) and "/checkpoints/" not in it)
    counts = [reads[it] for it in own]
    print(f"it opens {len(counts)} of the project's files, each at most {max(counts)} times")
"""
PROGRAMS = {
    "sbatch": r"""
        [ "$1" = --test-only ] && exit
        id=$(($(wc -l < "$HERE/queue") + 1000000))
        name=$(sed -n 's/^#SBATCH --job-name=//p' "$1")
        last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
        if [ "$last" ]; then seq -f "${id}_%.0f|PENDING|Priority||$name" 0 "$last"
        else echo "$id|PENDING|Priority||$name"; fi >> "$HERE/queue"
        echo "Submitted batch job $id"
    """,
    "squeue": 'echo squeue >> "$HERE/calls"; cat "$HERE/queue"',
    "sacct": 'echo sacct >> "$HERE/calls"',
    **dict.fromkeys(("srun", "scontrol", "sinfo"), ""),
}


def pretend_slurm(folder: Path) -> dict[str, str]:
    for name, body in PROGRAMS.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    (folder / "queue").touch()
    path = f"{folder}{os.pathsep}{os.environ['PATH']}"
    return {"PATH": path, "HERE": str(folder), "LENGEN_ROOT": str(folder / "root")}


def make_up_results(root: Path) -> None:
    from lengen_hpc.cluster.references import open_sweep
    from lengen_hpc.store.task_files import METRICS, RESULT, FullResult

    sweep, draw = open_sweep("sorting", root), random.Random(0).random
    names = ("gen_em", "gen_token_acc", "in_dist_em", "in_dist_token_acc", "loss")

    def details() -> dict[str, object]:
        scores = {str(k): round(draw(), 2) for k in range(2, 33)}
        return {"exact_match_by_length": scores, "token_accuracy_by_length": scores}

    for task in sweep.tasks:
        result = FullResult(
            task=task.id,
            params=task.params.model_dump(mode="json"),
            evaluation=task.params.evaluation(),
            metrics={name: draw() for name in names},
            details=details(),
            submission=2,
            seconds=1,
            began="once",
            parent_run="once" if task.parent else None,
        )
        sweep.path_of(task).mkdir(parents=True)
        (sweep.path_of(task) / RESULT).write_bytes(result.encode())
        log, first = sweep.path_of(task) / METRICS, task.number - task.number % LINKS_TO_A_LOG
        if first < task.number:
            log.hardlink_to(sweep.path_of(sweep.all_tasks[first]) / METRICS)
        else:
            rows = ({"step": n, **{name: draw() for name in names}, **details()} for n in STEPS)
            log.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def costs_at(seeds: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        environment = pretend_slurm(folder)
        axis = f"--set=seed={','.join(map(str, range(seeds)))}"
        costs = {"submit": measure("-m", "lengen_hpc.submit", SPEC, axis, environment=environment)}
        status = ("-m", "lengen_hpc.status", "sorting")
        costs["status, all queued"] = median(*status, environment=environment)
        (folder / "calls").write_text("")
        measure(*status, environment=environment)
        print(f"{CELLS * seeds} tasks: status calls {(folder / 'calls').read_text().split()}")

        # In a process of its own, since a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, __file__, "--make-up", folder / "root"], check=True)
        costs["status, all done"] = median(*status, environment=environment)
        costs["list"] = median("-m", "lengen_hpc.list", environment=environment)
        for command, flags in ASKING.items():
            words = ("-m", f"lengen_hpc.{command}", "sorting", *flags)
            costs[command] = measure(*words, environment=environment)
        shares = (
            f"{n} {costs[n].seconds / costs['aggregate'].seconds:.2f}" for n in ("plot", "table")
        )
        print(f"{CELLS * seeds} tasks: of the time of aggregate, {', '.join(shares)}", flush=True)
        return costs


def finished_command_sweep(environment: dict[str, str]) -> None:
    """Run one task of a shell script, which depends on every file, and copy its result to all."""
    Path("run.sh").write_text("echo loss $1\n")
    grid = f"grid: {{x: {{from: 1, to: {COMMAND_TASKS}}}}}"
    Path("sweep.yaml").write_text(
        f"command: sh run.sh {{x}}\n{grid}\nmetrics: {{loss: 'loss (.+)'}}"
    )
    fill_project()
    flags = ("sweep.yaml", "--local", "--where", "x=1")
    measure("-m", "lengen_hpc.submit", *flags, environment=environment)
    result = Path("checkpoints/sweep/task_0000/result.json").read_bytes()
    for number in range(1, COMMAND_TASKS):
        (folder := Path(f"checkpoints/sweep/task_{number:04d}")).mkdir()
        own = result.replace(b'"x": "1"', b'"x": "%d"' % (number + 1))  # As the program got it.
        (folder / "result.json").write_bytes(own)


def command_status() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        check_out(WITHOUT_STALENESS, folder / "release")
        packages = {"before": folder / "release", "now": REPOSITORY}
        for side, package in packages.items():
            (folder / side).mkdir()
            with chdir(folder / side):
                finished_command_sweep({"PYTHONPATH": str(package)})
        for state in ("unchanged", "after an edit"):
            seconds: dict[str, list[float]] = {side: [] for side in packages}
            for side in [*packages] * 15:
                with chdir(folder / side):
                    environment = {"PYTHONPATH": str(packages[side])}
                    cost = measure("-m", "lengen_hpc.status", "sweep", environment=environment)
                    seconds[side].append(cost.seconds)
            before, now = (statistics.median(seconds[side]) for side in packages)
            # Of neighbouring runs, since the machine's speed drifts.
            ratio = statistics.median(b / a for a, b in zip(*seconds.values(), strict=True))
            times = f"{before:.2f} s before, {now:.2f} s now ({ratio:.2f}x)"
            print(f"status of a command's {COMMAND_TASKS} tasks, {state}: {times}")
            reply = subprocess.check_output([sys.executable, "-c", COUNT_READS], cwd=folder / "now")
            print(" ", reply.decode().splitlines()[-1], flush=True)
            (folder / "now/package0/module0.py").write_text("VALUE = -1\n")


def policy_status() -> None:
    with tempfile.TemporaryDirectory() as name:
        environments = {}
        for number, (kind, text) in enumerate(POLICIES.items()):
            (folder := Path(name, str(number))).mkdir()
            (spec := folder / "sorting.yaml").write_text(f"study: sorting\n{text}")
            environments[kind] = pretend_slurm(folder)
            measure("-m", "lengen_hpc.submit", spec, environment=environments[kind])
        for state in ("just submitted", "all done"):
            seconds: dict[str, list[float]] = {kind: [] for kind in POLICIES}
            for kind in [*POLICIES] * 15:
                cost = measure("-m", "lengen_hpc.status", "sorting", environment=environments[kind])
                seconds[kind].append(cost.seconds)
            plain = seconds["a plain grid"]
            for kind, own in seconds.items():
                ratio = statistics.median(b / a for a, b in zip(plain, own, strict=True))
                print(f"status of {kind}, {state}: {statistics.median(own):.2f} s ({ratio:.2f}x)")
            for each in environments.values() if state != "all done" else ():
                measure(__file__, "--make-up", each["LENGEN_ROOT"])


def growth() -> None:
    measure("-c", "import lengen_hpc.__main__, lengen_hpc.studies.sorting.figures")
    runs = [costs_at(seeds) for seeds in SEEDS]
    print("Each size has 10 times the tasks of the one before; the ratios are to that one.")
    for command in runs[0]:
        print(command)
        for seeds, before, run in zip(SEEDS, [runs[0], *runs], runs, strict=False):
            cost, base = run[command], before[command]
            print(
                f"  {CELLS * seeds:>6} {cost.seconds:6.2f} s ({cost.seconds / base.seconds:4.1f}x)"
                f" {cost.megabytes:5.0f} MB ({cost.megabytes / base.megabytes:3.1f}x)"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {"growth": growth, "command": command_status, "policies": policy_status}
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--make-up", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.make_up:
        make_up_results(arguments.make_up)
        raise SystemExit
    for part in [arguments.only] if arguments.only else parts:
        parts[part]()
