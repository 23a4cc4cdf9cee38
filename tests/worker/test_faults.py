import errno

import pytest
import torch

from lengen_hpc.worker.attempt import fault_of


def wrapped(inner):
    error = RuntimeError("unexpected pos 64 vs 0")
    error.__context__ = inner
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError("Tried to allocate 2 GiB"), "out of GPU memory"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"), "out of GPU memory"),
        (MemoryError(), "out of memory"),
        (RuntimeError("CUDA error: CUDA-capable device(s) is/are busy"), "broken GPU"),
        (RuntimeError("CUDA error: device-side assert triggered"), "exception"),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), "exception"),
        (OSError(errno.EDQUOT, "Disk quota exceeded"), "disk full"),
        (wrapped(OSError(errno.ENOSPC, "No space left on device")), "disk full"),
        (wrapped(KeyError("x")), "exception"),
    ],
)
def test_a_fault_of_the_machine_is_distinguished_from_a_bug(error, expected):
    assert fault_of(error) == expected


def test_torchs_own_failure_to_allocate_is_out_of_memory():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**58)
    assert fault_of(caught.value) == "out of memory"
