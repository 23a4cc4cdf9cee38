"""Two text problems as a user would write them: one with a single right answer, and one judged."""

from numpy.random import Generator

from lengen_hpc.problems import problem
from lengen_hpc.problems.contexts import NOUNS

WORDS = NOUNS.split()


@problem()
def copy_words(length: int, rng: Generator) -> tuple[str, str]:
    words = " ".join(rng.choice(WORDS, length))
    return f"Words: {words}\nCopy:", f" {words}"


def has_same_words(prompt: str, output: str) -> bool:
    return set(output.split()) == set(prompt.split()[1:-1])


@problem(check=has_same_words)
def distinct_words(length: int, rng: Generator) -> tuple[str, str]:
    words = rng.choice(WORDS[:12], length).tolist()
    return f"Words: {' '.join(words)}\nDistinct:", f" {' '.join(dict.fromkeys(words))}"
