"""The bytes written when logging 10,000 rows, compared with the size of the rows."""

import tempfile
from pathlib import Path

import psutil

from lengen_hpc.store.metrics_log import MetricsLog

ROWS = 10_000


def main() -> None:
    attempts = {
        "a first attempt": range(ROWS),
        "one that logs step 0, and resumes half-way": [0, *range(ROWS // 2, ROWS)],
        "one that starts again": range(ROWS),
    }
    process = psutil.Process()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "metrics.jsonl")
        for name, steps in attempts.items():
            log, before = MetricsLog(path), process.io_counters().write_chars
            for step in steps:
                log.append(step, {"loss": 1 / (step + 1)})
            written, size = process.io_counters().write_chars - before, path.stat().st_size
            print(f"{name:<44} {written:>9,} bytes for {size:,} ({written / size:.2f}x)")


if __name__ == "__main__":
    main()
