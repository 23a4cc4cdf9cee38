"""Trying the GPU with torch. Run as a program, this prints why it cannot be used, if it cannot."""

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
    "A container must be given its GPUs: add --nv (NVIDIA) or --rocm (AMD) to Apptainer's flags in "
    "the site profile, or --gpus to Docker's. With no container, choose nodes that have a driver."
)


def check_gpu() -> None:
    """Compute on the GPU. Raise GpuSetupError if the installation is at fault, else torch's own."""
    if torch.version.cuda is None and torch.version.hip is None:
        raise GpuSetupError(
            "CPU build of torch",
            f"torch {torch.__version__} is a CPU build, and cannot use the GPU. "
            f"{install_advice(nvidia_card())} To train on the cores, set `device: cpu`.",
        )
    try:
        torch.cuda.init()  # type: ignore[no-untyped-call]
        # Only a kernel shows whether the build has any for this card.
        matrix = torch.ones(8, 8, device="cuda")
        (matrix @ matrix).sum().item()
    except RuntimeError as error:
        if explained := _explain(str(error)):
            raise explained from error
        raise


def check_isolation(gpus: int) -> None:
    """Raise GpuSetupError if a container has dropped the variables that name the job's GPUs."""
    is_cleaned = "SLURM_JOB_ID" not in os.environ and visibility.assigned_gpus() is None
    if is_cleaned and (seen := torch.cuda.device_count()) > gpus:
        raise GpuSetupError(
            "unusable GPU driver",
            f"the container sees {seen} GPUs and is not told which are the job's, so it would use "
            "another job's. Remove --cleanenv or --containall from its flags in the site profile.",
        )


def _explain(message: str) -> GpuSetupError | None:
    build, fault = f"torch {torch.__version__}", setup_fault_in(message)
    if fault == "unsupported GPU" and torch.version.hip:
        text = (
            f"{build} has no kernels for the {torch.cuda.get_device_name()}. Install the ROCm "
            "build that AMD lists for this card, or choose other cards with the site's gpu_type."
        )
        return GpuSetupError(fault, text)
    if fault == "unsupported GPU":
        text = (
            f"{build} has no kernels for the {torch.cuda.get_device_name()}. "
            f"{install_advice(nvidia_card())} Or choose other cards with the site's gpu_type."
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
        # A GPU that is merely busy or full is no reason to take the cores.
        if isinstance(error, GpuSetupError) or not torch.cuda.is_available():
            print(str(error).splitlines()[0])
