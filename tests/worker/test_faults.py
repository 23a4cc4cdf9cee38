import errno
from pathlib import Path

import pytest
import torch

from lengen_hpc.cluster.doctor import judge_report
from lengen_hpc.cluster.failures import Failure
from lengen_hpc.cluster.retry import bad_node, retry_after
from lengen_hpc.cluster.site import Site
from lengen_hpc.spec.resources import Resources
from lengen_hpc.store.journal import RetryState
from lengen_hpc.training import devices
from lengen_hpc.worker import probe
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
    "message", ["No CUDA GPUs are available", "CUDA error: no CUDA-capable device is detected"]
)
def test_finding_no_gpu_is_the_nodes_fault_only_if_the_task_had_one(message):
    for error in (RuntimeError(message), wrapped(RuntimeError(message))):
        assert fault_of(error, has_gpu=True) == "broken GPU"
        assert fault_of(error, has_gpu=False) == "exception"


def test_a_driver_that_is_too_old_is_named_and_blames_no_node(monkeypatch):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(devices, "DRIVER_DEVICE", Path("/"))
    with pytest.raises(RuntimeError, match="too old") as caught:
        devices.choose_device("auto")
    assert fault_of(caught.value) == "exception"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use a GPU")
def test_doctor_fails_a_node_whose_gpus_can_be_counted_and_not_used(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    probe.probe(tmp_path)
    finding = judge_report(probe.NodeReport.read(tmp_path / probe.REPORT), Resources(gpus=1))
    assert finding[0] == "FAIL"
    assert "sees 4 GPUs and cannot compute on them: " in finding[2]
