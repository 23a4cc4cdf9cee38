"""A problem's tokens as text that a person reads and types."""

import re
from collections.abc import Iterable

from lengen_hpc.errors import InputError
from lengen_hpc.problems.sequences import ABSENT, SequenceProblem

MAX_LISTED = 12
# Anything but what a pasted list has between its items.
WORD = re.compile(r"[^\s,\[\]]+")


def write_tokens(problem: SequenceProblem, tokens: Iterable[int]) -> str:
    names = problem.token_names()
    return " ".join(names[token] for token in tokens if token != ABSENT)


def read_tokens(problem: SequenceProblem, text: str) -> list[int]:
    """Read symbols between spaces or commas. Those of one character may touch, as in `10+1=`."""
    symbols = problem.token_names()[: problem.vocab_size]
    tokens = {symbol: token for token, symbol in enumerate(symbols)}
    if all(len(symbol) == 1 for symbol in symbols):
        words = [each for each in text if each in tokens or WORD.match(each)]
    else:
        words = [
            word for it in text.split() for word in ([it] if it in tokens else WORD.findall(it))
        ]
    if unknown := [word for word in words if word not in tokens]:
        listed = symbols if len(symbols) <= MAX_LISTED else [*symbols[:3], "...", symbols[-1]]
        raise InputError(f'"{unknown[0]}" is not a symbol of this problem: {" ".join(listed)}')
    return [tokens[word] for word in words]
