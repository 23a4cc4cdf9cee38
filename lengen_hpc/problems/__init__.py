"""Problems: what a model is trained on and scored on, as batches of tokens."""

from lengen_hpc.problems.interface import Batch, Problem

__all__ = ["Batch", "Problem"]
