"""Running a command as a user would, and measuring it."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).resolve().parent.parent


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak resident memory."""


def measure(
    *arguments: object, environment: Mapping[str, str] | None = None, status: int = 0
) -> Cost:
    """Run Python with these arguments, which must exit with `status`, and return its cost."""
    # Allow bytecode, as an installed package has it.
    variables = {**os.environ, **(environment or {}), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        messages = process.stderr.read() if process.stderr else ""
        _, wait_status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if os.waitstatus_to_exitcode(wait_status) != status:
        raise SystemExit(f"{command} did not exit with {status}:\n{messages}")
    return Cost(seconds, usage.ru_maxrss / 1000)


def check_out(commit: str, folder: Path) -> None:
    """Write the files of one of this repository's commits into a folder."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")


@contextmanager
def checkout_of(commit: str | None) -> Iterator[Path | None]:
    """Give a temporary folder with the files of this commit, if there is one."""
    with tempfile.TemporaryDirectory() as folder:
        if commit:
            check_out(commit, Path(folder))
        yield Path(folder) if commit else None


def fill_project(files: int = 200) -> None:
    """Make the current folder a git repository, with this many modules of 3 kB in ten packages."""
    for number in range(files):
        (package := Path(f"package{number % 10}")).mkdir(exist_ok=True)
        (package / f"module{number}.py").write_text(f"VALUE = {number}\n" * 250)
    for words in (["init"], ["add", "."], ["commit", "--message", "First"]):
        git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]
        subprocess.run([*git, *words], check=True, capture_output=True)


def median(
    *arguments: object, environment: Mapping[str, str] | None = None, status: int = 0
) -> Cost:
    """Measure five runs, and return the one with the median time."""
    return sorted(measure(*arguments, environment=environment, status=status) for _ in range(5))[2]
