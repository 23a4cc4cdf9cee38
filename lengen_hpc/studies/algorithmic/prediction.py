"""`lengen predict` for an algorithmic problem: a trained model answers the prompt that is typed."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from lengen_hpc.errors import InputError
from lengen_hpc.problems.notation import read_tokens
from lengen_hpc.problems.parts import Part, announcement
from lengen_hpc.problems.sequences import ABSENT, PromptProblem
from lengen_hpc.studies.algorithmic.params import AlgorithmicParams
from lengen_hpc.sweep.study import Prediction, Refused
from lengen_hpc.training.decoding import decode
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream

# A model that writes no EOS is stopped after so many times the tokens that it could need.
PATIENCE = 2
CUT_OFF = "..."


def answer_with(
    model: nn.Module, params: AlgorithmicParams, parts: Sequence[Part], question: str
) -> Prediction:
    """Decode greedily up to EOS, or a single token if the problem has no prompts and answers."""
    part, question = _part_asked(parts, question)
    typed = read_tokens(part.problem, question)
    given, expected = part.given(typed), _expected(part, typed, question)
    limit = params.max_positions if params.has_last_position else None
    most = PATIENCE * max(params.max_positions, len(given), len(expected or ()))
    most = most if part.has_prompts else 1
    written = continuation(model, given, most, part.eos, limit, params.has_random_positions)
    words = [part.vocabulary[token] for token in written]
    if part.has_prompts:
        words = words[:-1] if written[-1] == part.eos else [*words, CUT_OFF]
    text = " ".join(words)
    if part.is_judged and part.accepts(given, written):
        return Prediction(text, text)
    kind = Refused if part.is_judged else Prediction
    return kind(text, None if expected is None else " ".join(expected))


def continuation(
    model: nn.Module, given: list[int], most: int, eos: int, limit: int | None, are_random: bool
) -> list[int]:
    """Return the next tokens: up to EOS, `most` of them, or until `limit` positions are used."""
    room = len(given) + most - 1
    room = min(room, limit or room)
    if not 0 < len(given) <= room:
        raise InputError(f"this model reads 1 to {room} tokens, and not {len(given)}")

    def positions_of(count: int) -> Tensor | None:
        return random_positions(count, limit if are_random else None, stream(0, "prediction"))

    return decode(model, given, 1 + room - len(given), positions_of, eos)


def _part_asked(parts: Sequence[Part], question: str) -> tuple[Part, str]:
    """Return the part that the question's first word names, or else the first, and the rest."""
    first, *rest = question.split(maxsplit=1) or [""]
    for part in filter(lambda part: part.name, parts):
        is_name = first == part.name and first not in part.vocabulary
        if is_name or first == announcement(part.name):
            return part, "".join(rest)
    return parts[0], question


def _expected(part: Part, typed: list[int], question: str) -> list[str] | None:
    if not isinstance(problem := part.problem, PromptProblem):
        return None
    prompts, names = np.array([typed], dtype=np.int64), problem.token_names()
    if (problem.min_length and not typed) or not problem.has_answer(prompts)[0]:
        raise InputError(
            f'"{question.strip()}" has no answer in this problem; `lengen problems` has examples'
        )
    return [names[token] for token in problem.answers(prompts)[0].tolist() if token != ABSENT]
