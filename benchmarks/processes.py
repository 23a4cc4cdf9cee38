"""The cost of a process for each task: `make demo`'s sweep, alternating with an older commit."""

import argparse
import statistics
import tempfile
from contextlib import chdir
from pathlib import Path

from measuring import REPOSITORY, check_out, measure

# The last commit in which the tasks of a job shared a process.
SHARED_PROCESS = "40325f5bf731f9ae9fba898658dff07e6b9ffe50"


def demo_seconds(checkout: Path, *flags: str) -> float:
    """Time the demo in a checkout, whose package Python prefers to the installed one."""
    with tempfile.TemporaryDirectory() as root, chdir(checkout):
        arguments = ("sweeps/quickstart.yaml", "--local", "--root", root, *flags)
        return measure("-m", "lengen_hpc.submit", *arguments).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", default=SHARED_PROCESS, metavar="COMMIT")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        check_out(arguments.before, Path(folder))
        checkouts = {"before": Path(folder), "after": REPOSITORY}
        for checkout in checkouts.values():  # So that neither side pays for compiling.
            demo_seconds(checkout, "--set", "max_iters=1", "--set", "seed=1")
        ratios = []
        for turn in range(arguments.rounds):
            order = list(checkouts)[:: -1 if turn % 2 else 1]
            seconds = {side: demo_seconds(checkouts[side]) for side in order}
            ratios.append(seconds["after"] / seconds["before"])
            times = f"before {seconds['before']:.1f} s, after {seconds['after']:.1f} s"
            print(f"{times}: {ratios[-1]:.3f}x", flush=True)
    print(f"median: {statistics.median(ratios):.3f}x")


if __name__ == "__main__":
    main()
