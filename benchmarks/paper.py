"""Measure `runs` beside `list`, and `export` beside `tar czf`.

    python benchmarks/paper.py [--sweeps 20] [--megabytes 100 1000] [--repeats 5] [--set KEY=VALUE]

Each sweep of the first part is the published sorting grid of 504 tasks, with made-up results. The
second part exports a sweep of four tasks whose weights are random floats.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from harness.fake_slurm import install_fake_slurm
from harness.measuring import measure, measure_median

SORTING = Path(__file__).parents[1] / "sweeps/sorting.yaml"
MAKE_UP_RESULTS = Path(__file__).parent / "harness/made_up_results.py"
RUNS_FLAGS: tuple[list[str], ...] = (
    [],
    ["--where", "regime=mix", "--since", "7d", "--sort", "gen_em"],
    ["--json"],
)
SAVE = """
import sys, torch
torch.save({"weights": torch.randn(int(sys.argv[1]) * 62_500), "out": sys.argv[2]}, sys.argv[2])
print("loss 1")
"""
SPEC = """
command: python save.py {megabytes} {dir}/model.pt {seed}
params: {megabytes: 1}
grid: {seed: [1, 2, 3, 4]}
metrics: {loss: loss}
"""


def measure_runs(folder: Path, sweeps: int, overrides: Sequence[str], repeats: int) -> None:
    environment = install_fake_slurm(folder)
    flags = [f"--set={override}" for override in overrides]
    measure("-m", "lengen_hpc.submit", SORTING, *flags, environment=environment)
    measure(MAKE_UP_RESULTS, folder / "root", environment=environment)
    first = folder / "root/checkpoints/sorting"
    for number in range(1, sweeps):  # With hard links, to spare the disk.
        subprocess.run(["cp", "-al", first, f"{first}{number}"], check=True)

    def seconds(*command: str) -> float:
        return measure_median("-m", *command, repeats=repeats, environment=environment).seconds

    listing = seconds("lengen_hpc.list")
    print(f"| command | {sweeps} sweeps | of `list` |\n|---|---|---|")
    print(f"| `list` | {listing:.2f} s | 1x |")
    for flags in RUNS_FLAGS:
        taken = seconds("lengen_hpc.runs", *flags)
        print(f"| `{' '.join(['runs', *flags])}` | {taken:.2f} s | {taken / listing:.2f}x |")


def measure_export(folder: Path, megabytes: int) -> None:
    (project := folder / "project").mkdir()
    (project / "save.py").write_text(SAVE)
    (spec := project / "weights.yaml").write_text(SPEC)
    where = ["--root", project]
    size = f"--set=megabytes={megabytes}"
    measure("-m", "lengen_hpc.submit", spec, size, "--local", "--workdir", project, *where)
    cells = []
    for index, flags in enumerate([["--weights"], ["--weights", "--anonymous"]]):
        out = folder / f"{index}.tar.gz"
        cost = measure("-m", "lengen_hpc.export", "weights", "--out", out, *flags, *where)
        cells.append(f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB")
        out.unlink()
    started = time.perf_counter()
    subprocess.run(["tar", "czf", folder / "tar.tar.gz", "-C", folder, project.name], check=True)
    print(f"| {megabytes} MB | {' | '.join(cells)} | {time.perf_counter() - started:.1f} s |")
    shutil.rmtree(project)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=20)
    parser.add_argument("--megabytes", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--set", action="append", default=[], help="passed to `submit`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        measure_runs(Path(temporary), arguments.sweeps, arguments.set, arguments.repeats)
        print("\n| weights | `export --weights` | with `--anonymous` | `tar czf` |")
        print("|---|---|---|---|")
        for megabytes in arguments.megabytes:
            measure_export(Path(temporary), megabytes)


if __name__ == "__main__":
    main()
