"""Plain solvers of the built-in problems, which share no code with them.

They work on lists of symbol names, and raise MalformedError for a prompt that has no answer.
"""

import re
from collections import Counter
from itertools import pairwise


class MalformedError(Exception):
    pass


def require(condition):
    if not condition:
        raise MalformedError


def majority(prompt):
    counts = Counter(prompt)
    winners = [symbol for symbol in counts if counts[symbol] == max(counts.values())]
    require(len(winners) == 1)
    return winners


def interleaved_majority(prompt):
    require(len(prompt) % 3 == 0)
    return majority(prompt[0::3]) + majority(prompt[1::3]) + majority(prompt[2::3])


def parity(prompt):
    require(set(prompt) <= {"0", "1"})
    return ["o" if prompt.count("1") % 2 else "e"]


def binary_addition(prompt):
    operands = re.fullmatch(r"([01]+)\+([01]+)=", "".join(prompt))
    require(operands)
    return list(f"{int(operands[1], 2) + int(operands[2], 2):b}")


def modular_addition(prompt, modulus=5):
    return [str(sum(map(int, prompt)) % modulus)]


def cycle_navigation(prompt):
    require(set(prompt) <= {"left", "stay", "right"})
    return [str((prompt.count("right") - prompt.count("left")) % 5)]


def even_pairs(prompt):
    return [str(sum(a != b for a, b in pairwise(prompt)) % 2)]


def stack_manipulation(prompt):
    require(re.fullmatch("[01]*(POP|PUSH0|PUSH1)*", "".join(prompt)))
    stack = []
    for symbol in prompt:
        stack = stack[1:] if symbol == "POP" else [symbol[-1], *stack]
    return stack


def count(prompt):
    require(len(prompt) == 2)
    first, last = map(int, prompt)
    require(first <= last)
    return [str(number) for number in range(first, last + 1)]


ANSWERS = {
    "binary_majority": majority,
    "majority": majority,
    "interleaved_majority": interleaved_majority,
    "sort": lambda prompt: sorted(prompt, key=int),
    "unique_copy": list,
    "repeat_copy": list,
    "parity": parity,
    "binary_addition": binary_addition,
    "reverse": lambda prompt: prompt[::-1],
    "modular_addition": modular_addition,
    "parity_scratchpad": lambda bits: [str(bits[: n + 1].count("1") % 2) for n in range(len(bits))],
    "cycle_navigation": cycle_navigation,
    "even_pairs": even_pairs,
    "stack_manipulation": stack_manipulation,
    "count": count,
}


def flip_flop(sequence):
    """Return the bit that follows each read, by the read's index."""
    reads, memory = {}, None
    for index, symbol in enumerate(sequence):
        if symbol == "w":
            memory = sequence[index + 1]
        elif symbol == "r":
            reads[index] = memory
    return reads


def recall(sequence, pairs):
    """Return the value of each key that comes back at the start of a slot, by its index."""
    values = dict(zip(sequence[: 2 * pairs : 2], sequence[1 : 2 * pairs : 2], strict=True))
    slots = range(2 * pairs, len(sequence), 2)
    return {index: values[sequence[index]] for index in slots if sequence[index] in values}
