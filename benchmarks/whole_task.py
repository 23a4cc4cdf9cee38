"""One whole task, from the start of `submit` to its result, alternating with an older commit.

    python benchmarks/whole_task.py COMMIT [--rounds N]

The task is binary majority at the published recipe, which stops at step 3,000.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from measuring import REPOSITORY, check_out

SPEC = """
study: algorithmic
params: {problem: binary_majority, n_layers: 1, n_heads: 1, n_embd: 16, seed: 0}
resources: {cpus: 1}
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    """The peak resident memory of any one process."""
    scores: dict[str, object]


def run(checkout: Path) -> Run:
    """Submit in the checkout, whose package Python prefers to the installed one."""
    with tempfile.TemporaryDirectory() as root:
        (spec := Path(root, "task.yaml")).write_text(SPEC)
        command = [sys.executable, "-m", "lengen_hpc.submit", str(spec), "--local", "--root", root]
        started, peak = time.time(), 0
        with psutil.Popen(
            command, cwd=checkout, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as submit:
            while not (results := list(Path(root).glob("checkpoints/task/task_*/result.json"))):
                if submit.poll() is not None:
                    raise SystemExit(f"{command} left no result in {checkout}")
                with suppress(psutil.NoSuchProcess):
                    workers = submit.children(recursive=True)
                    peak = max([peak, *(each.memory_info().rss for each in workers)])
                time.sleep(0.2)
        result = json.loads(results[0].read_text())
        scores = result["metrics"] | result["details"]
        return Run(results[0].stat().st_mtime - started, peak / 1e6, scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        check_out(arguments.commit, Path(folder))
        checkouts, ratios = [Path(folder), REPOSITORY], []
        for turn in range(arguments.rounds):
            runs = {each: run(each) for each in checkouts[:: -1 if turn % 2 else 1]}
            before, now = (runs[each] for each in checkouts)
            ratios.append(before.seconds / now.seconds)
            costs = (f"{it.seconds:.1f} s, {it.megabytes:.0f} MB" for it in (before, now))
            is_same = all(now.scores.get(name) == it for name, it in before.scores.items())
            scores = "the same scores" if is_same else "OTHER SCORES"
            print(f"{' against '.join(costs)}: {ratios[-1]:.2f}x, {scores}", flush=True)
    print(f"median: {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    main()
