"""Building `fused.c` with the node's C compiler, and calling its functions."""

import ctypes
import os
import platform
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from lengen_hpc.errors import warn

SOURCE = Path(__file__).with_name("fused.c")
FLAGS = [
    *("-O3", "-shared", "-fPIC", "-fopenmp"),
    "-march=native" if platform.machine() == "x86_64" else "-mcpu=native",
    # Enough to vectorize sums. With -ffast-math a NaN could vanish, and a divergence with it.
    *("-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math", "-fno-math-errno"),
]
# A multiple of STRIP in `fused.c`, on any CPU.
WIDTH_STEP = 32
# With fewer, a run would hardly win back the time to compile.
FEWEST_ELEMENTS = 2**16


@cache
def library() -> ctypes.CDLL | None:
    """Compile and load `fused.c`. If that fails, warn and return None.

    It takes about a second and is not kept, so a node never loads what was built for another CPU.
    """
    compiler = shlex.split(os.environ.get("CC") or "cc")
    try:
        with tempfile.TemporaryDirectory() as folder:
            built = str(Path(folder, "fused.so"))
            command = [*compiler, *FLAGS, str(SOURCE), "-o", built, "-lm"]
            subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
            return _load(built)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", "").strip() or f"{compiler[0]} does not work"
        warn(f"Warning: the fast path is slower without a C compiler that has OpenMP: {cause}")
        return None


def _load(path: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        warn(
            f"Warning: the fast path is slower, as its compiled loops cannot be loaded: {error}. "
            f"If {tempfile.gettempdir()} is mounted noexec, set TMPDIR to a folder that is not."
        )
        return None


def can_fuse(vectors: Tensor, count: int | None = None) -> bool:
    """Whether `fused.c` should work on these vectors, or on `count` that are like them."""
    width = vectors.shape[-1]
    suits = vectors.is_cpu and vectors.dtype == torch.float32 and width % WIDTH_STEP == 0
    elements = vectors.numel() if count is None else count * width
    return suits and elements >= FEWEST_ELEMENTS and library() is not None


def call(name: str, *arguments: Tensor | int | float) -> None:
    """Call a function of `fused.c`."""
    getattr(library(), name)(*map(_in_c, arguments))


def _in_c(argument: Tensor | int | float) -> object:
    if not isinstance(argument, Tensor):
        return ctypes.c_int64(argument) if isinstance(argument, int) else ctypes.c_float(argument)
    is_right_type = argument.dtype in (torch.float32, torch.int64)
    if not (is_right_type and argument.is_cpu and argument.is_contiguous()):
        raise TypeError("fused.c takes only contiguous float32 and int64 tensors on the CPU")
    return ctypes.c_void_p(argument.data_ptr())
