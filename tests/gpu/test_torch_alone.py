import os
import subprocess
import sys

import pytest

from project import REPOSITORY

OTHERS = ["matplotlib", "pandas", "psutil", "pydantic", "pytest", "rich", "submitit", "yaml"]
WITHOUT_OTHERS = f"""
import os, runpy, sys
sys.modules.update(dict.fromkeys({OTHERS}))
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["tests/gpu/test_gpu.py", "-k", "restored"], "OK"),
        (
            ["benchmarks/gpu_check.py", "--device=cpu", "--encodings=fire", "--rows"],
            "| algorithmic, packed | resumes | 1 of 1 encodings |\n"
            "| algorithmic, LSTM | agrees with the CPU | passed |",
        ),
    ],
)
@pytest.mark.slow
def test_the_gpu_tests_and_benchmarks_need_no_library_but_torch_and_numpy(arguments, expected):
    reply = subprocess.run(
        [sys.executable, "-c", WITHOUT_OTHERS, *arguments],
        cwd=REPOSITORY,
        env=os.environ | {"LENGEN_TEST_DEVICE": "cpu"},
        capture_output=True,
        text=True,
    )
    assert reply.returncode == 0, reply.stderr
    assert expected in reply.stdout + reply.stderr
