import os
import subprocess
import sys

import pytest

from project import REPOSITORY
from torch_alone import TORCH_ALONE


@pytest.mark.slow
def test_the_gpu_tests_need_no_library_except_torch_and_numpy():
    reply = subprocess.run(
        [sys.executable, *TORCH_ALONE, "tests/gpu/test_gpu.py", "-k", "restored"],
        cwd=REPOSITORY,
        env=os.environ | {"LENGEN_TEST_DEVICE": "cpu"},
        capture_output=True,
        text=True,
    )
    assert reply.returncode == 0, reply.stderr
    assert "OK" in reply.stderr
