"""`lengen predict` for sorting: a trained model sorts the numbers that a person types."""

import re

from lengen_hpc.errors import InputError, warn
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.task_runner import Prediction
from lengen_hpc.training.generation import Decoder, prefixes_of
from lengen_hpc.training.positions import random_positions
from lengen_hpc.training.streams import stream
from lengen_hpc.training.transformer import Transformer


def sort_with(model: Transformer, params: SortingParams, question: str) -> Prediction:
    """Have the model sort the numbers in `question`, by greedy decoding."""
    numbers = _read_numbers(question, params)
    rng = stream(0, "prediction")
    positions = random_positions(2 * len(numbers), params.random_positions_below, rng)
    separator = params.vocab_n
    prompt = [*numbers, separator]
    tokens = Decoder(model).generate_one(prompt, len(numbers), prefixes_of(positions))
    written = ["SEP" if token == separator else str(token) for token in tokens]
    return Prediction(" ".join(written), " ".join(map(str, sorted(numbers))))


def _read_numbers(question: str, params: SortingParams) -> list[int]:
    words = re.findall(r"[^\s,;\[\]]+", question)
    for word in words or [question]:
        if not (re.fullmatch("[0-9]{1,18}", word) and int(word) < params.vocab_n):
            raise InputError(f'"{word}" is not a whole number from 0 to {params.vocab_n - 1}')
    numbers = list(map(int, words))
    if params.has_last_position and 2 * len(numbers) > params.max_positions:
        raise InputError(
            f"this model has positions for {params.max_positions // 2} numbers, but the list has "
            f"{len(numbers)}; give a shorter list"
        )
    if len(set(numbers)) < len(numbers) and not params.allow_duplicates:
        warn(
            "This model has never seen a list that repeats a number, so it may sort this one badly."
        )
    return numbers
