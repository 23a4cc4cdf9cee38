"""Setup faults: the reasons why an installation of torch cannot use a GPU.

This module recognizes a fault in torch's error message, and advises which build to install.
"""

import re
from contextlib import suppress
from typing import Literal, NamedTuple, get_args

from lengen_hpc.errors import LengenError
from lengen_hpc.gpu import visibility

SetupFault = Literal["CPU build of torch", "unusable GPU driver", "unsupported GPU"]
"""Why torch cannot use a GPU.

A driver is unusable if it is too old or cannot be reached. A GPU is unsupported if the build of
torch has no kernels for it.
"""
SETUP_FAULTS: tuple[SetupFault, ...] = get_args(SetupFault)

DRIVER_TOO_OLD = r"driver on your system is too old|driver version is insufficient"
SETUP_FAULT_PATTERNS: dict[SetupFault, str] = {
    "CPU build of torch": r"Torch not compiled with CUDA enabled",
    "unusable GPU driver": rf"{DRIVER_TOO_OLD}|Found no NVIDIA driver",
    "unsupported GPU": (
        r"no kernel image is available|HIP error: invalid device function|hipErrorNoBinaryForGpu"
        r"|CUBLAS_STATUS_ARCH_MISMATCH"
    ),
}

# From PyTorch's support matrix. CUDA 13 has no kernels below Turing, and 12.6 none for Blackwell.
TURING, BLACKWELL = 7.5, 10.0
OLDEST_DRIVER_FOR_CUDA_12, OLDEST_DRIVER_FOR_CUDA_13 = 525, 580
ROCM_BUILD = "rocm7.2"
WHEEL_INDEX = "https://download.pytorch.org/whl"


class GpuSetupError(LengenError):
    """Torch cannot compute on the GPU that a task was given. The message says what to do."""

    def __init__(self, fault: SetupFault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


class NvidiaCard(NamedTuple):
    name: str
    capability: float
    """The CUDA compute capability, such as 7.0 for a V100."""
    driver: int
    """The major version of the NVIDIA driver, such as 550."""


def setup_fault_in(message: str) -> SetupFault | None:
    """Return the GPU setup fault that an error message from torch points to, or None."""
    for fault, pattern in SETUP_FAULT_PATTERNS.items():
        if re.search(pattern, message):
            return fault
    return None


def has_cpu_build() -> bool:
    """Return whether the installed torch has a "+cpu" version. Torch is not imported."""
    from importlib import metadata  # `status` imports this module, and should start quickly.

    with suppress(metadata.PackageNotFoundError):
        return metadata.version("torch").endswith("+cpu")
    return False


def nvidia_card() -> NvidiaCard | None:
    """Return this machine's first NVIDIA GPU, or None if `nvidia-smi` lists none.

    Torch is not used, so this works even where torch cannot start CUDA.
    """
    query = "--query-gpu=name,compute_cap,driver_version"
    output = visibility.smi_output("nvidia-smi", query, "--format=csv,noheader")
    match = re.match(r"(.+), (\d+\.\d+), (\d+)", output)
    return NvidiaCard(match[1], float(match[2]), int(match[3])) if match else None


def has_only_amd_gpus() -> bool:
    return visibility.AMD_DRIVER.exists() and not visibility.NVIDIA_DRIVER.exists()


def cuda_build_for(card: NvidiaCard | None) -> str | None:
    """Return torch's build for a card, such as "cu126", or None if the driver is too old."""
    if card is None:
        return "cu126"  # This build suits the most cards and drivers.
    if card.driver < OLDEST_DRIVER_FOR_CUDA_12:
        return None
    if card.driver >= OLDEST_DRIVER_FOR_CUDA_13 and card.capability >= TURING:
        return "cu130"
    return "cu128" if card.capability >= BLACKWELL else "cu126"


def install_advice(card: NvidiaCard | None) -> str:
    """Return a sentence that says how to install a build of torch for this machine's GPU."""
    build = ROCM_BUILD if card is None and has_only_amd_gpus() else cuda_build_for(card)
    if build is None:
        return (
            "Every version of torch that lengen_hpc supports needs NVIDIA driver "
            f"{OLDEST_DRIVER_FOR_CUDA_12} or later. Ask the cluster's administrators to update the "
            "driver, or use other nodes."
        )
    command = f"pip install --force-reinstall torch --index-url {WHEEL_INDEX}/{build}"
    return f"Install a build of torch that suits the GPU: `{command}`."
