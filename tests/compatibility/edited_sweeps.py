"""Records sweeps whose code was edited between submits, as a release stored them.

`python edited_sweeps.py NAME`, with that release first on PYTHONPATH, writes `edited/NAME`. `first`
is from 40325f5bf731f9ae9fba898658dff07e6b9ffe50, and `second` from
5682e358d4b02817855122e5d3d53dfbb6cbb786. Each function's first seed ran before the edit.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from stored_sweeps import scrubbed

EDITED = Path(__file__).parent / "edited"
STUDY = """import helper


def run(seed: int, a: int):
    return {"x": helper.X}
"""
SPECS = {
    "function": "study: mine:run",
    "command": "command: python train.py {seed} {a}\nmetrics: {x: 'x (.+)'}",
}


def record(name, root):
    (root / "mine.py").write_text(STUDY)
    (root / "train.py").write_text('import helper\n\nprint("x", helper.X)\n')
    for seed in (1, 2):
        (root / "helper.py").write_text(f"X = {seed}\n")
        for sweep in ["function"] if name == "first" else SPECS:
            (root / f"{sweep}.yaml").write_text(f"{SPECS[sweep]}\ngrid: {{seed: [1, 2], a: [1]}}\n")
            words = ["submit", f"{sweep}.yaml", "--local", "--where", f"seed={seed}"]
            subprocess.run([sys.executable, "-m", "lengen_hpc", *words], cwd=root, check=True)
    keep(root, EDITED / name)


def keep(root, copy, package=None):
    """Copy a project without our own code, and with nothing that tells of this machine.

    `package` is the folder of the release that ran, unless this process has imported that release.
    """
    ours = ("lengen_hpc", "__main__.py", "__pycache__", "analysis", "*.sh", "*.pkl", "*.lock")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(root, copy, ignore=shutil.ignore_patterns(*ours))
    for path in copy.rglob("*"):
        if path.suffix in (".json", ".jsonl", ".out", ".err", ".txt"):
            text = path.read_text().replace(sys.executable, "python")
            if package:
                text = text.replace(str(package), "/home/ada/lengen")
            path.write_text(scrubbed(text, root))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(sys.argv[1], Path(folder).resolve())
