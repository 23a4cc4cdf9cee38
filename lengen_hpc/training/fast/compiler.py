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
# A multiple of LANES in `fused.c`, on any CPU.
WIDTH_STEP = 16
# With smaller tensors, a run would hardly win back the time that compiling takes.
FEWEST_ELEMENTS = 2**16


@cache
def library() -> ctypes.CDLL | None:
    """Compile and load `fused.c`. If that fails, warn and return None.

    Compiling takes about a second. The library is not kept on disk, so that a node never loads one
    that was built for another CPU.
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
        warn(
            "Warning: training is slower without a C compiler that has OpenMP. Install one, or "
            f"name it in the environment variable CC. Compiling the fast path failed: {cause}"
        )
        return None


def _load(path: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        warn(
            "Warning: training is slower, because the fast path's compiled C code cannot be "
            f"loaded: {error}. If {tempfile.gettempdir()} is mounted noexec, set TMPDIR to a "
            "folder from which programs may run."
        )
        return None


def can_fuse(vectors: Tensor, count: int | None = None) -> bool:
    """Return whether to process `vectors` with the compiled loops of `fused.c` instead of torch.

    The tensor must be float32, on the CPU, of a suitable width, and large enough to be worth
    compiling. If `count` is given, it replaces the number of vectors in the test for size.
    """
    width = vectors.shape[-1]
    suits = vectors.is_cpu and vectors.dtype == torch.float32 and width % WIDTH_STEP == 0
    elements = vectors.numel() if count is None else count * width
    return suits and elements >= FEWEST_ELEMENTS and library() is not None


def call(name: str, *arguments: Tensor | float | None) -> None:
    """Call the C function `name` of `fused.c`. Tensors are passed as pointers to their data."""
    getattr(library(), name)(*map(_c_argument, arguments))


def _c_argument(argument: Tensor | float | None) -> object:
    if argument is None:
        return None  # A null pointer.
    if isinstance(argument, int):
        return ctypes.c_int64(argument)
    if not isinstance(argument, Tensor):
        return ctypes.c_float(argument)
    is_right_type = argument.dtype in (torch.float32, torch.int64)
    if not (is_right_type and argument.is_cpu and argument.is_contiguous()):
        raise TypeError("fused.c takes only contiguous float32 and int64 tensors on the CPU")
    return ctypes.c_void_p(argument.data_ptr())
