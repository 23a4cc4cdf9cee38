"""The `@problem` decorator. It turns a function that draws one example into a problem."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator

from lengen_hpc.errors import InputError
from lengen_hpc.problems.sequences import ABSENT, AnswerProblem, Examples, Ints, within

F = TypeVar("F", bound=Callable[..., Any])
SETTINGS = "problem_settings"
"""The attribute in which the decorator leaves its arguments."""


def problem(
    vocab_size: int | None = None,
    *,
    min_length: int = 1,
    step: int = 1,
    max_length: int | None = None,
    symbols: Sequence[str] | None = None,
    check: Callable[..., object] | None = None,
    inputs: Callable[..., Mapping[str, Any]] | None = None,
) -> Callable[[F], F]:
    """Mark `function(length, rng)`, which returns a prompt and an answer, as a problem.

    The prompt and the answer are sequences of integers below `vocab_size`, and may be empty.
    Without `vocab_size` they are text, for a pretrained model. If the function has further
    arguments with type annotations, a spec can set them as `problem.NAME`.

    `min_length`, `step` and `max_length` say which lengths exist. `symbols` names each integer.
    If a prompt has several right answers, give a function `check(prompt, output)` that returns
    whether `output` is right. A function `inputs(prompt)` gives the model more than the tokens,
    such as coupled positions.
    """
    if callable(vocab_size):
        raise InputError(
            "the decorator @problem needs arguments; write `@problem(vocab_size=N)`, where N is "
            "the number of symbols, or `@problem()` for text"
        )
    if vocab_size is None and (symbols or inputs):
        raise InputError(
            f"@problem got {'symbols' if symbols else 'inputs'}, which only a problem of tokens "
            "can have; give vocab_size too"
        )
    for name, given, arguments in (
        ("check", check, "prompt, output"),
        ("inputs", inputs, "prompt"),
    ):
        if not (given is None or callable(given)):
            raise InputError(
                f"@problem got {name}={given!r:.40}, but {name} must be a function of ({arguments})"
            )
    lengths = {"min_length": min_length, "step": step, "max_length": max_length}

    def mark(function: F) -> F:
        settings = {"vocab_size": vocab_size, "symbols": symbols, **lengths}
        setattr(function, SETTINGS, settings | {"check": check, "inputs": inputs})
        return function

    return mark


@dataclass(kw_only=True)
class FunctionProblem(AnswerProblem):
    """A problem that calls a function decorated with `@problem` once for each example."""

    function: partial[Any]
    vocab_size: int
    symbols: Sequence[str] | None = None
    min_length: int = 1
    step: int = 1
    max_length: int | None = None
    check: Callable[..., object] | None = None
    inputs: Callable[..., object] | None = None

    @classmethod
    def of(cls, function: Callable[..., Any], arguments: Mapping[str, Any]) -> "FunctionProblem":
        """Turn a function that is decorated with `@problem` into a problem.

        `arguments` are passed to the function as keywords. The problem's `check` and `inputs` also
        get any of these keywords that they name as parameters.
        """
        instance = cls(function=partial(function, **arguments), **getattr(function, SETTINGS))
        if instance.check:
            instance.check = with_arguments(instance.check, arguments, after=2)
        if instance.inputs:
            instance.inputs = with_arguments(instance.inputs, arguments, after=1)
        return instance

    def draw(self, lengths: Ints, rng: Generator) -> Examples:
        pairs = [self._pair(length, rng) for length in lengths.tolist()]
        prompts, answers = zip(*pairs, strict=True)
        return self.lay_out(self._stacked(prompts, "prompt"), self._stacked(answers, "answer"))

    def _pair(self, length: int, rng: Generator) -> tuple[Ints, Ints]:
        prompt, answer = prompt_and_answer(self.function(length, rng))
        return _tokens(prompt, "prompt"), _tokens(answer, "answer")

    def _stacked(self, rows: Sequence[Ints], role: str) -> Ints:
        tokens = np.concatenate(rows)
        self.check_symbols(role, tokens)  # Before padding, so that a -1 is not taken for ABSENT.
        is_filled = within(np.array(list(map(len, rows))))
        stacked = np.full(is_filled.shape, ABSENT)
        stacked[is_filled] = tokens
        return stacked


def prompt_and_answer(returned: object) -> tuple[Any, Any]:
    if not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise InputError(f"the problem returned {returned!r:.60}, and must return (prompt, answer)")
    return returned[0], returned[1]


def with_arguments(
    function: Callable[..., object], arguments: Mapping[str, Any], after: int
) -> Callable[..., object]:
    """Bind those of the problem's arguments that `function` names after its first few."""
    names = list(inspect.signature(function).parameters)[after:]
    return partial(function, **{name: arguments[name] for name in names if name in arguments})


def _tokens(values: Any, role: str) -> Ints:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iub":
        hint = "; for text, leave out vocab_size" if isinstance(values, str) else ""
        raise InputError(f"the problem's {role} is {values!r:.60}, and must hold integers{hint}")
    if array.ndim != 1:
        hint = "; write one token as [token]" if array.ndim == 0 else ""
        raise InputError(
            f"the problem's {role} has the shape {array.shape}, and must have one dimension{hint}"
        )
    return array.astype(np.int64)  # A copy, since the function may use its array again.
