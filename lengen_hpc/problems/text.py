"""Problems whose prompts and answers are text, for a pretrained language model."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from lengen_hpc.errors import InputError
from lengen_hpc.problems.checks import (
    TRIAL_SAMPLES,
    blaming,
    check_repeatable,
    refusal_of_own_answer,
    try_empty_output,
    verdict_of,
)
from lengen_hpc.problems.functions import SETTINGS, prompt_and_answer, with_arguments
from lengen_hpc.problems.notation import read_tokens, write_tokens
from lengen_hpc.problems.parts import SHOWN_CHARACTERS, Part, inputs_and_answers
from lengen_hpc.problems.sequences import Problem

TOKENIZER = "tokenizer"
"""A text problem that has an argument of this name gets the model's tokenizer."""
# A trial draws fewer examples of a great length, so that their lengths add up to about this.
TRIAL_LENGTH = 20_000


class TextExample(NamedTuple):
    prompt: str
    answer: str


class TextProblem(Problem, ABC):
    """The base class of text problems."""

    source: str
    """The name of the problem in error messages."""
    check: Callable[[str, str], object] | None = None
    """Takes a prompt and an output that differs from the answer, and says if it is right too."""
    needs_real_tokenizer = False
    """Whether the problem's code may fail with a `WordTokenizer`."""

    @abstractmethod
    def draw(self, length: int, rng: Generator) -> object:
        """Return a prompt and its answer. All randomness must come from `rng`."""

    def question(self, typed: str) -> tuple[str, str | None]:
        """Return the prompt for what a person has typed, and its answer if that is known."""
        return typed, None

    def example(self, length: int, rng: Generator) -> TextExample:
        """Draw an example, or raise a SourceError if a model could not be scored on it."""
        with blaming(self.source, f" at length {length}"):
            example = TextExample(*prompt_and_answer(self.draw(length, rng)))
            for role, text in example._asdict().items():
                if not isinstance(text, str):
                    raise InputError(
                        f"the problem's {role} is {text!r:.60}, and must be text; for a problem "
                        "of tokens, give @problem a vocab_size"
                    )
                if not text.strip():
                    raise InputError(f"the problem's {role} is empty; give it at least one word")
        return TextExample(*map(str, example))

    def is_right(self, example: TextExample, output: str) -> bool:
        """Return whether an output, which has no surrounding space, is right."""
        return output == example.answer.strip() or self.accepts(example.prompt, output)

    def accepts(self, prompt: str, output: str) -> bool:
        if self.check is None:
            return False
        check = partial(self.check, prompt, output)
        return verdict_of(self.source, check, partial(_shown, prompt, output))

    def trial_examples(self, length: int, rng: Generator) -> list[TextExample]:
        count = min(max(TRIAL_LENGTH // max(length, 1), 2), TRIAL_SAMPLES)
        return [self.example(length, rng) for _ in range(count)]

    def try_out(self, lengths: Sequence[int]) -> None:
        """Test the problem's code and its `check` at these lengths, or raise a SourceError."""
        for length in sorted(set(lengths)):
            with blaming(self.source, f" at length {length}"):
                check_repeatable(partial(self.trial_examples, length))
            for prompt, answer in self.trial_examples(length, np.random.default_rng(0)):
                if self.check and not self.accepts(prompt, answer.strip()):
                    raise refusal_of_own_answer(self.source, _shown(prompt, answer.strip()))
        try_empty_output(partial(self.accepts, prompt, ""))


class TextFunction(TextProblem):
    """A problem that calls a function under `@problem()` once for each example."""

    def __init__(
        self, function: Callable[..., Any], arguments: Mapping[str, Any], tokenizer: object
    ) -> None:
        settings, offered = getattr(function, SETTINGS), {**arguments, TOKENIZER: tokenizer}
        self.min_length, self.max_length = settings["min_length"], settings["max_length"]
        self.step, self.function = settings["step"], with_arguments(function, offered, after=2)
        if check := settings["check"]:
            self.check = with_arguments(check, offered, after=2)
        self.needs_real_tokenizer = any(
            TOKENIZER in inspect.signature(code).parameters for code in (function, check) if code
        )

    def draw(self, length: int, rng: Generator) -> object:
        return self.function(length, rng)


class TokensAsText(TextProblem):
    """A problem of tokens, written as its symbols with spaces between them."""

    BEFORE, AFTER = "Input: ", "\nOutput:"
    # A line break after no text does not end an output, so an empty answer needs a word.
    EMPTY = "(empty)"

    def __init__(self, part: Part) -> None:
        self._part, self._problem = part, part.problem
        self.min_length, self.max_length = part.problem.min_length, part.problem.max_length
        self.step = part.problem.step
        self._tokens = {
            name: token for token, name in enumerate(part.vocabulary[: len(part.symbols)])
        }
        if part.is_judged:
            self.check = self._check_symbols

    def draw(self, length: int, rng: Generator) -> TextExample:
        ((model_input, answer),) = inputs_and_answers(self._part.draw(np.array([length]), rng))
        prompt = self._prompt(self._part.prompt_in(model_input))
        return TextExample(prompt, f" {self._written(answer[:-1])}")

    def question(self, typed: str) -> tuple[str, str | None]:
        prompt = read_tokens(self._problem, typed)
        answer = self._part.answer_to(prompt, typed)
        return self._prompt(prompt), None if answer is None else self._written(answer)

    def _prompt(self, tokens: Sequence[int]) -> str:
        return f"{self.BEFORE}{self._written(tokens)}{self.AFTER}"

    def _written(self, tokens: Sequence[int]) -> str:
        return write_tokens(self._problem, tokens) or self.EMPTY

    def _read(self, text: str) -> list[int] | None:
        words = [] if text == self.EMPTY else text.split()
        is_readable = all(word in self._tokens for word in words)
        return [self._tokens[word] for word in words] if is_readable else None

    def _check_symbols(self, prompt: str, output: str) -> bool:
        given = self._read(prompt.removeprefix(self.BEFORE).removesuffix(self.AFTER))
        written = self._read(output)
        return given is not None and written is not None and self._part.verdict(given, written)


class WordTokenizer:
    """Stands in for a model's tokenizer where no model is at hand. Each word is one token."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def __call__(self, text: str, **options: object) -> "_Encoding":
        return _Encoding(input_ids=self.encode(text))

    def tokenize(self, text: str, **options: object) -> list[str]:
        return text.split()

    def encode(self, text: str, **options: object) -> list[int]:
        return [self._numbers.setdefault(word, len(self._numbers)) for word in text.split()]

    def decode(self, tokens: Sequence[int], **options: object) -> str:
        words = list(self._numbers)
        return " ".join(words[token] for token in tokens)


class _Encoding(dict[str, list[int]]):
    @property
    def input_ids(self) -> list[int]:
        return self["input_ids"]


def _shown(prompt: str, output: str) -> str:
    return (
        f"the prompt {prompt!r:.{SHOWN_CHARACTERS}} and the output {output!r:.{SHOWN_CHARACTERS}}"
    )
