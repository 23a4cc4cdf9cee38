"""What it costs to record the files that a task opens: a loop over 100,000, by hand and as a task.

The task runs the loop in turns in two Pythons, one of which is not told of the recorder.
"""

import csv
import tempfile
from contextlib import chdir
from pathlib import Path

from measuring import measure

FILES = 100_000
LAYOUTS = {"data/flat": 1, "data/nested": 1000, "../beside": 1000}
"""Each data set's number of folders."""
LOOP = """
import glob, sys, time
names = glob.glob(sys.argv[1] + "/*/*")
started = time.perf_counter()
for name in names:
    with open(name, "rb") as file:
        file.read()
print(time.perf_counter() - started)
"""
TURNS = """
import os, statistics, subprocess, sys
def seconds(environment):
    return float(subprocess.check_output([sys.executable, "loop.py", sys.argv[1]], env=environment))
pairs = [(seconds({}), seconds(os.environ)) for _ in range(15)]
print("plain", statistics.median(plain for plain, _ in pairs))
print("ratio", statistics.median(recorded / plain for plain, recorded in pairs))
"""
SPEC = f"""
command: python turns.py {{data}}
data: [data]
grid: {{data: [{", ".join(LAYOUTS)}]}}
metrics: {{plain: 'plain (.+)', ratio: 'ratio (.+)'}}
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (project := Path(folder, "project")).mkdir()
        with chdir(project):
            for name, folders in LAYOUTS.items():
                for number in range(FILES):
                    (parent := Path(name, str(number % folders))).mkdir(parents=True, exist_ok=True)
                    (parent / str(number)).write_text("sample")
            for name, text in {"loop.py": LOOP, "turns.py": TURNS, "sweep.yaml": SPEC}.items():
                Path(name).write_text(text)
            measure("-m", "lengen_hpc.submit", "sweep.yaml", "--local", "--workers", 1)
            for row in csv.DictReader(Path("analysis/sweep/runs.csv").read_text().splitlines()):
                plain, ratio = float(row["plain"]), float(row["ratio"])
                print(f"{row['data']}: {plain:.2f} s without the hook, {ratio:.3f}x with it")


if __name__ == "__main__":
    main()
