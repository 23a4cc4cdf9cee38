"""`lengen predict` for an algorithmic problem: a trained model answers the prompt that is typed."""

import numpy as np
from torch import Tensor

from lengen_hpc.errors import InputError
from lengen_hpc.problems.catalog import named_problem
from lengen_hpc.problems.notation import read_tokens, write_tokens
from lengen_hpc.problems.sequences import (
    ABSENT,
    AnswerProblem,
    Ints,
    PromptProblem,
    SequenceProblem,
)
from lengen_hpc.studies.algorithmic.params import AlgorithmicParams
from lengen_hpc.sweep.study import Prediction
from lengen_hpc.training.decoding import decode
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer

# A model that writes no EOS is stopped after so many times the tokens that it could need.
PATIENCE = 2
CUT_OFF = "..."


def answer_with(model: Transformer, params: AlgorithmicParams, question: str) -> Prediction:
    """Decode greedily up to EOS, or a single token if the problem has no prompts and answers."""
    problem = named_problem(params)
    typed = read_tokens(problem, question)
    if not isinstance(problem, AnswerProblem):
        return Prediction(write_tokens(problem, _continuation(model, params, typed, 1)), None)
    prompts, eos = np.array([typed], dtype=np.int64), problem.token("EOS")
    expected = _expected(problem, prompts, question)
    tokens = problem.lay_out(prompts, prompts[:, :0]).tokens[0].tolist()
    most = PATIENCE * max(params.max_positions, len(tokens), len(expected or ()))
    *answer, last = _continuation(model, params, tokens, most, eos)
    written = write_tokens(problem, answer)
    if last != eos:
        written = f"{write_tokens(problem, [*answer, last])} {CUT_OFF}"
    return Prediction(written, None if expected is None else write_tokens(problem, expected))


def _expected(problem: SequenceProblem, prompts: Ints, question: str) -> list[int] | None:
    if not isinstance(problem, PromptProblem):
        return None
    if (problem.min_length and not prompts.size) or not problem.has_answer(prompts)[0]:
        raise InputError(
            f'"{question.strip()}" has no answer in this problem; `lengen problems` has examples'
        )
    return [token for token in problem.answers(prompts)[0].tolist() if token != ABSENT]


def _continuation(
    model: Transformer,
    params: AlgorithmicParams,
    given: list[int],
    most: int,
    eos: int | None = None,
) -> list[int]:
    """Return the next tokens: up to EOS, `most` of them, or as many as there are positions for."""
    room = len(given) + most - 1
    if params.has_last_position:
        room = min(room, params.max_positions)
    if not 0 < len(given) <= room:
        raise InputError(f"this model reads 1 to {room} tokens, and not {len(given)}")

    def positions_of(count: int) -> Tensor | None:
        return random_positions(count, params.random_positions_below, stream(0, "prediction"))

    return decode(model, given, 1 + room - len(given), positions_of, eos)
