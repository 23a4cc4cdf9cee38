"""Run length-generalization sweeps from one YAML file on SLURM, and make tables and figures."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lengen_hpc.api import load

__all__ = ["load"]
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    """Import `load` on first use, so that jobs do not pay for importing the API."""
    if name == "load":
        return import_module("lengen_hpc.api").load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
