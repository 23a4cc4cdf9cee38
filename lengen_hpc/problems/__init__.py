"""Problems: what a model is trained on and scored on, as sequences of tokens."""

from lengen_hpc.problems.functions import problem
from lengen_hpc.problems.mixtures import mixture
from lengen_hpc.problems.sequences import ABSENT, Examples, Ints, PromptProblem, SequenceProblem

__all__ = ["ABSENT", "Examples", "Ints", "PromptProblem", "SequenceProblem", "mixture", "problem"]
