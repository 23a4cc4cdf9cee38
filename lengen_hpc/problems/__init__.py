"""Algorithmic problems, such as sorting or parity, and the means to write your own."""

from lengen_hpc.problems.functions import problem
from lengen_hpc.problems.mixtures import mixture
from lengen_hpc.problems.sequences import ABSENT, Examples, Ints, PromptProblem, SequenceProblem

__all__ = ["ABSENT", "Examples", "Ints", "PromptProblem", "SequenceProblem", "mixture", "problem"]
