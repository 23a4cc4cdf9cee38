"""Sorting on a torch that behaves as another build would on a GPU.

$FAKE_GPU names the fault, and $FAKE_GPU_NODES the nodes that have it, or is unset for all. On the
other nodes, a task trains on the CPU as if its GPU worked.
"""

import os
from pathlib import Path, PurePosixPath

import torch

from lengen_hpc.gpu import visibility
from undrawn_sorting import Sorting as UndrawnSorting

TOO_OLD = "The NVIDIA driver on your system is too old (found version 12040)."
NO_DRIVER = "Found no NVIDIA driver on your system."
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
# Each has the build's versions of CUDA and HIP, the driver on the node, and torch's error.
FAULTS = {
    "old driver": ("13.0", None, "nvidia", TOO_OLD),
    "no kernel": ("13.0", None, "nvidia", NO_KERNEL),
    "container": ("13.0", None, "nvidia", NO_DRIVER),
    "amd node": ("13.0", None, "amd", NO_DRIVER),
    "rocm container": (None, "7.2", None, "No HIP GPUs are available"),
    "rocm card": (None, "7.2", "amd", "HIP error: invalid device function"),
}


def imitate(fault, setattr=setattr):
    cuda, hip, driver, message = FAULTS[fault]

    def init():
        raise RuntimeError(message)

    setattr(torch.version, "cuda", cuda)
    setattr(torch.version, "hip", hip)
    setattr(torch.cuda, "init", init)
    setattr(torch.cuda, "get_device_name", lambda: "Tesla V100")
    setattr(visibility, "NVIDIA_DRIVER", Path("/" if driver == "nvidia" else "/absent"))
    setattr(visibility, "AMD_DRIVER", Path("/" if driver == "amd" else "/absent"))


class Sorting(UndrawnSorting):
    def recipe(self, params, workspace):
        nodes = os.environ.get("FAKE_GPU_NODES")
        if nodes and os.environ["SLURMD_NODENAME"] not in nodes:
            params = params.model_copy(update={"device": "cpu"})
        else:
            imitate(os.environ["FAKE_GPU"])
        return super().recipe(params, workspace)

    def folder(self, params):
        return PurePosixPath()
