import os
import subprocess
import sys

import pytest

from project import REPOSITORY

OTHERS = ["matplotlib", "pandas", "psutil", "pydantic", "pytest", "rich", "submitit", "yaml"]
WITHOUT_OTHERS = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({OTHERS}))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["tests/gpu/test_gpu.py"], "OK (skipped=1)"), (["benchmarks/training.py", "-h"], "--device")],
)
@pytest.mark.slow
def test_the_gpu_tests_and_the_benchmark_need_no_library_but_torch(arguments, expected):
    reply = subprocess.run(
        [sys.executable, "-c", WITHOUT_OTHERS, *arguments],
        cwd=REPOSITORY,
        env=os.environ | {"LENGEN_TEST_DEVICE": "cpu"},
        capture_output=True,
        text=True,
    )
    assert reply.returncode == 0, reply.stderr
    assert expected in reply.stdout + reply.stderr
