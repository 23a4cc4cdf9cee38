"""Checking that torch can compute on the GPU.

`python -m lengen_hpc.gpu.check` prints the reason if the GPU is unusable, and nothing otherwise.
"""

import os
import re

import torch

from lengen_hpc.gpu import visibility
from lengen_hpc.gpu.setup_faults import (
    DRIVER_TOO_OLD,
    GpuSetupError,
    has_only_amd_gpus,
    install_advice,
    nvidia_card,
    setup_fault_in,
)

CONTAINER_ADVICE = (
    "If the job runs in a container, give it the GPUs in the site profile: add --nv (NVIDIA) or "
    "--rocm (AMD) to Apptainer's flags, or --gpus to Docker's. Otherwise, choose nodes that have a "
    "GPU driver."
)


def check_gpu() -> None:
    """Run a small computation on the GPU, to check that it works.

    Raise GpuSetupError if the build of torch, the driver and the GPU do not suit each other. Any
    other error from torch is raised unchanged.
    """
    if torch.version.cuda is None and torch.version.hip is None:
        raise GpuSetupError(
            "CPU build of torch",
            f"torch {torch.__version__} is a CPU build, and cannot use the GPU. "
            f"{install_advice(nvidia_card())} To train on the CPU instead, set `device: cpu`.",
        )
    try:
        torch.cuda.init()  # type: ignore[no-untyped-call]
        # Only running a kernel shows whether this build of torch supports the card.
        matrix = torch.ones(8, 8, device="cuda")
        (matrix @ matrix).sum().item()
    except RuntimeError as error:
        if setup_error := _setup_error_for(str(error)):
            raise setup_error from error
        raise


def check_isolation(gpus: int) -> None:
    """Raise GpuSetupError if this process could end up on another job's GPU.

    `gpus` is the number of GPUs that the job holds. The risk exists if torch sees more GPUs than
    that, in a container that has dropped SLURM's variables and CUDA_VISIBLE_DEVICES.
    """
    lacks_variables = "SLURM_JOB_ID" not in os.environ and visibility.assigned_gpus() is None
    if lacks_variables and (visible := torch.cuda.device_count()) > gpus:
        raise GpuSetupError(
            "unusable GPU driver",
            f"the container sees {visible} GPUs and is not told which of them belong to this job, "
            "so it could use another job's GPU. Remove --cleanenv or --containall from the "
            "container's flags in the site profile.",
        )


def _setup_error_for(message: str) -> GpuSetupError | None:
    """Turn torch's error message into an error with advice. Return None for an unknown cause."""
    build, fault = f"torch {torch.__version__}", setup_fault_in(message)
    if fault == "unsupported GPU" and torch.version.hip:
        text = (
            f"{build} has no kernels for the {torch.cuda.get_device_name()}. Install the ROCm "
            "build that AMD lists for this card, or choose other cards with `gpu_type` in the site "
            "profile."
        )
        return GpuSetupError(fault, text)
    if fault == "unsupported GPU":
        text = (
            f"{build} has no kernels for the {torch.cuda.get_device_name()}. "
            f"{install_advice(nvidia_card())} "
            "Or choose other cards with `gpu_type` in the site profile."
        )
        return GpuSetupError(fault, text)
    if re.search(DRIVER_TOO_OLD, message):
        card = nvidia_card()
        driver = f"the NVIDIA driver {card.driver}" if card else "the NVIDIA driver"
        text = f"{driver} is too old for {build}, which is built for CUDA {torch.version.cuda}."
        return GpuSetupError("unusable GPU driver", f"{text} {install_advice(card)}")
    if torch.version.cuda and has_only_amd_gpus():
        text = f"{build} is built for NVIDIA's GPUs, and this machine has AMD's."
        return GpuSetupError("unusable GPU driver", f"{text} {install_advice(None)}")
    if torch.version.hip and (card := nvidia_card()):
        text = f"{build} is built for AMD's GPUs, and this machine has NVIDIA's."
        return GpuSetupError("unusable GPU driver", f"{text} {install_advice(card)}")
    if fault or (torch.version.hip and not visibility.AMD_DRIVER.exists()):
        text = f"{build} finds no GPU driver. {CONTAINER_ADVICE}"
        return GpuSetupError("unusable GPU driver", text)
    return None


if __name__ == "__main__":
    try:
        check_gpu()
    except (GpuSetupError, RuntimeError) as error:
        # Any output makes the caller fall back to the CPU, which a busy or full GPU should not do.
        if isinstance(error, GpuSetupError) or not torch.cuda.is_available():
            print(str(error).splitlines()[0])
