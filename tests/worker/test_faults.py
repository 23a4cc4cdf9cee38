import errno

import pytest
import torch

from lengen_hpc.cluster.failures import Failure
from lengen_hpc.cluster.retry import bad_node, retry_after
from lengen_hpc.cluster.site import Site
from lengen_hpc.store.journal import RetryState
from lengen_hpc.worker.faults import fault_of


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
        (RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"), "busy GPU"),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), "broken GPU"),
        (RuntimeError("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), "out of GPU memory"),
        (RuntimeError("CUDA error: device-side assert triggered"), "exception"),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), "exception"),
        (RuntimeError("HIP out of memory. Tried to allocate 2.00 GiB"), "out of GPU memory"),
        (RuntimeError("HIP error: unspecified launch failure"), "broken GPU"),
        (RuntimeError("HIP error: invalid device function"), "unsupported GPU"),
        (RuntimeError("CUDA error: no kernel image is available for execution"), "unsupported GPU"),
        (RuntimeError("The NVIDIA driver on your system is too old"), "unusable GPU driver"),
        (RuntimeError("Found no NVIDIA driver on your system."), "unusable GPU driver"),
        (AssertionError("Torch not compiled with CUDA enabled"), "CPU build of torch"),
        (OSError(errno.EDQUOT, "Disk quota exceeded"), "disk full"),
        (wrapped(OSError(errno.ENOSPC, "No space left on device")), "disk full"),
        (wrapped(KeyError("x")), "exception"),
    ],
)
def test_a_fault_of_the_machine_is_distinguished_from_a_bug(error, expected):
    assert fault_of(error) == expected


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_busy_gpu_is_retried_unshared_and_its_node_is_not_avoided(is_shared):
    failure = Failure(cause="busy GPU", node="n1", shared_its_gpu=is_shared)
    retry = retry_after(failure, RetryState(), Site(), can_reduce_gpu_memory=True)
    assert (retry, bad_node(failure)) == (RetryState(failures=1, needs_own_gpu=is_shared), None)


def test_torchs_own_failure_to_allocate_is_out_of_memory():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**58)
    assert fault_of(caught.value) == "out of memory"


@pytest.mark.parametrize(
    "message",
    [
        "No CUDA GPUs are available",
        "CUDA error: no CUDA-capable device is detected",
        "No HIP GPUs are available",
        "HIP error: no ROCm-capable device is detected",
    ],
)
def test_finding_no_gpu_is_the_nodes_fault_only_if_the_task_had_one(message):
    for error in (RuntimeError(message), wrapped(RuntimeError(message))):
        assert fault_of(error, has_gpu=True) == "broken GPU"
        assert fault_of(error, has_gpu=False) == "exception"
