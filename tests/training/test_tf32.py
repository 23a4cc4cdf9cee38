"""TF32 is turned off and on again, through whichever of torch's interfaces a user has set it."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lengen_hpc.training.tf32 import CUDNN, OPERATIONS, set_tf32, without_tf32

SETTINGS = [
    "pass",
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
    "torch.backends.cuda.matmul.allow_tf32 = True",
    "torch.backends.cudnn.allow_tf32 = False",
    "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
    "torch.backends.cudnn.fp32_precision = 'ieee'",
    "torch.backends.mkldnn.matmul.fp32_precision = 'bf16'",
    "torch.backends.fp32_precision = 'tf32'",
]


def precisions():
    return [operation.fp32_precision for operation in OPERATIONS]


def check(setting):
    exec(setting)
    before = precisions()
    with without_tf32():
        assert precisions() == ["ieee"] * len(OPERATIONS)
        assert (torch.get_float32_matmul_precision(), CUDNN.allow_tf32) == ("highest", False)
    assert precisions() == before
    set_tf32(is_allowed=True)
    assert (torch.backends.cuda.matmul.allow_tf32, CUDNN.allow_tf32) == (True, True)


@pytest.mark.slow
def test_any_way_to_set_tf32_is_overruled_and_then_restored():
    # Each in a forked process, since torch cannot be put back into its first state.
    code = """if True:
        import multiprocessing, test_tf32
        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
            pool.map(test_tf32.check, test_tf32.SETTINGS, chunksize=1)
        """
    reply = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    assert reply.returncode == 0, reply.stderr
