"""Drawing from a problem with checks, so that a mistake in it is an error and not a wrong score."""

import random
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from numbers import Integral
from pathlib import Path

import numpy as np
from numpy.random import Generator

from lengen_hpc.errors import InputError, SourceError
from lengen_hpc.problems.sequences import (
    ABSENT,
    SPECIAL_TOKENS,
    AnswerProblem,
    Examples,
    Ints,
    SequenceProblem,
)

TRIAL_SAMPLES = 64


@contextmanager
def blaming(name: str, when: str = "") -> Iterator[None]:
    """Turn any error of the problem's code into a SourceError, which names the line."""
    try:
        with redirect_stdout(sys.stderr):  # A command's stdout holds only data.
            yield
    except SourceError:
        raise
    except Exception as error:
        raise SourceError("problem", name, f"fails{when}: {_cause(error)}") from error


def try_problem(name: str, problem: SequenceProblem, lengths: Iterable[int]) -> None:
    """Draw at each of these lengths, and at all at once. Raise a SourceError for a fault."""
    lengths = sorted(set(lengths))
    for some in [*([length] for length in lengths), lengths]:
        with blaming(name, f" at length {' and '.join(map(str, some))}"):
            before = _global_randomness()
            first, second = (
                checked_draw(problem, np.resize(some, TRIAL_SAMPLES), np.random.default_rng(0))
                for _ in range(2)
            )
            if _global_randomness() != before or not all(map(np.array_equal, first, second)):
                raise InputError(
                    "it has randomness or state that does not come from `rng`, so its runs could "
                    "be neither repeated nor resumed. Draw only from `rng`"
                )


def check_growth(
    name: str, trained: tuple[SequenceProblem, int], tested: tuple[SequenceProblem, int]
) -> None:
    """Raise a SourceError if the longest tests have no more tokens than the longest in training."""
    with blaming(name):
        examples = (
            checked_draw(problem, np.full(TRIAL_SAMPLES, length), np.random.default_rng(0))
            for problem, length in (trained, tested)
        )
        short, long = ((each.tokens != ABSENT).sum(axis=1) for each in examples)
    if long.max() <= short.max() and long.sum() <= short.sum():
        raise SourceError(
            "problem",
            name,
            f"has at most {long.max() + 1} tokens at length {tested[1]}, and {short.max() + 1} at "
            f"the training length {trained[1]}, so its tests would say nothing of longer inputs. "
            "Have its examples grow with the length, or lower train_max_length",
        )


def check_attributes(problem: SequenceProblem) -> None:
    """Raise an InputError if the problem's sizes or symbols make no sense."""
    sizes = {"vocab_size": 1, "min_length": 0, "step": 1}
    if problem.max_length is not None:
        sizes["max_length"] = problem.min_length
    for name, least in sizes.items():
        value = getattr(problem, name, None)
        if not isinstance(value, Integral) or int(value) < least:
            raise InputError(f"its {name} is {value!r}, and must be an integer of at least {least}")
    if callable(getattr(problem, "check", None)) and not isinstance(problem, AnswerProblem):
        raise InputError(
            "its method check would judge outputs, and it has no prompts to answer; extend "
            "PromptProblem, or give the method another name"
        )
    names, size = problem.token_names(), problem.vocab_size + len(SPECIAL_TOKENS)
    if len(set(names)) != size or len(" ".join(names).split()) != size:
        raise InputError(
            f"its symbols must be {problem.vocab_size} different words, without spaces, and none "
            f"of them {', '.join(SPECIAL_TOKENS)}"
        )


def checked_draw(problem: SequenceProblem, lengths: Ints, rng: Generator) -> Examples:
    """Draw examples, or raise an InputError if a model could not be trained or scored on them."""
    tokens, targets = map(np.asarray, problem.draw(lengths.copy(), rng))
    if tokens.ndim != 2 or tokens.shape != targets.shape or len(tokens) != len(lengths):
        raise InputError(
            f"its tokens have the shape {tokens.shape} and its targets {targets.shape}; both must "
            f"have the same, with a row for each of the {len(lengths)} lengths"
        )
    highest = problem.token("EOS")
    for role, rows in (("tokens", tokens), ("targets", targets)):
        if rows.dtype.kind != "i":
            raise InputError(
                f"its {role} are of the type {rows.dtype}, and must be signed integers"
            )
        if len(strays := rows[(rows < ABSENT) | (rows > highest)]):
            raise InputError(
                f"its {role} have {strays[0]}, which is above EOS ({highest}) or below 0"
            )
    is_absent, is_scored = tokens == ABSENT, targets != ABSENT
    if (is_absent[:, :-1] > is_absent[:, 1:]).any() or (is_absent & is_scored).any():
        raise InputError("a row of its tokens has ABSENT before another token, or under a target")
    if not is_scored.any(axis=1).all():
        raise InputError("an example has no target, and so would always count as right")
    return Examples(tokens.astype(np.int64), targets.astype(np.int64))


def _global_randomness() -> list[object]:
    """Return the states of the global generators that a problem might draw from by mistake."""
    _, keys, *rest = np.random.get_state()
    states: list[object] = [random.getstate(), np.asarray(keys).tobytes(), rest]
    if torch := sys.modules.get("torch"):
        states.append(torch.get_rng_state().tolist())
    return states


def _cause(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    libraries = (Path(__file__).parents[1], Path(np.__file__).parent)
    places = [
        f" ({path.name}, line {frame.lineno})"
        for frame in traceback.extract_tb(error.__traceback__)
        if (path := Path(frame.filename)).is_file() and not any(map(path.is_relative_to, libraries))
    ]
    return f"{type(error).__name__}: {error}{places[-1] if places else ''}"
