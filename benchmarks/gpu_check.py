"""Check every trained study and encoding on one GPU, and then time the speed-ups.

    python benchmarks/gpu_check.py [--device cpu] [--encodings ...] [--rows 1,no,4 ...]

It prints each row of its table as that ends, and needs only torch, numpy and this checkout. The
exit status is 1 if anything failed.
"""

import argparse
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, get_args

import torch

sys.path.insert(0, str(CHECKOUT := Path(__file__).parents[1]))

from device_checks import CHECKS, GPU_CHECKS, cases, suite_step  # noqa: F401 (a race calls it by name)
from racing import Entry, race
from training import contenders

from lengen_hpc.training.encodings import Encoding

ROWS = ["1,no,4", "2,yes,16"]
ROUNDS = 5


class Row(NamedTuple):
    subject: str
    check: str
    result: str
    has_passed: bool = True


def study_rows(device: str, encodings: Sequence[Encoding]) -> Iterator[Row]:
    for study, case in cases().items():
        tried = encodings[:1] if case.is_lstm else encodings
        for name, check in (CHECKS | GPU_CHECKS if device == "cuda" else CHECKS).items():
            failed = [it for it in tried if not _holds(partial(check, case, it, device))]
            if case.is_lstm:  # It has no encoding.
                yield Row(study, name, "FAILED" if failed else "passed", not failed)
                continue
            result = f"{len(tried) - len(failed)} of {len(tried)} encodings"
            result += f"; FAILED: {', '.join(failed)}" if failed else ""
            yield Row(study, name, result, not failed)


def test_rows(device: str) -> Iterator[Row]:
    command = [sys.executable, str(CHECKOUT / "tests" / "gpu" / "test_gpu.py")]
    status = subprocess.call(command, env={**os.environ, "LENGEN_TEST_DEVICE": device})
    yield Row("sorting", "fast path and graphs", "FAILED" if status else "passed", not status)


def speed_rows(device: str, rows: Sequence[str]) -> Iterator[Row]:
    races = {f"sorting {row}": contenders(row, device) for row in rows}
    if rows:
        ways = {"eager": False, "packed": True}
        races["algorithmic"] = {
            name: Entry(__file__, f"suite_step({device!r}, {it})") for name, it in ways.items()
        }
    for subject, entries in races.items():
        eager = entries.pop("eager")
        # In pairs, so that a way that fails, or fills the GPU, costs only its own row.
        for name, entry in entries.items():
            try:
                slow, fast = race({"eager": eager, name: entry}, ROUNDS).values()
            except RuntimeError:
                yield Row(subject, name, "FAILED", has_passed=False)
                continue
            costs = f"{1000 * fast.seconds:.1f} ms, {fast.megabytes:.0f} MB"
            yield Row(subject, name, f"{fast.against(slow)} eager; {costs}")


def _holds(check: Callable[[], bool]) -> bool:
    try:
        return check()
    except Exception:
        traceback.print_exc()
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--encodings", nargs="+", choices=get_args(Encoding))
    parser.add_argument("--rows", nargs="*", default=ROWS, metavar="LAYERS,MLP,K")
    arguments = parser.parse_args()
    device, encodings = arguments.device, arguments.encodings or get_args(Encoding)
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit(f"torch {torch.__version__} in {sys.executable} sees no GPU")
    hardware = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    print(f"| {hardware}, torch {torch.__version__} | check | result |\n|---|---|---|", flush=True)
    all_passed = True
    checks = study_rows(device, encodings), test_rows(device), speed_rows(device, arguments.rows)
    for row in chain(*checks):
        print(f"| {row.subject} | {row.check} | {row.result} |", flush=True)
        all_passed &= row.has_passed
    raise SystemExit(not all_passed)


if __name__ == "__main__":
    main()
