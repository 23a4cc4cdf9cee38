"""Takes `--name=literal` of its default's type alone, and resumes only if it is told to."""

import os
import sys
import time
from ast import literal_eval
from contextlib import suppress
from pathlib import Path

options = {"out": "out", "start": "scratch", "bias": True, "decay": 0.1, "lr": 0.1, "width": 1}
for argument in sys.argv[1:]:
    name, value = argument.removeprefix("--").split("=", 1)
    with suppress(SyntaxError, ValueError):
        value = literal_eval(value)
    assert type(value) is type(options[name]), argument
    options[name] = value

save, marks = Path(options["out"], "step"), Path(os.environ["MARKS"])
save.parent.mkdir(exist_ok=True)
for step in range(int(save.read_text()) if options["start"] == "resume" else 0, 4):
    print(f"step {step}: val loss {options['width'] + options['bias'] + abs(step - 2):.4f}")
    save.write_text(str(step))
    while step == 2 and options["start"] == "scratch" and (marks / "hold").exists():
        (marks / "held").touch()
        time.sleep(0.05)
