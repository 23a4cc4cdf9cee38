"""The class `Part`, which adapts one problem to a model's vocabulary and checks its examples.

A model is trained on one problem, or on a mixture of several problems, which are called the
mixture's parts. Each problem numbers its own symbols from 0: these numbers are *problem tokens*.
The model has one vocabulary for all the parts: those numbers are *model tokens*.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.random import Generator

from lengen_hpc.errors import InputError
from lengen_hpc.problems.checks import (
    TRIAL_SAMPLES,
    blaming,
    checked_draw,
    refusal_of_own_answer,
    try_empty_output,
    try_problem,
    verdict_of,
)
from lengen_hpc.problems.inputs import POSITIONS, Arrays, checked_inputs, describe_input, layout
from lengen_hpc.problems.notation import write_tokens
from lengen_hpc.problems.sequences import (
    ABSENT,
    SAMPLES_TO_MEASURE,
    AnswerProblem,
    Examples,
    Ints,
    PromptProblem,
    SequenceProblem,
)

Tokens = list[int]
SHOWN_CHARACTERS = 80


def announcement(name: str) -> str:
    """Return the name of the token, such as `<copy>`, that marks a problem in a mixture.

    Every example of that problem starts with the token.
    """
    return f"<{name}>"


@dataclass(frozen=True, kw_only=True)
class Part:
    """One problem that a model is trained on, either alone or in a mixture of problems.

    The problem and the model may number their tokens differently. A `Part` converts between the two
    numberings, and draws examples in the model's numbering.
    """

    problem: SequenceProblem
    source: str
    """The name of the problem in error messages."""
    vocabulary: Sequence[str]
    """The names of the model's tokens. In a mixture, symbols of the same name are one token."""
    name: str = ""
    """The name of this part in its mixture, or "" if the problem is not in a mixture."""
    is_first: bool = True
    weight: float = 1
    train_max_length: int | None = None
    """The longest training length that the mixture sets for this part. None uses the spec's."""

    @property
    def eos(self) -> int:
        return int(self._model_tokens[self.problem.token("EOS")])

    @property
    def padding(self) -> int:
        return int(self._model_tokens[self.problem.token("PAD")])

    @property
    def symbols(self) -> Ints:
        """An array that gives the model's token number for each of the problem's symbols."""
        return self._model_tokens[: self.problem.vocab_size]

    @property
    def has_prompts(self) -> bool:
        return isinstance(self.problem, AnswerProblem)

    @property
    def is_judged(self) -> bool:
        return self._check is not None

    @property
    def has_inputs(self) -> bool:
        return callable(getattr(self.problem, "inputs", None))

    def draw(self, lengths: Ints, rng: Generator) -> Examples:
        with blaming(self.source):
            examples = checked_draw(self.problem, lengths, rng)
        if not self.name:
            return examples
        (opening,) = self._opening
        tokens = np.insert(self._model_tokens[examples.tokens], 0, opening, axis=1)
        targets = np.insert(self._model_tokens[examples.targets], 0, ABSENT, axis=1)
        return Examples(tokens, targets)

    def max_tokens(self, length: int) -> int:
        with blaming(self.source):
            return len(self._opening) + self.problem.max_tokens(length)

    def prompts_of(self, examples: Examples) -> list[Tokens]:
        """Return each example's prompt, in the problem's own token numbers."""
        answer_starts = 1 + (examples.targets != ABSENT).argmax(axis=1, keepdims=True)
        symbols = self._symbol_of_token[examples.tokens]
        is_prompt = (symbols != ABSENT) & (np.arange(symbols.shape[1]) < answer_starts)
        tokens, ends = symbols[is_prompt].tolist(), is_prompt.sum(axis=1).cumsum().tolist()
        return [tokens[start:end] for start, end in pairwise([0, *ends])]

    def inputs_for(self, prompts: Sequence[Tokens]) -> list[Arrays]:
        """Return the problem's further inputs for each prompt, aligned with the model's tokens.

        Raise a SourceError that shows the prompt, if an input is invalid or unlike the others.
        """
        if not self.has_inputs:
            return [{} for _ in prompts]
        examples: list[Arrays] = []
        first_layout = None
        try:
            with blaming(self.source, " in its inputs"):
                for prompt in prompts:
                    # The function gets a copy, since it may sort the prompt in place.
                    examples.append(checked_inputs(cast(Any, self.problem).inputs(list(prompt))))
                    if first_layout is None:
                        first_layout = layout(examples[0])
                    elif layout(examples[-1]) != first_layout:
                        raise InputError(self._mismatch(examples[-1], examples[0], prompts[0]))
        except InputError as error:
            error.args = (f"{error}. This happened with {self.shown_prompt(prompt)}",)
            raise
        return list(map(self._after_opening, examples)) if self.name else examples

    def highest_positions(self, length: int) -> list[tuple[int, Tokens]]:
        """Draw examples of one length, and return each one's highest position with its prompt."""
        drawn = self.draw(np.full(SAMPLES_TO_MEASURE, length), np.random.default_rng(0))
        prompts = self.prompts_of(drawn)
        highest = (int(inputs[POSITIONS].max()) for inputs in self.inputs_for(prompts))
        return list(zip(highest, prompts, strict=True))

    def shown_prompt(self, prompt: Tokens) -> str:
        text = write_tokens(self.problem, prompt)
        return f'the prompt "{text[:SHOWN_CHARACTERS]}{"..." if text[SHOWN_CHARACTERS:] else ""}"'

    def model_input(self, prompt: Sequence[int]) -> Tokens:
        """Convert a prompt to the model's tokens, and add special tokens such as BOS and SEP.

        Some problems score tokens within one sequence, and have no separate answer. For these,
        `prompt` is the start of the sequence, and gets no BOS or SEP.
        """
        tokens = np.array([prompt], dtype=np.int64)
        if isinstance(self.problem, AnswerProblem):
            tokens = self.problem.lay_out(tokens, tokens[:, :0]).tokens
        return [*self._opening, *self._model_tokens[tokens[0]].tolist()]

    def prompt_in(self, model_input: Tokens) -> Tokens:
        """Extract the prompt from a model's input, by removing special tokens such as BOS.

        The prompt is returned in the problem's own token numbers.
        """
        return [token for token in self.problem_tokens(model_input) if self._is_symbol(token)]

    def problem_tokens(self, tokens: Sequence[int]) -> Tokens:
        """Convert the model's token numbers to the problem's own token numbers.

        A token that the problem does not have becomes ABSENT.
        """
        return [self._problem_tokens.get(token, ABSENT) for token in tokens]

    def output_in(self, written: Tokens) -> Tokens | None:
        """Return what a model wrote before EOS, in the problem's token numbers.

        Return None if the model wrote no EOS, or a token that is not a symbol of the problem.
        """
        if self.eos not in written:
            return None
        output = self.problem_tokens(written[: written.index(self.eos)])
        return output if all(map(self._is_symbol, output)) else None

    def accepts(self, model_input: Tokens, written: Tokens) -> bool:
        """Return whether the problem's `check` function accepts what a model wrote for an input."""
        output = self.output_in(written)
        return output is not None and self.verdict(self.prompt_in(model_input), output)

    def answer_to(self, prompt: Tokens, typed: str) -> Tokens | None:
        """Return the answer to a typed prompt, or None if the problem cannot work one out."""
        if not isinstance(problem := self.problem, PromptProblem):
            return None
        prompts = np.array([prompt], dtype=np.int64)
        if (problem.min_length and not prompt) or not problem.has_answer(prompts)[0]:
            raise InputError(
                f'"{typed.strip()}" has no answer in this problem; run `lengen problems` to see '
                "an example of a valid prompt"
            )
        return [token for token in problem.answers(prompts)[0].tolist() if token != ABSENT]

    def try_out(self, lengths: Sequence[int]) -> None:
        """Test the problem's code by drawing examples of these lengths.

        Raise a SourceError if the examples or their inputs are invalid, or if the problem's `check`
        function refuses the problem's own answers.
        """
        try_problem(self.source, self.problem, lengths)
        if self.has_inputs:
            self._try_inputs(lengths)
        if self.is_judged:
            self._try_check(lengths)

    def _try_inputs(self, lengths: Sequence[int]) -> None:
        """Raise a SourceError unless `inputs` is valid, and depends on nothing but the prompt."""
        rng, lengths_drawn = np.random.default_rng(0), np.resize(lengths, TRIAL_SAMPLES)
        prompts = self.prompts_of(self.draw(lengths_drawn, rng))
        first = self.inputs_for(prompts)
        self.draw(lengths_drawn[::-1], rng)  # This changes whatever the problem has remembered.
        second = reversed(self.inputs_for(prompts[::-1]))
        for prompt, one, other in zip(prompts, first, second, strict=True):
            if not all(np.array_equal(one[name], other.get(name, ())) for name in one):
                with blaming(self.source, " in its inputs"):
                    raise InputError(
                        f"two calls gave different inputs for {self.shown_prompt(prompt)}. Compute "
                        "them from the prompt alone, since that is all a model has when it answers"
                    )

    def _mismatch(self, inputs: Arrays, first: Arrays, first_prompt: Tokens) -> str:
        name = next(
            key for key in first | inputs if layout(inputs).get(key) != layout(first).get(key)
        )
        return (
            f"the input {name} is {describe_input(inputs.get(name))}, but it was "
            f"{describe_input(first.get(name))} for {self.shown_prompt(first_prompt)}. Give every "
            "example the same inputs, of the same types"
        )

    def _after_opening(self, inputs: Arrays) -> Arrays:
        """Give the token that names this part of a mixture a 0 in each list of inputs."""
        return {
            name: np.concatenate([np.zeros_like(array[:1]), array]) if array.ndim else array
            for name, array in inputs.items()
        }

    def _try_check(self, lengths: Sequence[int]) -> None:
        examples = self.draw(np.resize(lengths, TRIAL_SAMPLES), np.random.default_rng(0))
        for model_input, answer in inputs_and_answers(examples):
            if not self.accepts(model_input, answer):
                shown = self._shown(self.prompt_in(model_input), self.problem_tokens(answer[:-1]))
                raise refusal_of_own_answer(self.source, shown)
        try_empty_output(partial(self.verdict, self.prompt_in(model_input), []))

    def _is_symbol(self, problem_token: int) -> bool:
        return 0 <= problem_token < self.problem.vocab_size

    def verdict(self, prompt: Tokens, output: Tokens) -> bool:
        """Return whether the problem's `check` accepts an output, in the problem's own tokens."""
        assert self._check
        # The check gets copies, since it may sort them in place.
        check = partial(self._check, list(prompt), list(output))
        return verdict_of(self.source, check, partial(self._shown, prompt, output))

    def _shown(self, prompt: Tokens, output: Tokens) -> str:
        if not output:
            return f"{self.shown_prompt(prompt)} and no output"
        output_text = write_tokens(self.problem, output)[:SHOWN_CHARACTERS]
        return f'{self.shown_prompt(prompt)} and the output "{output_text}"'

    @property
    def _check(self) -> Callable[[Tokens, Tokens], object] | None:
        check = getattr(self.problem, "check", None)
        return check if callable(check) else None

    @cached_property
    def _opening(self) -> Tokens:
        return [self.vocabulary.index(announcement(self.name))] if self.name else []

    @cached_property
    def _model_tokens(self) -> Ints:
        """A lookup array from the problem's token numbers to the model's token numbers.

        The last entry is ABSENT, so that the index ABSENT (-1) gives ABSENT.
        """
        numbers = {name: token for token, name in enumerate(self.vocabulary)}
        return np.array([*(numbers[name] for name in self.problem.token_names()), ABSENT])

    @cached_property
    def _symbol_of_token(self) -> Ints:
        """A lookup array from the model's tokens to the problem's symbols, or else to ABSENT."""
        symbols = np.full(len(self.vocabulary) + 1, ABSENT)
        symbols[self.symbols] = np.arange(len(self.symbols))
        return symbols

    @cached_property
    def _problem_tokens(self) -> dict[int, int]:
        model_tokens = self._model_tokens[:-1].tolist()
        return {model_token: index for index, model_token in enumerate(model_tokens)}


def inputs_and_answers(examples: Examples) -> list[tuple[Tokens, Tokens]]:
    """Split each example into a pair: the model's input, and the answer with its final EOS."""
    return [
        (tokens[: 1 + is_answer.argmax()].tolist(), targets[is_answer].tolist())
        for tokens, targets, is_answer in zip(*examples, examples.targets != ABSENT, strict=True)
    ]
