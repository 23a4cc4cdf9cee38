"""Measure how the time and memory of each command grow with the number of tasks.

    python benchmarks/scale.py [--seeds 3 30 300] [--repeats 5] [--set KEY=VALUE ...]

The published sorting grid is submitted with each number of seeds. SLURM is replaced by a few lines
of shell that keep every job pending, so that only our own time is measured. The tasks' results are
then made up.
"""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from harness.fake_slurm import install_fake_slurm
from harness.measuring import Cost, measure, measure_median

SPEC = Path(__file__).parents[1] / "sweeps/sorting.yaml"
MAKE_UP_RESULTS = Path(__file__).parent / "harness/made_up_results.py"
REPORT_FLAGS = {
    "aggregate": [],
    "plot": [],
    "table": ["--rows", "n_layers,use_mlp,use_layernorm,regime", "--cols", "train_max_k"],
}


def measure_sweep(overrides: Sequence[str], repeats: int) -> tuple[int, dict[str, Cost]]:
    """Submit the sorting grid, and return its number of tasks and the cost of each command."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        environment = install_fake_slurm(folder)
        once = partial(measure, environment=environment)
        repeatedly = partial(measure_median, repeats=repeats, environment=environment)
        flags = [f"--set={override}" for override in overrides]
        costs = {"submit": once("-m", "lengen_hpc.submit", SPEC, *flags)}

        (folder / "calls").write_text("")
        costs["status, all queued"] = repeatedly("-m", "lengen_hpc.status", "sorting")
        calls = len((folder / "calls").read_text().split()) / repeats

        # In a process of its own, since a child's peak memory starts at its parent's.
        once(MAKE_UP_RESULTS, folder / "root")
        tasks = len(list(folder.glob("root/checkpoints/sorting/**/result.json")))
        print(f"{tasks} tasks: scheduler queries by each `status`: {calls:g}", flush=True)

        costs["status, all done"] = repeatedly("-m", "lengen_hpc.status", "sorting")
        costs["list"] = repeatedly("-m", "lengen_hpc.list")
        for command, flags in REPORT_FLAGS.items():
            costs[command] = once("-m", f"lengen_hpc.{command}", "sorting", *flags)
        return tasks, costs


def print_table(costs_by_size: Mapping[int, Mapping[str, Cost]]) -> None:
    print(f"\n| command | {' | '.join(f'{tasks:,} tasks' for tasks in costs_by_size)} |")
    print("|---" * (1 + len(costs_by_size)) + "|")
    for command in next(iter(costs_by_size.values())):
        row = [costs[command] for costs in costs_by_size.values()]
        cells = [f"{cost.seconds:.1f} s, {cost.megabytes:,.0f} MB" for cost in row]
        print(f"| {command} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 30, 300])
    parser.add_argument("--repeats", type=int, default=5, help="runs of `status` and of `list`")
    parser.add_argument("--set", action="append", default=[], help="passed to `submit`")
    arguments = parser.parse_args()
    # So that no measured command has to compile its modules.
    measure("-c", "import lengen_hpc.__main__, lengen_hpc.studies.sorting.figures")
    costs_by_size = {}
    for seeds in arguments.seeds:
        seed_axis = f"seed={','.join(map(str, range(seeds)))}"
        tasks, costs = measure_sweep([*arguments.set, seed_axis], arguments.repeats)
        costs_by_size[tasks] = costs
    print_table(costs_by_size)


if __name__ == "__main__":
    main()
