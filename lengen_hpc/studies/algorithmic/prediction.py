"""`lengen predict` for an algorithmic problem: a trained model answers a typed prompt."""

from collections.abc import Sequence

from torch import Tensor, nn

from lengen_hpc.errors import InputError
from lengen_hpc.problems.notation import read_tokens, write_tokens
from lengen_hpc.problems.parts import Part, announcement
from lengen_hpc.studies.algorithmic.batching import InputUse
from lengen_hpc.studies.algorithmic.params import AlgorithmicParams
from lengen_hpc.sweep.task_runner import Prediction, Refused
from lengen_hpc.training.generation import Decoder, prefixes_of
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream

# A model that writes no EOS is stopped after this multiple of the tokens that it could need.
PATIENCE = 2
CUT_OFF = "..."


def answer_with(
    model: nn.Module, params: AlgorithmicParams, parts: Sequence[Part], question: str
) -> Prediction:
    """Return the model's answer to a typed question, together with the right answer if known.

    The answer is decoded greedily up to EOS. Some problems score tokens within one sequence, and
    have no separate answer. For these, the model predicts only the next token.
    """
    part, question = _part_asked(parts, question)
    prompt = read_tokens(part.problem, question)
    model_input, expected = part.model_input(prompt), part.answer_to(prompt, question)
    max_positions = params.max_positions if params.has_last_position else None
    max_tokens = 1
    if part.has_prompts:
        max_tokens = PATIENCE * max(params.max_positions, len(model_input), len(expected or ()))
    written = continuation(
        model,
        part,
        prompt,
        max_tokens,
        InputUse.of_model(model),
        max_positions=max_positions,
        has_random_positions=params.has_random_positions,
    )
    words = [part.vocabulary[token] for token in written]
    if part.has_prompts:
        words = words[:-1] if written[-1] == part.eos else [*words, CUT_OFF]
    text = " ".join(words)
    expected_text = None if expected is None else write_tokens(part.problem, expected)
    if not part.is_judged:
        return Prediction(text, expected_text)
    if part.accepts(model_input, written):
        return Prediction(text, text)
    return Refused(text, expected_text)


def continuation(
    model: nn.Module,
    part: Part,
    prompt: list[int],
    max_tokens: int,
    input_use: InputUse,
    *,
    max_positions: int | None,
    has_random_positions: bool,
) -> list[int]:
    """Return the tokens that the model writes after a prompt, by greedy decoding.

    Decoding ends at EOS, after `max_tokens` tokens, or when `max_positions` positions are used.
    """
    model_input = part.model_input(prompt)
    max_input = len(model_input) + max_tokens - 1
    if max_positions:
        max_input = min(max_input, max_positions)
    if not 0 < len(model_input) <= max_input:
        raise InputError(
            f"this model reads 1 to {max_input} tokens, but the input has {len(model_input)}"
        )
    inputs = input_use.inputs([(part, [prompt])])

    def randomized(count: int) -> Tensor | None:
        return random_positions(count, max_positions, stream(0, "prediction"))

    positions_of = randomized if has_random_positions else prefixes_of(input_use.positions(inputs))
    max_tokens = 1 + max_input - len(model_input)
    return Decoder(model).generate_one(model_input, max_tokens, positions_of, part.eos, inputs)


def _part_asked(parts: Sequence[Part], question: str) -> tuple[Part, str]:
    """Find which problem of a mixture a question is for. Return the problem and the prompt.

    A question may begin with a problem's name: `helper 1 0 1` gives the prompt `1 0 1` to the
    problem `helper`. A question without a name goes to the mixture's first problem.
    """
    first_word, *rest = question.split(maxsplit=1) or [""]
    for part in parts:
        is_name = first_word == part.name and first_word not in part.vocabulary
        if part.name and (is_name or first_word == announcement(part.name)):
            return part, "".join(rest)
    return parts[0], question
