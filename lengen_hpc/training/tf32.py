"""Turning TF32 on and off, through both of the interfaces that torch has for it.

Torch's older interface is `set_float32_matmul_precision` and `allow_tf32`. The newer interface is
an `fp32_precision` setting for each operation. A user's code may use either. Reading the older
settings raises an error if the two interfaces disagree, so we always set both.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

CUDNN: Any = torch.backends.cudnn
MKLDNN: Any = torch.backends.mkldnn
OPERATIONS = (torch.backends.cuda.matmul, MKLDNN.matmul, CUDNN.conv, CUDNN.rnn)


def set_tf32(*, is_allowed: bool) -> None:
    torch.set_float32_matmul_precision("high" if is_allowed else "highest")
    CUDNN.allow_tf32 = is_allowed
    # Otherwise an operation may inherit a user's `torch.backends.fp32_precision`.
    for operation in OPERATIONS:
        operation.fp32_precision = "tf32" if is_allowed else "ieee"


@contextmanager
def without_tf32() -> Iterator[None]:
    precisions = [operation.fp32_precision for operation in OPERATIONS]
    matmul_precision, is_allowed_in_cudnn = "highest", True  # Torch's defaults.
    with suppress(RuntimeError):
        matmul_precision = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        is_allowed_in_cudnn = CUDNN.allow_tf32
    set_tf32(is_allowed=False)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_precision)
        CUDNN.allow_tf32 = is_allowed_in_cudnn
        for operation, precision in zip(OPERATIONS, precisions, strict=True):
            operation.fp32_precision = precision
