"""For a notebook: draw a problem's examples, let a model answer them, and score it by length.

`problem` is a built-in one's name, `module:name`, or your function, class or mixture itself.
`arguments` are its parameters without `problem.`, and `part` is a mixture's, by default the first.
Tokens are the problem's own numbers.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.problems.catalog import parts_of, problem_arguments
from lengen_hpc.problems.parts import Part, given_and_answers
from lengen_hpc.problems.sequences import ABSENT
from lengen_hpc.studies.algorithmic.batching import Batching
from lengen_hpc.studies.algorithmic.params import MAX_OUTPUT_RATIO
from lengen_hpc.studies.algorithmic.prediction import continuation
from lengen_hpc.sweep.own_code import is_import_path, load_own
from lengen_hpc.training.devices import in_eval_mode
from lengen_hpc.training.evaluation import Accuracy, Evaluator
from lengen_hpc.training.generation import Decoder
from lengen_hpc.training.global_rngs import seeded_global_rngs
from lengen_hpc.training.token_model import TokenModel
from lengen_hpc.training.transformer import Transformer

Arguments = Mapping[str, Any] | None


class Example(NamedTuple):
    prompt: list[int]
    answer: list[int]
    """Without prompts: the target after each token of `prompt`, or ABSENT if there is none."""


def examples(
    problem: Any,
    length: int,
    count: int = 1,
    *,
    seed: int = 0,
    arguments: Arguments = None,
    part: str | None = None,
) -> list[Example]:
    """Draw examples of one length."""
    chosen = _part(problem, arguments, part)
    _check_sizes(chosen, [length], count)
    drawn = chosen.draw(np.full(count, length), np.random.default_rng(seed))
    if chosen.has_prompts:
        pairs = given_and_answers(drawn)
        return [Example(chosen.prompt_in(it), chosen.own_tokens(to[:-1])) for it, to in pairs]
    rows = (np.array([chosen.own_tokens(row) for row in each.tolist()]) for each in drawn)
    return [
        Example(tokens[tokens != ABSENT].tolist(), targets[tokens != ABSENT].tolist())
        for tokens, targets in zip(*rows, strict=True)
    ]


def generate(
    model: nn.Module,
    problem: Any,
    prompts: Iterable[Sequence[int]],
    *,
    max_tokens: int = 256,
    batch_size: int = 200,
    use_cache: bool = True,
    arguments: Arguments = None,
    part: str | None = None,
) -> list[list[int] | None]:
    """Return the model's greedy output for each prompt, without its EOS.

    It is None if the first `max_tokens` have no EOS, or one of them is no symbol of the problem.
    """
    chosen = _part(problem, arguments, part)
    if not chosen.has_prompts:
        raise InputError(f"{chosen.source} scores tokens inside a sequence, and has no prompts")
    if min(max_tokens, batch_size) < 1:
        raise InputError("max_tokens and batch_size must be at least 1")
    given, written = list(map(chosen.given, prompts)), list[list[int]]()
    with in_eval_mode(model := _fitting(model, chosen)):
        if below := getattr(model, "random_positions_below", None):
            written = [continuation(model, it, max_tokens, chosen.eos, below, True) for it in given]
        decoder = Decoder(model, use_cache=use_cache)
        for first in range(len(written), len(given), batch_size):
            rows = list(map(torch.tensor, given[first : first + batch_size]))
            padded = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=ABSENT)
            written += decoder.generate(padded, max_tokens, chosen.eos).tolist()
    return list(map(chosen.output_in, written))


def score_by_length(
    model: nn.Module,
    problem: Any,
    lengths: Iterable[int],
    samples: int = 200,
    *,
    seed: int = 0,
    max_output_ratio: float = MAX_OUTPUT_RATIO,
    micro_batch_size: int | None = None,
    arguments: Arguments = None,
    part: str | None = None,
) -> pd.DataFrame:
    """Return `length`, `em` and `token_acc`. With a task's `seed`, the samples are that task's."""
    chosen, lengths = _part(problem, arguments, part), list(map(int, lengths))
    _check_sizes(chosen, lengths, samples)
    model = _fitting(model, chosen)
    below = getattr(model, "random_positions_below", None)
    batching = Batching(
        seed=seed, max_positions=below, are_random=bool(below), max_output_ratio=max_output_ratio
    )
    with in_eval_mode(model), seeded_global_rngs(0, "scoring"):
        score = Evaluator(model, micro_batch_size).score
        scores = [score(batching.test_batches(chosen, n, samples), Accuracy()) for n in lengths]
    rows = [(n, it.exact_match, it.token_accuracy) for n, it in zip(lengths, scores, strict=True)]
    return pd.DataFrame(rows, columns=["length", "em", "token_acc"])


def _part(problem: Any, arguments: Arguments, name: str | None) -> Part:
    called = problem if isinstance(problem, str) else getattr(problem, "__name__", "the problem")
    source = load_own("problem", problem, lambda it: it) if is_import_path(problem) else problem
    known = [each.name for each in problem_arguments(source)]
    for key in (key for key in arguments or () if key not in known):
        hint = suggestion(key, known) if known else "it has none"
        raise InputError(f"{key} is not an argument of {called}; {hint}")
    parts = {each.name: each for each in parts_of(source, called, arguments or {})}
    if name is not None and name not in parts:
        hint = "it is no mixture" if "" in parts else suggestion(name, parts)
        raise InputError(f"{called} has no part {name}; {hint}")
    return parts[name or next(iter(parts))]


def _check_sizes(part: Part, lengths: Sequence[int], count: int) -> None:
    problem = part.problem
    if count < 1:
        raise InputError(f"ask for at least 1 example, and not {count}")
    for length in lengths:
        if not problem.lengths(length, min(length, problem.max_length or length)):
            known = problem.describe_lengths()
            raise InputError(f"{part.source} has no length {length}; it has {known}")


def _fitting(model: nn.Module, part: Part) -> nn.Module:
    """Return the model as our code calls it, or raise if it has another vocabulary."""
    size = len(part.vocabulary)
    if not isinstance(model, Transformer):
        return TokenModel(model, type(model).__name__, size)
    if (own := model.architecture.vocab_size) != size:
        raise InputError(
            f"the model has {own} tokens, and {part.source} has {size}; give the problem and the "
            "arguments that it was trained with"
        )
    return model
