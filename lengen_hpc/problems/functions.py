"""A problem as a plain function, from a length and a generator to a prompt and its answer."""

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
    vocab_size: int,
    *,
    min_length: int = 1,
    step: int = 1,
    max_length: int | None = None,
    symbols: Sequence[str] | None = None,
    check: Callable[..., object] | None = None,
) -> Callable[[F], F]:
    """Mark `function(length, rng)`, which returns a prompt and an answer, as a problem.

    Both are sequences of integers below `vocab_size`; the answer may be empty. The function's
    further typed arguments are parameters. `SequenceProblem` describes the other arguments here.
    With `check(prompt, output)`, every output that it accepts is right, and not only the answer.
    """
    if callable(vocab_size):
        raise InputError("write `@problem(vocab_size=N)`, with the number of its symbols")
    if not (check is None or callable(check)):
        raise InputError(f"check is {check!r:.40}, and must be a function of (prompt, output)")
    lengths = {"min_length": min_length, "step": step, "max_length": max_length}

    def mark(function: F) -> F:
        settings = {"vocab_size": vocab_size, "symbols": symbols, "check": check, **lengths}
        setattr(function, SETTINGS, settings)
        return function

    return mark


@dataclass(kw_only=True)
class FunctionProblem(AnswerProblem):
    """Calls a function once for each example."""

    function: partial[Any]
    vocab_size: int
    symbols: Sequence[str] | None = None
    min_length: int = 1
    step: int = 1
    max_length: int | None = None
    check: Callable[..., object] | None = None

    @classmethod
    def of(cls, function: Callable[..., Any], arguments: Mapping[str, Any]) -> "FunctionProblem":
        """Fill in a marked function's arguments, and in its `check` those that this names too."""
        made = cls(function=partial(function, **arguments), **getattr(function, SETTINGS))
        if made.check:
            named = list(inspect.signature(made.check).parameters)[2:]
            made.check = partial(made.check, **{n: arguments[n] for n in named if n in arguments})
        return made

    def draw(self, lengths: Ints, rng: Generator) -> Examples:
        prompts, answers = zip(*(self._pair(n, rng) for n in lengths.tolist()), strict=True)
        return self.lay_out(self._stacked(prompts, "prompt"), self._stacked(answers, "answer"))

    def _pair(self, length: int, rng: Generator) -> tuple[Ints, Ints]:
        returned = self.function(length, rng)
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise InputError(f"it returned {returned!r:.60}, and must return (prompt, answer)")
        return _tokens(returned[0], "prompt"), _tokens(returned[1], "answer")

    def _stacked(self, rows: Sequence[Ints], role: str) -> Ints:
        self.check_symbols(role, tokens := np.concatenate(rows))  # Here -1 is not ABSENT.
        is_filled = within(np.array(list(map(len, rows))))
        stacked = np.full(is_filled.shape, ABSENT)
        stacked[is_filled] = tokens
        return stacked


def _tokens(values: Any, role: str) -> Ints:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iub":
        raise InputError(f"its {role} is {values!r:.60}, and must hold integers")
    if array.ndim != 1:
        raise InputError(
            f"its {role} has the shape {array.shape}, and must have one dimension"
            + ("; write one token as [token]" if array.ndim == 0 else "")
        )
    return array.astype(np.int64)  # A copy, since the function may use its array again.
