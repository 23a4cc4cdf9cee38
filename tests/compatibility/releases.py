"""The released versions of the package, taken from this repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path

COMMITS = {
    "first": "40325f5bf731f9ae9fba898658dff07e6b9ffe50",
    "second": "5682e358d4b02817855122e5d3d53dfbb6cbb786",
    "third": "f6f05ccf654be9663539b8eb0ca54c3a9d214fe7",
}
"""The first two call themselves 0.1.0, and the third is 0.2.0."""


def extract_release(release, folder):
    """Write a release's `lengen_hpc/` into a folder. Raise CalledProcessError if git lacks it."""
    command = ["git", "archive", COMMITS[release], "lengen_hpc"]
    archive = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
