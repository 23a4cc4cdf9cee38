"""Checks of a problem and its examples, so that a bug gives an error, not a wrong score."""

import random
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from lengen_hpc.errors import InputError, SourceError, warn
from lengen_hpc.problems.sequences import (
    ABSENT,
    SPECIAL_TOKENS,
    AnswerProblem,
    Examples,
    Ints,
    Problem,
    SequenceProblem,
)

TRIAL_SAMPLES = 64


@contextmanager
def blaming(name: str, when: str = "") -> Iterator[None]:
    """Run a problem's code in the `with` block, and turn any exception into a SourceError.

    The message names the problem, and the line of the user's code that raised the exception.
    """
    try:
        with redirect_stdout(sys.stderr):  # A command's stdout holds only data.
            yield
    except SourceError:
        raise
    except Exception as error:
        raise SourceError("problem", name, f"fails{when}: {_cause(error)}") from error


def try_problem(name: str, problem: SequenceProblem, lengths: Iterable[int]) -> None:
    """Test a problem's code by drawing batches of examples.

    One batch is drawn at each of the `lengths`, and one more with all the lengths together. Raise a
    SourceError if a batch is invalid, or if the same seed does not give the same batch again.
    """
    lengths = sorted(set(lengths))
    for batch_lengths in [*([length] for length in lengths), lengths]:
        with blaming(name, f" at length {' and '.join(map(str, batch_lengths))}"):
            repeated = np.resize(batch_lengths, TRIAL_SAMPLES)
            check_repeatable(partial(checked_draw, problem, repeated))


def check_repeatable(draw: Callable[[Generator], Iterable[Any]]) -> None:
    """Raise an InputError unless `draw` gives the same examples from the same seed."""
    before = _global_randomness()
    first, second = (draw(np.random.default_rng(0)) for _ in range(2))
    if _global_randomness() != before or not all(map(np.array_equal, first, second)):
        raise InputError(
            "the problem has randomness or state that does not come from `rng`, so its "
            "runs could be neither repeated nor resumed. Draw only from `rng`"
        )


def verdict_of(name: str, check: Callable[[], object], shown: Callable[[], str]) -> bool:
    """Call a problem's `check`. If it fails, name the prompt and the output, as `shown` gives."""
    try:
        with blaming(name, " in its check"):
            verdict = check()
            # Python's `and` may give an empty list, but a share such as 0.5 is no verdict.
            if verdict and verdict != 1:
                raise InputError(
                    f"the check function gave {verdict!r:.40}, and must give True or False"
                )
    except InputError as error:
        error.args = (f"{error}, with {shown()}",)
        raise
    return bool(verdict)


def refusal_of_own_answer(name: str, shown: str) -> SourceError:
    return SourceError(
        "problem",
        name,
        f"fails: the problem's check refuses its own answer, with {shown}; correct the check or "
        "the answer",
    )


def try_empty_output(judge: Callable[[], bool]) -> None:
    """Warn if a problem's `check` fails on an empty output, with which `judge` calls it."""
    try:
        judge()
    except InputError as error:
        warn(
            f"Warning: {error}. A model may write EOS as its first token, and this error would "
            "then fail the task. Make the problem's check handle an empty output."
        )


def check_growth(
    name: str, trained: tuple[SequenceProblem, int], tested: tuple[SequenceProblem, int]
) -> None:
    """Raise a SourceError unless a problem's test examples are longer than its training examples.

    `trained` is the pair (problem, longest training length), and `tested` is the pair (problem,
    longest test length). The examples are compared by their numbers of tokens.
    """
    with blaming(name):
        batches = (
            checked_draw(problem, np.full(TRIAL_SAMPLES, length), np.random.default_rng(0))
            for problem, length in (trained, tested)
        )
        short, long = (1 + (batch.tokens != ABSENT).sum(axis=1) for batch in batches)
    check_sizes_grow(name, (trained[1], short), (tested[1], long), "tokens")


def check_sizes_grow(
    name: str, trained: tuple[int, Ints], tested: tuple[int, Ints], unit: str
) -> None:
    """Raise a SourceError unless examples grow. Each pair is a length, and the examples' sizes."""
    short, long = trained[1], tested[1]
    if long.max() <= short.max() and long.sum() <= short.sum():
        raise SourceError(
            "problem",
            name,
            f"has examples of at most {long.max()} {unit} at length {tested[0]}, but already "
            f"of {short.max()} {unit} at the training length {trained[0]}. So the tests would "
            "not measure length generalization. Make the examples grow with the length, or lower "
            "train_max_length",
        )


