"""Notebook helpers: draw a problem's examples, have a model answer them, and score by length.

All three functions take these arguments:

- `problem`: the name of a built-in problem, a `module:name`, or your function, class or mixture.
- `arguments`: the problem's parameters, without the prefix `problem.` that they have in a spec.
- `part`: for a mixture of problems, the name of the one to use. The default is the first.

Prompts and answers are lists of integers, numbered as the problem itself numbers its symbols.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.problems.catalog import parts_of, problem_arguments
from lengen_hpc.problems.parts import Part, inputs_and_answers
from lengen_hpc.problems.sequences import ABSENT
from lengen_hpc.studies.algorithmic.batching import Batching, InputUse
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
    """If the problem scores tokens inside one sequence, `prompt` is that sequence. `answer` then
    has the target after each token, or ABSENT where nothing is scored."""


def examples(
    problem: Any,
    length: int,
    count: int = 1,
    *,
    seed: int = 0,
    arguments: Arguments = None,
    part: str | None = None,
) -> list[Example]:
    """Draw `count` examples of the problem at one length, each with its prompt and its answer."""
    chosen = _part(problem, arguments, part)
    _check_sizes(chosen, [length], count)
    drawn = chosen.draw(np.full(count, length), np.random.default_rng(seed))
    if chosen.has_prompts:
        return [
            Example(chosen.prompt_in(model_input), chosen.problem_tokens(answer[:-1]))
            for model_input, answer in inputs_and_answers(drawn)
        ]
    all_tokens = np.array([chosen.problem_tokens(row) for row in drawn.tokens.tolist()])
    all_targets = np.array([chosen.problem_tokens(row) for row in drawn.targets.tolist()])
    return [
        Example(tokens[tokens != ABSENT].tolist(), targets[tokens != ABSENT].tolist())
        for tokens, targets in zip(all_tokens, all_targets, strict=True)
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

    An output is None if the model writes no EOS within `max_tokens` tokens, or if it writes a token
    that is not a symbol of the problem.
    """
    chosen = _part(problem, arguments, part)
    if not chosen.has_prompts:
        raise InputError(
            f"{chosen.source} scores tokens inside a sequence, and has no prompts to answer; use "
            "score_by_length instead of generate"
        )
    if min(max_tokens, batch_size) < 1:
        raise InputError("max_tokens and batch_size must be at least 1")
    prompt_lists = [list(map(int, prompt)) for prompt in prompts]
    model = _checked_model(model, chosen)
    input_use = InputUse.of_model(model)
    random_below = getattr(model, "random_positions_below", None)
    written: list[list[int]] = []
    with in_eval_mode(model):
        if random_below:
            for prompt in prompt_lists:
                output = continuation(
                    model,
                    chosen,
                    prompt,
                    max_tokens,
                    input_use,
                    max_positions=random_below,
                    has_random_positions=True,
                )
                written.append(output)
        else:
            decoder = Decoder(model, use_cache=use_cache)
            for start in range(0, len(prompt_lists), batch_size):
                of_batch = prompt_lists[start : start + batch_size]
                rows = [torch.tensor(chosen.model_input(prompt)) for prompt in of_batch]
                padded = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=ABSENT)
                inputs = input_use.inputs([(chosen, of_batch)])
                positions = input_use.positions(inputs)
                outputs = decoder.generate(padded, max_tokens, chosen.eos, positions, inputs)
                written += outputs.tolist()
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
    """Score a model at each length, and return a table with one row per length.

    The columns are `length`, `em` (exact match) and `token_acc` (token accuracy). To get the test
    samples that the model's sweep used, pass the `seed` that the model was trained with.
    """
    chosen, lengths = _part(problem, arguments, part), list(map(int, lengths))
    _check_sizes(chosen, lengths, samples)
    model = _checked_model(model, chosen)
    random_below = getattr(model, "random_positions_below", None)
    batching = Batching(
        seed=seed,
        max_positions=random_below,
        are_random=bool(random_below),
        max_output_ratio=max_output_ratio,
        input_use=InputUse.of_model(model),
    )
    rows = []
    with in_eval_mode(model), seeded_global_rngs(0, "scoring"):
        evaluator = Evaluator(model, micro_batch_size, fast=True)
        for length in lengths:
            score = evaluator.score(batching.test_batches(chosen, length, samples), Accuracy())
            rows.append((length, score.exact_match, score.token_accuracy))
    return pd.DataFrame(rows, columns=["length", "em", "token_acc"])


def _part(problem: Any, arguments: Arguments, part_name: str | None) -> Part:
    name = problem if isinstance(problem, str) else getattr(problem, "__name__", "the problem")
    if is_import_path(problem):
        problem = load_own("problem", problem, lambda definition: definition)
    argument_names = [argument.name for argument in problem_arguments(problem)]
    for key in arguments or ():
        if key not in argument_names:
            hint = suggestion(key, argument_names) if argument_names else "it has none"
            raise InputError(f"{key} is not an argument of {name}; {hint}")
    parts = {part.name: part for part in parts_of(problem, name, arguments or {})}
    if part_name is not None and part_name not in parts:
        hint = (
            "the problem is not a mixture, so omit `part`"
            if "" in parts
            else suggestion(part_name, parts)
        )
        raise InputError(f"{name} has no part {part_name}; {hint}")
    return parts[part_name or next(iter(parts))]


def _check_sizes(part: Part, lengths: Sequence[int], count: int) -> None:
    problem = part.problem
    if count < 1:
        raise InputError(f"the number of examples must be at least 1, but is {count}")
    for length in lengths:
        if not problem.lengths(length, min(length, problem.max_length or length)):
            raise InputError(
                f"{part.source} has no length {length}; it has {problem.describe_lengths()}"
            )


def _checked_model(model: nn.Module, part: Part) -> nn.Module:
    """Return a built-in `Transformer` unchanged, and wrap any other model in a `TokenModel`.

    Raise an InputError if the transformer's vocabulary size differs from the problem's.
    """
    size = len(part.vocabulary)
    if not isinstance(model, Transformer):
        return TokenModel(model, type(model).__name__, size)
    if model.architecture.vocab_size != size:
        raise InputError(
            f"the model has {model.architecture.vocab_size} tokens, and {part.source} has {size}; "
            "give the problem and the arguments that the model was trained with"
        )
    return model
