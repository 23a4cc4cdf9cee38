"""Three text problems that measure how much of its context a model can use.

They follow RULER (Hsieh et al., arXiv 2404.06654), in words of our own. The length is the number of
tokens in the prompt, as the model's tokenizer splits it.
"""

import re
from abc import abstractmethod
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.random import Generator
from pydantic import Field

from lengen_hpc.problems.text import TextExample, TextProblem

FILLER = (
    " The river runs past the mill.",
    " The road climbs the hill.",
    " The wind turns at noon.",
    " The lamps are lit at dusk.",
    " Then the day begins again.",
)
ADJECTIVES = """
    bitter bold brave bright calm clever cold dark eager empty fair fierce gentle golden grand green
    happy heavy hollow humble idle keen late lucky mild narrow noble pale plain proud quick quiet
    rapid rough round sharp silent slow smooth soft steady strong sweet tall warm wide wild young
"""
NOUNS = """
    anchor apple arrow basket bell bridge candle castle cloud copper desert eagle engine feather
    forest garden glass hammer harbor horse island jacket ladder lemon lion marble meadow mirror
    needle ocean onion palace pencil pepper planet rabbit rocket saddle shadow silver spider stone
    tiger tower valley violin window wolf
"""
KEYS = [" ".join(words) for words in product(ADJECTIVES.split(), NOUNS.split())]
# Without vowels, no name is an English word.
VARIABLE_NAMES = ["".join(letters) for letters in product("BCDFGHJKLMNPQRSTVWXZ", repeat=3)]
DRAWS_TO_MEASURE = 32
SHARE_OF_ROOM = 0.8

Depth = Annotated[float, Field(ge=0, le=1)]


class Frame(NamedTuple):
    """The parts of a prompt that it has at any length."""

    facts: list[str]
    """The sentences that are hidden in the context, in their order."""
    depths: list[float]
    """Where each fact stands, from 0 for the start of the context to 1 for its end."""
    question: str
    answer: str


@dataclass
class ContextProblem(TextProblem):
    """A prompt of an instruction, a context that hides some facts, and a question about them.

    Every piece of a context starts with a space, where tokenizers split. So the pieces' tokens can
    be counted apart and added, and no whole prompt needs to be tokenized.
    """

    tokenizer: Any

    INSTRUCTION = ""

    def __post_init__(self) -> None:
        self._tokens_of_filler = cache(self._tokens_added_by)
        rng = np.random.default_rng(0)
        self.min_length = max(self._tokens_of(self.frame(rng)) for _ in range(DRAWS_TO_MEASURE))

    @abstractmethod
    def frame(self, rng: Generator) -> Frame: ...

    def context(self, tokens: int, frame: Frame, rng: Generator) -> list[str]:
        """Return sentences of filler that have so many tokens, to within one word."""
        rounds, tokens = divmod(tokens, sum(map(self._tokens_of_filler, FILLER)))
        sentences = list(FILLER * rounds)
        # The rest is filled backwards, so that only the first sentence is incomplete.
        for sentence in reversed(FILLER):
            words = sentence.split()
            endings = (" " + " ".join(words[start:]) for start in range(len(words)))
            fitting = next((end for end in endings if self._tokens_of_filler(end) <= tokens), "")
            sentences.insert(0, fitting)
            tokens -= self._tokens_of_filler(fitting)
            if fitting != sentence:
                break
        return list(filter(None, sentences))

    def draw(self, length: int, rng: Generator) -> TextExample:
        frame = self.frame(rng)
        sentences = self.context(max(length - self._tokens_of(frame), 0), frame, rng)
        places = [round(depth * len(sentences)) for depth in frame.depths]
        for fact, place in reversed(list(zip(frame.facts, places, strict=True))):
            sentences.insert(place, fact)
        return TextExample("".join([self.INSTRUCTION, *sentences, frame.question]), frame.answer)

    def _tokens_of(self, frame: Frame) -> int:
        return self._count("".join([self.INSTRUCTION, *frame.facts, frame.question]))

    def _tokens_added_by(self, sentences: str) -> int:
        # Some tokenizers treat the start of a text differently.
        return self._count(f"a.{sentences}") - self._count("a.")

    def _count(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))


