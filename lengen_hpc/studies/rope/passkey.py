"""Passkey retrieval (Mohtashami and Jaggi, arXiv 2305.16300): a number hidden among filler."""

import random
import re
from typing import NamedTuple

from tokenizers import Tokenizer

INSTRUCTION = (
    "A pass key is hidden in the text below. Find it and remember it; you will be asked.\n"
)
FILLER = " The road is long. The hills are low. The river runs on. Night follows day."
KEY = " The pass key is {key}. Remember it. {key} is the pass key."
QUESTION = "\nWhat is the pass key? The pass key is"
HIGHEST_KEY = 50_000
ANSWER_TOKENS = 10


class PasskeyTrial(NamedTuple):
    key: int
    depth: float
    """The share of the filler that comes before the key."""


def trials(count: int, seed: int) -> list[PasskeyTrial]:
    """Return `count` passkey trials: random keys, hidden at evenly spaced depths in the filler."""
    rng = random.Random(seed)
    return [
        PasskeyTrial(rng.randint(1, HIGHEST_KEY), (index + 0.5) / count) for index in range(count)
    ]


def prompt(trial: PasskeyTrial, tokenizer: Tokenizer, context: int) -> list[int]:
    """Return the tokens of a trial's prompt, padded so that prompt and answer fill the context."""

    def with_filler(count: int) -> list[int]:
        before = round(count * trial.depth)
        middle = FILLER * before + KEY.format(key=trial.key) + FILLER * (count - before)
        return list(tokenizer.encode(INSTRUCTION + middle + QUESTION).ids)

    room, bare = context - ANSWER_TOKENS, len(with_filler(0))
    count = max(0, (room - bare) // (len(with_filler(1)) - bare))
    while len(tokens := with_filler(count)) > room and count:
        count -= 1
    return tokens


def is_correct(trial: PasskeyTrial, answer: str) -> bool:
    first = re.search(r"[0-9]+", answer)
    return first is not None and int(first[0]) == trial.key
