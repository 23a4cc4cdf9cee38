"""A problem as a model meets it: in the model's tokens, and with its errors traced to its code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from lengen_hpc.errors import InputError, warn
from lengen_hpc.problems.checks import TRIAL_SAMPLES, blaming, checked_draw, try_problem
from lengen_hpc.problems.notation import write_tokens
from lengen_hpc.problems.sequences import ABSENT, AnswerProblem, Examples, Ints, SequenceProblem

Tokens = list[int]
SHOWN_CHARACTERS = 80


def announcement(name: str) -> str:
    """Return the name of the token with which each example of a mixture's part begins."""
    return f"<{name}>"


@dataclass(frozen=True, kw_only=True)
class Part:
    """A whole problem, or one part of a mixture."""

    problem: SequenceProblem
    source: str
    """What messages call it."""
    vocabulary: Sequence[str]
    """The names of the model's tokens. A mixture's parts share those that have the same name."""
    name: str = ""
    """Its name in a mixture."""
    is_first: bool = True
    weight: float = 1
    train_max_length: int | None = None
    """Its own, if it has one."""

    @property
    def eos(self) -> int:
        return int(self._model_tokens[self.problem.token("EOS")])

    @property
    def padding(self) -> int:
        return int(self._model_tokens[self.problem.token("PAD")])

    @property
    def symbols(self) -> Ints:
        """The model's token for each of the problem's symbols."""
        return self._model_tokens[: self.problem.vocab_size]

    @property
    def has_prompts(self) -> bool:
        return isinstance(self.problem, AnswerProblem)

    @property
    def is_judged(self) -> bool:
        return self._check is not None

    def draw(self, lengths: Ints, rng: Generator) -> Examples:
        with blaming(self.source):
            examples = checked_draw(self.problem, lengths, rng)
        if not self.name:
            return examples
        tokens, targets = (
            np.insert(self._model_tokens[rows], 0, first, axis=1)
            for rows, first in zip(examples, (*self._opening, ABSENT), strict=True)
        )
        return Examples(tokens, targets)

    def max_tokens(self, length: int) -> int:
        with blaming(self.source):
            return len(self._opening) + self.problem.max_tokens(length)

    def given(self, prompt: Sequence[int]) -> Tokens:
        """Return the tokens that a model reads of a prompt, or of the start of a sequence."""
        tokens = np.array([prompt], dtype=np.int64)
        if isinstance(self.problem, AnswerProblem):
            tokens = self.problem.lay_out(tokens, tokens[:, :0]).tokens
        return [*self._opening, *self._model_tokens[tokens[0]].tolist()]

    def prompt_in(self, given: Tokens) -> Tokens:
        """The inverse of `given`, for a problem with prompts."""
        return [it for it in self.own_tokens(given) if 0 <= it < self.problem.vocab_size]

    def own_tokens(self, tokens: Sequence[int]) -> Tokens:
        """Return the problem's numbers for the model's tokens, and ABSENT for those it lacks."""
        return [self._own_tokens.get(token, ABSENT) for token in tokens]

    def output_in(self, written: Tokens) -> Tokens | None:
        """Return the symbols before EOS, or None if there is no EOS or another token before it."""
        if self.eos not in written:
            return None
        output = self.own_tokens(written[: written.index(self.eos)])
        return output if all(0 <= token < self.problem.vocab_size for token in output) else None

    def accepts(self, given: Tokens, written: Tokens) -> bool:
        """Return the verdict of the problem's `check` on what a model wrote after these tokens."""
        output = self.output_in(written)
        return output is not None and self._verdict(self.prompt_in(given), output)

    def try_out(self, lengths: Sequence[int]) -> None:
        """Draw at these lengths, and judge the problem's own answers. Raise for a fault."""
        try_problem(self.source, self.problem, lengths)
        if not self.is_judged:
            return
        examples = self.draw(np.resize(lengths, TRIAL_SAMPLES), np.random.default_rng(0))
        for given, answer in given_and_answers(examples):
            if not self.accepts(given, answer):
                shown = self._shown(self.prompt_in(given), self.own_tokens(answer[:-1]))
                with blaming(self.source):
                    raise InputError(f"its check refuses its own answer, with {shown}")
        try:
            self._verdict(self.prompt_in(given), [])
        except InputError as error:
            warn(f"Warning: {error}. A model may write EOS at once, and its task would then fail.")

    def _verdict(self, prompt: Tokens, output: Tokens) -> bool:
        assert self._check
        try:
            # Copies, since it may sort them in place.
            with blaming(self.source, " in its check"):
                verdict = self._check(list(prompt), list(output))
                # Python's `and` may give an empty list, but a share such as 0.5 is no verdict.
                if verdict and verdict != 1:
                    raise InputError(f"it gave {verdict!r:.40}, and must give True or False")
        except InputError as error:
            error.args = (f"{error}, with {self._shown(prompt, output)}",)
            raise
        return bool(verdict)

    def _shown(self, prompt: Tokens, output: Tokens) -> str:
        first, second = (
            write_tokens(self.problem, it)[:SHOWN_CHARACTERS] for it in (prompt, output)
        )
        return f'the prompt "{first}" and ' + (f'the output "{second}"' if output else "no output")

    @property
    def _check(self) -> Callable[[Tokens, Tokens], object] | None:
        check = getattr(self.problem, "check", None)
        return check if callable(check) else None

    @cached_property
    def _opening(self) -> Tokens:
        return [self.vocabulary.index(announcement(self.name))] if self.name else []

    @cached_property
    def _model_tokens(self) -> Ints:
        """Indexed by the problem's tokens, and by ABSENT."""
        numbers = {name: token for token, name in enumerate(self.vocabulary)}
        return np.array([*map(numbers.__getitem__, self.problem.token_names()), ABSENT])

    @cached_property
    def _own_tokens(self) -> dict[int, int]:
        return {token: own for own, token in enumerate(self._model_tokens[:-1].tolist())}


def given_and_answers(examples: Examples) -> list[tuple[Tokens, Tokens]]:
    """Split examples that have prompts into what a model reads, and what it should write."""
    return [
        (tokens[: 1 + is_answer.argmax()].tolist(), targets[is_answer].tolist())
        for tokens, targets, is_answer in zip(*examples, examples.targets != ABSENT, strict=True)
    ]
