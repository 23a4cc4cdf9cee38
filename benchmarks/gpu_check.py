"""Check that every study and position encoding trains on one GPU, and time the speed-ups there.

    python benchmarks/gpu_check.py [--device cpu] [--encodings ...] [--rows 1,no,4 ...]

The results are printed as a table, one row at a time. The script needs only torch, numpy and this
checkout. The exit status is 1 if a check failed.
"""

import argparse
import os
import subprocess
import sys
import traceback
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from harness.device_checks import CHECKS, GPU_CHECKS, Case, Check, algorithmic_step, cases
from harness.racing import Contender, race
from training import contenders

from lengen_hpc.training.encodings import INDEX_ENCODINGS, Encoding

GPU_TESTS = Path(__file__).parents[1] / "tests/gpu/test_gpu.py"
ROWS = ["1,no,4", "2,yes,16"]
ROUNDS = 5


class Row(NamedTuple):
    subject: str
    check: str
    result: str
    has_passed: bool = True


def study_rows(device: str, encodings: Sequence[Encoding]) -> Iterator[Row]:
    """Run each training check on each study with each encoding, and yield the table's rows."""
    checks = CHECKS | GPU_CHECKS if device == "cuda" else CHECKS
    for study, case in cases().items():
        for name, check in checks.items():
            passes = partial(_passes, check, case, device=device)
            if case.only_encoding:
                has_passed = passes(case.only_encoding)
                yield Row(study, name, "passed" if has_passed else "FAILED", has_passed)
                continue
            failed = [encoding for encoding in encodings if not passes(encoding)]
            result = f"{len(encodings) - len(failed)} of {len(encodings)} encodings"
            if failed:
                result += f"; FAILED: {', '.join(failed)}"
            yield Row(study, name, result, has_passed=not failed)


def test_rows(device: str) -> Iterator[Row]:
    """Run `tests/gpu/test_gpu.py` on the device, and yield one row of the table for it."""
    environment = {**os.environ, "LENGEN_TEST_DEVICE": device}
    has_passed = subprocess.call([sys.executable, GPU_TESTS], env=environment) == 0
    yield Row("sorting", "fast path and graphs", "passed" if has_passed else "FAILED", has_passed)


def speed_rows(device: str, rows: Sequence[str]) -> Iterator[Row]:
    """Time each speed-up against the eager model, and yield a row of the table for each."""
    races = {f"sorting {row}": contenders(row, device) for row in rows}
    if rows:
        races["algorithmic"] = {
            "eager": Contender(algorithmic_step, {"device_name": device, "is_packed": False}),
            "packed": Contender(algorithmic_step, {"device_name": device, "is_packed": True}),
        }
    for subject, speedups in races.items():
        eager = speedups.pop("eager")
        # In pairs, so that a speed-up that fails, or fills the GPU, spoils only its own row.
        for name, contender in speedups.items():
            try:
                baseline, timing = race({"eager": eager, name: contender}, ROUNDS).values()
            except RuntimeError:
                yield Row(subject, name, "FAILED", has_passed=False)
                continue
            costs = f"{1000 * timing.seconds_per_step:.1f} ms, {timing.megabytes:.0f} MB"
            yield Row(subject, name, f"{timing.speedup_over(baseline)} eager; {costs}")


def _passes(check: Check, case: Case, encoding: Encoding, device: str) -> bool:
    """Run a check and return whether it passed. An exception is printed, and counts as failure."""
    try:
        return check(case, encoding, device)
    except Exception:
        traceback.print_exc()
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--encodings", nargs="+", choices=INDEX_ENCODINGS)
    parser.add_argument("--rows", nargs="*", default=ROWS, metavar="LAYERS,MLP,K")
    arguments = parser.parse_args()
    device, encodings = arguments.device, arguments.encodings or INDEX_ENCODINGS
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit(
            f"torch {torch.__version__} in {sys.executable} sees no GPU. "
            "Run this script on a GPU node, or pass --device cpu."
        )
    hardware = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    print(f"| {hardware}, torch {torch.__version__} | check | result |\n|---|---|---|", flush=True)
    all_passed = True
    checks = study_rows(device, encodings), test_rows(device), speed_rows(device, arguments.rows)
    for row in chain(*checks):
        print(f"| {row.subject} | {row.check} | {row.result} |", flush=True)
        all_passed &= row.has_passed
    raise SystemExit(0 if all_passed else 1)


if __name__ == "__main__":
    main()
