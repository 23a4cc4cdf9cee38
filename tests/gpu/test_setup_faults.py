"""What a task says of a torch that cannot use its GPU. No GPU is needed."""

import pytest
import torch

from fake_gpu import imitate
from lengen_hpc.gpu import check, visibility
from lengen_hpc.gpu.setup_faults import GpuSetupError, NvidiaCard, cuda_build_for, install_advice
from lengen_hpc.training.devices import choose_device


@pytest.fixture(autouse=True)
def in_a_gpu_job(monkeypatch):
    monkeypatch.setenv(visibility.REQUIRED_GPUS, "1")
    monkeypatch.setattr(visibility, "smi_output", lambda *_: "")


@pytest.mark.parametrize(
    ("imitated", "fault", "remedy"),
    [
        ("old driver", "unusable GPU driver", "is too old for torch .*whl/cu126"),
        ("no kernel", "unsupported GPU", "no kernels for the Tesla V100.*whl/cu126"),
        ("container", "unusable GPU driver", "add --nv"),
        ("amd node", "unusable GPU driver", "this machine has AMD's.*whl/rocm"),
        ("rocm container", "unusable GPU driver", "--rocm"),
        ("rocm card", "unsupported GPU", "Install the ROCm build"),
    ],
)
def test_each_fault_names_its_remedy(monkeypatch, imitated, fault, remedy):
    imitate(imitated, monkeypatch.setattr)
    with pytest.raises(GpuSetupError, match=remedy) as caught:
        choose_device("auto")
    assert caught.value.fault == fault
    assert choose_device("cpu").type == "cpu"


@pytest.mark.parametrize(
    ("capability", "driver", "build"),
    [
        (7.0, 580, "cu126"),
        (8.0, 550, "cu126"),
        (9.0, 580, "cu130"),
        (10.0, 570, "cu128"),
        (12.0, 590, "cu130"),
        (8.0, 470, None),
    ],
)
def test_the_advised_build_suits_both_the_card_and_its_driver(capability, driver, build):
    card = NvidiaCard("a card", capability, driver)
    assert cuda_build_for(card) == build
    assert (build or "update the driver") in install_advice(card)


def test_a_container_that_is_not_told_its_gpu_does_not_take_another_jobs(monkeypatch):
    for name in (*visibility.VISIBILITY_VARIABLES, "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    with pytest.raises(GpuSetupError, match="Remove --cleanenv"):
        check.check_isolation(1)
    check.check_isolation(4)
