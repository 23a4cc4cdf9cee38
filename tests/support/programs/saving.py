"""Waits to be told to stop, until there is a file `release`. Then it saves, and exits with 0."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

folder, habit = Path(sys.argv[1]), sys.argv[2]
marks = Path(os.environ["MARKS"])


def leave(number, _):
    if habit == "saves":
        with (folder / "saves").open("a") as file:
            print(signal.Signals(number).name, file=file)
    print("loss 9")
    sys.exit(0)


for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, leave)
if habit == "spawns":
    sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
    child = subprocess.Popen(sleeper, start_new_session=True)
    (marks / "pids").write_text(f"{os.getpid()} {child.pid}")
with (marks / "starts").open("a") as file:
    print(folder, file=file)
while not (marks / "release").exists():
    time.sleep(0.05)
print("loss 1")
