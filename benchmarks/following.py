"""How the time to follow a program's log grows with its size, if it is read every 1,000 rows."""

import tempfile
import time
from pathlib import Path

from lengen_hpc.store.task_files import LOG, PROGRAM_FOLDER
from lengen_hpc.studies.command.reader import MetricsReader
from lengen_hpc.studies.command.transcript import STARTS
from lengen_hpc.sweep.command import CommandParams

SIZES, ROWS_AN_UPDATE = (30_000, 300_000), 1000
LOGS = {
    f"{PROGRAM_FOLDER}/metrics.jsonl": ("", '{{"step": {0}, "loss": 0.{0}}}\n', None),
    f"{PROGRAM_FOLDER}/metrics.csv": ("step,loss\n", "{0},0.{0}\n", None),
    LOG: (f"{STARTS}train\n", "step {0} loss 0.{0}\n", r"step (?P<step>\d+) loss"),
}
"""Each file's first line, the form of its rows, and the pattern that reads them."""


def seconds_to_follow(name: str, rows: int) -> float:
    head, row, pattern = LOGS[name]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, PROGRAM_FOLDER).mkdir()
        Path(folder, LOG).touch()
        reader = MetricsReader(CommandParams(metric_patterns={"loss": pattern}), Path(folder))
        started = time.process_time()
        with Path(folder, name).open("w") as file:
            file.write(head)
            for first in range(0, rows, ROWS_AN_UPDATE):
                file.writelines(map(row.format, range(first, first + ROWS_AN_UPDATE)))
                file.flush()
                reader.update()
        assert reader.outcome().metrics == {"loss": float(f"0.{rows - 1}")}
        return time.process_time() - started


def main() -> None:
    for name in LOGS:
        few, many = (seconds_to_follow(name, rows) for rows in SIZES)
        print(f"{name}: {many:.1f} s for {SIZES[1]:,} rows, {many / few:.1f}x that for a tenth")


if __name__ == "__main__":
    main()
