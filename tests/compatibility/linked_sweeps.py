"""Records sweeps whose large files were linked unasked, as release 0.2.0 stored them.

`python linked_sweeps.py`, with f6f05ccf654be9663539b8eb0ca54c3a9d214fe7 first on PYTHONPATH, writes
`linked/`. Each sweep's second seed has failed. The large files are not kept, and are made again.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from edited_sweeps import keep

LINKED = Path(__file__).parent / "linked"
FILES = {
    "train.py": """import os
import sys
from pathlib import Path


def run(seed: int):
    assert seed == 1 or "MARKS" in os.environ
    Path(f".cache/{seed}.features").touch()
    Path("out/own.txt").touch()
    size = Path("out/large.bin").stat().st_size
    return {"x": size + int(Path("wandb/offset").read_text())}


if __name__ == "__main__":
    print("x", run(int(sys.argv[1]))["x"])
""",
    "run.bash": 'python train.py "$@"\n',
    "wandb/offset": "1\n",
    "out/small.txt": "",
    "figure.png": "",
    "function.yaml": "study: train:run\ngrid: {seed: [1, 2]}\n",
    "shell.yaml": "command: bash run.bash {seed}\nmetrics: {x: 'x (.+)'}\ngrid: {seed: [1, 2]}\n",
}


def add_large_files(root):
    (root / ".cache").mkdir()
    for number in range(1001):
        (root / f".cache/{number}").touch()
    (root / "out/large.bin").touch()
    os.truncate(root / "out/large.bin", 10_000_001)
    os.utime(root / "out/large.bin", (0, 0))


def record(root):
    for name, text in FILES.items():
        (root / name).parent.mkdir(exist_ok=True, parents=True)
        (root / name).write_text(text)
    add_large_files(root)
    for name in ("function", "shell"):
        words = ["submit", f"{name}.yaml", "--local"]
        assert (
            subprocess.run([sys.executable, "-m", "lengen_hpc", *words], cwd=root).returncode == 1
        )
    shutil.rmtree(root / ".cache")
    (root / "out/large.bin").unlink()
    keep(root, LINKED)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder, "home", "project").resolve())
