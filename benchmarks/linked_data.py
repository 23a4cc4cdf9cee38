"""The file system calls that 20 short tasks make on 5,000 files of data, and an earlier commit's.

The calls of the whole `submit` are counted with strace: its own, its jobs' and its report's.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import REPOSITORY, checkout_of

FILES, TASKS = 5000, 20
RELEASE = "f6f05ccf654be9663539b8eb0ca54c3a9d214fe7"
SPEC = f"""
command: python train.py {{seed}}
metrics: {{x: 'x (.+)'}}
grid: {{seed: {list(range(TASKS))}}}
"""


def calls(package: Path, spec: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        (project := Path(folder, "home", "project")).mkdir(parents=True)
        for number in range(FILES):
            (parent := project / "samples" / str(number % 10)).mkdir(parents=True, exist_ok=True)
            (parent / f"{number}.sample").write_text("1")
        (project / "train.py").write_text("print('x', open('samples/0/0.sample').read())")
        (project / "sweep.yaml").write_text(spec)
        trace = ["strace", "--follow-forks", "--trace=%file", f"--output={folder}/calls"]
        submit = ["-m", "lengen_hpc.submit", "sweep.yaml", "--local", "--workers", "1"]
        environment = os.environ | {"PYTHONPATH": str(package)}
        command = [*trace, sys.executable, *submit]
        subprocess.run(command, cwd=project, env=environment, check=True, capture_output=True)
        with Path(folder, "calls").open() as lines:
            return sum('.sample"' in line for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=RELEASE, help="a commit that linked data unasked")
    with checkout_of(parser.parse_args().against) as earlier:
        before = calls(earlier or REPOSITORY, SPEC)
    now = calls(REPOSITORY, f"{SPEC}data: [samples]\n")
    print(f"{now:,} calls, against {before:,}: {now / before:.3f}x")


if __name__ == "__main__":
    main()
