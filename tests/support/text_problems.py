"""Text problems as a user would write them, for the tests of the pretrained study."""

import random
import zlib

from lengen_hpc.problems import mixture, problem

WORDS = ["red", "green", "blue", "gold", "grey", "pink", "black", "white"]
JUDGED = []
"""Each prompt and output that `any_words` has judged."""
ANSWERS = {}
"""The answer that `told` gives for each prompt."""


@problem()
def copy_words(length, rng):
    words = " ".join(rng.choice(WORDS, length))
    return f"Words: {words}\nCopy:", f" {words}"


def by_chance(prompt, output):
    JUDGED.append((prompt, output))
    return output in prompt or zlib.crc32(output.encode()) % 2 == 0


@problem(check=by_chance)
def any_words(length, rng):
    """Its check accepts half of all outputs. Its prompts vary in length, so they are padded."""
    return copy_words(length + int(rng.integers(4)), rng)


@problem()
def told(length, rng):
    prompt, _ = copy_words(length, rng)
    return prompt, ANSWERS.get(prompt, "0" * 12)


@problem()
def coin_flips(length, rng):
    flips = " ".join(rng.choice(["red", "blue"], length))
    return f"Words: {flips}\nCopy:", f" {flips}"


@problem()
def measured(length, rng, tokenizer, word: str = "red"):
    return f" {word}" * length + "\nCopy:", f" {len(tokenizer(f' {word}').input_ids)}"


@problem()
def two_lines(length, rng):
    return "red " * length, "one\ntwo"


@problem()
def numbers(length, rng):
    return [1] * length, [1]


@problem()
def no_answer(length, rng):
    return "red " * length, " "


@problem()
def unseeded(length, rng):
    return "red " * length, str(random.random())


@problem()
def constant(length, rng):
    return "red", "blue"


@problem(check=lambda prompt, output: False)
def self_denying(length, rng):
    return copy_words(length, rng)


@problem()
def in_set_order(length, rng):
    return " ".join(set(WORDS)) * length, "red"


mixed = mixture({"one": "parity", "other": "reverse"})
