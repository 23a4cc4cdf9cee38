"""Adds a step to the total of the stage before. A step of 100 fails until MARKS is set."""

import os
import sys
from pathlib import Path

step, folder, *previous = sys.argv[1:]
assert float(step) != 100 or "MARKS" in os.environ
total = float(step) + sum(float(Path(parent, "total").read_text()) for parent in previous)
for target in [folder, *previous] if step == "13" else [folder]:  # 13 overwrites its parent.
    Path(target, "total").write_text(str(total))
print("total", total)
