"""Converting between a problem's tokens and the text that a person reads or types."""

import re
from collections.abc import Iterable

from lengen_hpc.errors import InputError
from lengen_hpc.problems.sequences import ABSENT, SequenceProblem

MAX_LISTED = 12
# Text between the spaces, commas and brackets of a pasted list.
WORD = re.compile(r"[^\s,\[\]]+")


def write_tokens(problem: SequenceProblem, tokens: Iterable[int]) -> str:
    names = problem.token_names()
    return " ".join(names[token] for token in tokens if token != ABSENT)


def read_tokens(problem: SequenceProblem, text: str) -> list[int]:
    """Parse text into the problem's tokens. Symbols are separated by spaces or commas.

    If every symbol of the problem is a single character, no separator is needed, as in `10+1=`.
    """
    symbols = problem.token_names()[: problem.vocab_size]
    tokens = {symbol: token for token, symbol in enumerate(symbols)}
    if all(len(symbol) == 1 for symbol in symbols):
        words = [character for character in text if character in tokens or WORD.match(character)]
    else:
        words = []
        for piece in text.split():
            words += [piece] if piece in tokens else WORD.findall(piece)
    if unknown := [word for word in words if word not in tokens]:
        listed = symbols if len(symbols) <= MAX_LISTED else [*symbols[:3], "...", symbols[-1]]
        raise InputError(f'"{unknown[0]}" is not a symbol of this problem: {" ".join(listed)}')
    return [tokens[word] for word in words]