def existing_lengths(name: str, problem: Problem, wanted: Sequence[int], field: str) -> range:
    """Return the problem's valid lengths from the first to the last of `wanted`.

    Raise a SourceError if there are none, or if `wanted` goes beyond the problem's longest length.
    `field` is the parameter that the error message tells the user to lower.
    """
    first, last = wanted[0], wanted[-1]
    lengths = problem.lengths(first, last)
    if not lengths:
        complaint = f"has no length from {first} to {last}; it has {problem.describe_lengths()}"
    elif problem.max_length is not None and lengths[-1] > problem.max_length:
        complaint = f"has lengths up to {problem.max_length}, and {field} is {last}; lower {field}"
    else:
        return lengths
    raise SourceError("problem", name, complaint)


def check_numbers(problem: Problem, **minimums: int) -> None:
    """Raise an InputError if the problem's lengths, or the attributes `minimums`, are invalid."""
    minimums |= {"min_length": 0, "step": 1}
    if problem.max_length is not None:
        minimums["max_length"] = problem.min_length
    for name, least in minimums.items():
        value = getattr(problem, name, None)
        if not isinstance(value, Integral) or int(value) < least:
            raise InputError(
                f"the problem's {name} is {value!r}, and must be an integer of at least {least}"
            )


def check_attributes(problem: SequenceProblem) -> None:
    """Raise an InputError if the problem's vocabulary, lengths or optional methods are invalid."""
    check_numbers(problem, vocab_size=1)
    for name in ("check", "inputs"):
        if callable(getattr(problem, name, None)) and not isinstance(problem, AnswerProblem):
            raise InputError(
                f"the problem has a method called {name}, but only a problem with prompts and "
                "answers can use one; subclass PromptProblem, or rename the method"
            )
    names, size = problem.token_names(), problem.vocab_size + len(SPECIAL_TOKENS)
    if len(set(names)) != size or len(" ".join(names).split()) != size:
        raise InputError(
            f"the problem's symbols must be {problem.vocab_size} different words without spaces, "
            f"and must not include {', '.join(SPECIAL_TOKENS)}"
        )


def checked_draw(problem: SequenceProblem, lengths: Ints, rng: Generator) -> Examples:
    """Draw examples, or raise an InputError if a model could not be trained or scored on them."""
    tokens, targets = map(np.asarray, problem.draw(lengths.copy(), rng))
    if tokens.ndim != 2 or tokens.shape != targets.shape or len(tokens) != len(lengths):
        raise InputError(
            f"the problem's tokens have the shape {tokens.shape} and its targets {targets.shape}; "
            f"both must have the same shape, with a row for each of the {len(lengths)} examples"
        )
    highest = problem.token("EOS")
    for role, rows in (("tokens", tokens), ("targets", targets)):
        if rows.dtype.kind != "i":
            raise InputError(
                f"the problem's {role} are of the type {rows.dtype}, and must be signed integers"
            )
        out_of_range = rows[(rows < ABSENT) | (rows > highest)]
        if len(out_of_range):
            raise InputError(
                f"the problem's {role} include {out_of_range[0]}, but must be from 0 to {highest} "
                "(which is EOS), or ABSENT"
            )
    is_absent, is_scored = tokens == ABSENT, targets != ABSENT
    if (is_absent[:, :-1] > is_absent[:, 1:]).any() or (is_absent & is_scored).any():
        raise InputError(
            "a row of the problem's tokens has ABSENT before a real token, or at a position that "
            "has a target; use ABSENT only to pad the end of a row, and pad the targets equally"
        )
    if not is_scored.any(axis=1).all():
        raise InputError(
            "an example has no target, and so would always count as right; give every example at "
            "least one target that is not ABSENT"
        )
    return Examples(tokens.astype(np.int64), targets.astype(np.int64))


def _global_randomness() -> list[object]:
    """Return the states of the global random generators of Python, numpy and torch.

    A change in a state shows that a problem has used a global generator by mistake.
    """
    _, keys, *rest = np.random.get_state()
    states: list[object] = [random.getstate(), np.asarray(keys).tobytes(), rest]
    if torch := sys.modules.get("torch"):
        states.append(torch.get_rng_state().tolist())
    return states


def _cause(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    libraries = (Path(__file__).parents[1], Path(np.__file__).parent)
    location = ""  # The innermost line of the user's own code.
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        if path.is_file() and not any(map(path.is_relative_to, libraries)):
            location = f" ({path.name}, line {frame.lineno})"
    return f"{type(error).__name__}: {error}{location}"