@dataclass
class Needle(ContextProblem):
    """Find one seven-digit code in filler text. The length is in tokens."""

    depth: Depth | None = None

    INSTRUCTION = "Find the code in this text."

    def frame(self, rng: Generator) -> Frame:
        # The depth is always drawn, so that tests at different depths have the same codes.
        key, code, depth = KEYS[rng.integers(len(KEYS))], rng.integers(10**6, 10**7), rng.random()
        return Frame(
            [_code_sentence(key, code)],
            [depth if self.depth is None else self.depth],
            f"\nQuestion: What is the code of the {key}?\nAnswer: The code of the {key} is",
            f" {code}",
        )

    def check(self, prompt: str, output: str) -> bool:
        """Accept an output whose first number is the code, whatever words surround it."""
        asked, number = prompt.rpartition("Answer:")[2], re.search(r"\d+", output)
        return number is not None and f"{asked} {number[0]}." in prompt


@dataclass
class ManyKeys(Needle):
    """Find one key's code in a text of nothing but keys and codes. The length is in tokens."""

    def context(self, tokens: int, frame: Frame, rng: Generator) -> list[str]:
        sentences: list[str] = []
        # Sentences are counted in batches. Each fills at most a share of the room that is left.
        size: float = self._tokens_added_by(frame.facts[0])
        while count := max(int(tokens / size * SHARE_OF_ROOM), min(tokens, 1)):
            keys, codes = rng.integers(len(KEYS), size=count), rng.integers(10**6, 10**7, count)
            pairs = zip(map(KEYS.__getitem__, keys.tolist()), codes.tolist(), strict=True)
            more = [_code_sentence(*pair) for pair in pairs if f" {pair[0]}?" not in frame.question]
            used = self._tokens_added_by("".join(more))
            if used <= tokens:
                sentences, tokens = sentences + more, tokens - used
            elif count == 1:
                break
            else:
                size = used / count
        return super().context(tokens, frame, rng) + sentences


@dataclass
class VariableTracking(ContextProblem):
    """Name the variables along which a number is passed. The length is in tokens."""

    variables: Annotated[int, Field(ge=1, le=50)] = 5
    chains: Annotated[int, Field(ge=1, le=50)] = 1

    INSTRUCTION = "Follow the variables in this text."

    def frame(self, rng: Generator) -> Frame:
        drawn = rng.choice(len(VARIABLE_NAMES), (self.chains, self.variables), replace=False)
        chains = [[VARIABLE_NAMES[index] for index in row] for row in drawn.tolist()]
        numbers = (10_000 + rng.choice(90_000, self.chains, replace=False)).tolist()
        placed = sorted(
            (depth, f" Let {name} = {source}.")
            for names, number in zip(chains, numbers, strict=True)
            for depth, name, source in zip(
                sorted(rng.random(self.variables)), names, [number, *names], strict=False
            )
        )
        return Frame(
            [fact for _, fact in placed],
            [depth for depth, _ in placed],
            f"\nQuestion: Which variables equal {numbers[0]}?\nAnswer: The variables are",
            f" {', '.join(chains[0])}",
        )

    def check(self, prompt: str, output: str) -> bool:
        """Accept an output that names the chain's variables in any order, and no others."""
        assignments = re.findall(r"Let (\w+) = (\w+)\.", prompt)
        equal = set(re.findall(r"variables equal (\d+)\?", prompt))
        for name, source in assignments:
            if source in equal:
                equal.add(name)
        variables = {name for name, _ in assignments}
        named = variables.intersection(re.findall(r"\w+", output.upper()))
        return bool(named) and named == variables & equal


def _code_sentence(key: str, code: object) -> str:
    return f" The code of the {key} is {code}."
