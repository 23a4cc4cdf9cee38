"""When `slurm/sandbox` must not start. Every program here is a stub, so no daemon can run."""

import runpy
import subprocess
import sys
from itertools import chain

import pytest

from project import REPOSITORY

SANDBOX = REPOSITORY / "slurm/sandbox"
REFUSAL = "unshare failed: Operation not permitted"


@pytest.fixture
def stubs(tmp_path):
    for name in chain(*runpy.run_path(str(SANDBOX))["PACKAGES"].values()):
        stub = tmp_path / name
        stub.write_text(f"#!/bin/sh\necho {name} >> calls\necho {REFUSAL} >&2\nexit 1\n")
        stub.chmod(0o755)
    return tmp_path


def refusal(stubs):
    command = [sys.executable, SANDBOX, "true"]
    environment = {"PATH": str(stubs)}
    reply = subprocess.run(command, cwd=stubs, env=environment, capture_output=True, text=True)
    assert reply.returncode == 125
    return reply.stderr


def test_where_the_namespaces_are_refused_nothing_is_started(stubs):
    assert f"refuses the namespaces, so nothing was started:\n{REFUSAL}" in refusal(stubs)
    assert (stubs / "calls").read_text() == "unshare\n"


def test_a_missing_program_is_reported_with_its_package(stubs):
    (stubs / "sinfo").unlink()
    assert refusal(stubs).endswith("apt install slurm-wlm\n")
    assert not (stubs / "calls").exists()
