"""The built-in problems, against the plain solvers of `solvers` and their published sizes."""

import re
from collections import Counter
from itertools import permutations, product
from math import sqrt
from string import ascii_lowercase

import numpy as np
import pytest

import solvers
from lengen_hpc.problems.catalog import PROBLEMS
from lengen_hpc.problems.checks import checked_draw
from lengen_hpc.problems.sequences import ABSENT

RECALL = "multi_query_associative_recall"
WITHOUT_SEPARATOR = {"binary_addition", "count"}
SAMPLES = 4000


def named(problem, rows):
    names = problem.token_names()
    return [{i: names[token] for i, token in enumerate(row) if token != ABSENT} for row in rows]


def draw(problem, lengths):
    """Return each example as its token names, and a dict from column to target name."""
    examples = checked_draw(problem, np.array(lengths), np.random.default_rng(0))
    tokens, targets = (named(problem, rows.tolist()) for rows in examples)
    return [(list(read.values()), scored) for read, scored in zip(tokens, targets, strict=True)]


def mixed(problem, longest=150):
    """Return lengths for one batch: mostly short ones, which have the corner cases."""
    lengths = problem.lengths(0, longest)
    return np.random.default_rng(0).permutation([*lengths, *list(lengths[:8]) * 30]).tolist()


def prompts(name, lengths, **arguments):
    """Return each example's tokens before its answer, without BOS and SEP."""
    return [
        tuple(symbol for symbol in read[1 : min(scored) + 1] if symbol != "SEP")
        for read, scored in draw(PROBLEMS[name](**arguments), lengths)
    ]


def assert_drawn_by(weights, values):
    """Allow each count 5 standard deviations, which chance exceeds about once in a million."""
    counts = Counter(values)
    assert set(counts) <= set(weights)
    for value, weight in weights.items():
        share = weight / sum(weights.values())
        expected = counts.total() * share
        assert abs(counts[value] - expected) <= 5 * sqrt(expected * (1 - share)), value


def evenly(values):
    return dict.fromkeys(values, 1)


def numbers(*bounds):
    return [str(number) for number in range(*bounds)]


def test_every_built_in_problem_has_a_solver():
    assert set(PROBLEMS) == {*solvers.ANSWERS, "flip_flop", RECALL}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {}) for name in solvers.ANSWERS),
        ("modular_addition", {"modulus": 2}),
        ("modular_addition", {"modulus": 97}),
    ],
)
def test_exactly_the_solvers_answer_and_eos_are_scored(name, arguments):
    problem, solve = PROBLEMS[name](**arguments), solvers.ANSWERS[name]
    # Without longer rows beside it, a short one has no spare columns.
    for lengths in (mixed(problem), [problem.min_length] * 20, [150]):
        for length, (read, scored) in zip(lengths, draw(problem, lengths), strict=True):
            prompt = read[1:3] if name == "count" else read[1 : length + 1]
            given = ["BOS", *prompt] if name in WITHOUT_SEPARATOR else ["BOS", *prompt, "SEP"]
            answer = solve(prompt, **arguments)
            assert read == given + answer
            assert scored == dict(enumerate([*answer, "EOS"], start=len(given) - 1))


@pytest.mark.parametrize(
    ("name", "tokens", "positions", "shortest"),
    [
        ("binary_majority", 6, 154, 1),
        ("majority", 30, 154, 1),
        ("interleaved_majority", 6, 156, 3),
        ("sort", 154, 303, 1),
        ("unique_copy", 154, 303, 1),
        ("repeat_copy", 6, 303, 1),
        ("parity", 8, 154, 0),
        ("binary_addition", 8, 300, 4),
    ],
)
def test_huangs_problems_have_the_published_sizes(name, tokens, positions, shortest):
    problem = PROBLEMS[name]()
    assert len(problem.token_names()) == tokens
    assert problem.token_names()[-4:] == ["BOS", "SEP", "EOS", "PAD"]
    assert problem.max_tokens(150) == positions
    assert problem.lengths(0, 50)[0] == shortest


@pytest.mark.parametrize("name", PROBLEMS)
def test_max_tokens_bounds_the_sequences_and_short_ones_reach_it(name):
    problem = PROBLEMS[name]()
    for length in [*problem.lengths(0, 150)[:3], 150]:
        count = 50 if length == 150 or name == RECALL else 500
        tokens, _ = checked_draw(problem, np.full(count, length), np.random.default_rng(1))
        longest, bound = 1 + (tokens != ABSENT).sum(axis=1).max(), problem.max_tokens(length)
        assert longest <= bound if length == 150 else longest == bound


@pytest.mark.parametrize(
    ("name", "length", "symbols"),
    [
        ("repeat_copy", 4, "ab"),
        ("reverse", 4, "01"),
        ("even_pairs", 4, "01"),
        ("modular_addition", 2, numbers(5)),
        ("cycle_navigation", 3, ["left", "stay", "right"]),
    ],
)
def test_independent_symbols_make_every_prompt_equally_likely(name, length, symbols):
    assert_drawn_by(evenly(product(symbols, repeat=length)), prompts(name, [length] * SAMPLES))


def test_majority_draws_all_letters_again_after_a_tie():
    drawn = prompts("majority", [3] * SAMPLES)
    assert_drawn_by(evenly(ascii_lowercase), (prompt[0] for prompt in drawn))
    # Of the untied triples, 3 * 25 have two letters for each that has one.
    assert_drawn_by({1: 1, 2: 75}, (len(set(prompt)) for prompt in drawn))


@pytest.mark.parametrize(
    ("name", "length", "part", "ones"),
    [
        ("parity", 6, slice(None), range(7)),
        ("binary_majority", 5, slice(None), range(6)),
        ("binary_majority", 6, slice(None), [0, 1, 2, 4, 5, 6]),
        *(("interleaved_majority", 12, slice(i, None, 3), [0, 1, 3, 4]) for i in range(3)),
    ],
)
def test_the_number_of_ones_is_uniform_and_so_are_their_places(name, length, part, ones):
    # The longer last row gives the others padding, which must not take part in the shuffle.
    drawn = [prompt[part] for prompt in prompts(name, [length] * SAMPLES + [15])[:-1]]
    assert_drawn_by(evenly(ones), (bits.count("1") for bits in drawn))
    places = (bits.index("1") for bits in drawn if bits.count("1") == 1)
    assert_drawn_by(evenly(range(len(drawn[0]))), places)


def test_the_three_interleaved_majorities_are_independent():
    drawn = prompts("interleaved_majority", [6] * SAMPLES)
    answers = (tuple(solvers.interleaved_majority(prompt)) for prompt in drawn)
    assert_drawn_by(evenly(product("01", repeat=3)), answers)


@pytest.mark.parametrize(
    ("shortest", "longest"), [(1, 50), (3, 50), (51, 100), (101, 150), (4, 11)]
)
def test_interleaved_majority_rounds_lengths_to_multiples_of_3_in_the_range(shortest, longest):
    uniform = range(max(shortest, 3), longest + 1)
    multiples = [n for n in uniform if n % 3 == 0]
    nearest = Counter(min(multiples, key=lambda m: abs(m - n)) for n in uniform)
    problem, rng = PROBLEMS["interleaved_majority"](), np.random.default_rng(0)
    assert_drawn_by(nearest, problem.draw_lengths(shortest, longest, 30_000, rng).tolist())


@pytest.mark.parametrize(
    ("name", "lengths"),
    [
        ("majority", range(1, 51)),
        ("parity", range(51)),
        ("binary_addition", range(4, 51)),
        ("flip_flop", range(4, 51, 2)),
        (RECALL, range(16, 51, 2)),
    ],
)
def test_other_problems_draw_their_lengths_uniformly(name, lengths):
    drawn = PROBLEMS[name]().draw_lengths(0, 50, 30_000, np.random.default_rng(0))
    assert_drawn_by(evenly(lengths), drawn.tolist())


@pytest.mark.parametrize("name", ["sort", "unique_copy"])
def test_distinct_numbers_come_in_any_order(name):
    for prompt in prompts(name, mixed(PROBLEMS[name]())):
        assert len(set(prompt) & set(numbers(150))) == len(prompt)
    drawn = prompts(name, [3] * SAMPLES, vocab_size=4)
    assert_drawn_by(evenly(permutations(numbers(4), 3)), drawn)


def test_operands_have_no_leading_zeros_and_split_the_bits_uniformly():
    for prompt in prompts("binary_addition", mixed(PROBLEMS["binary_addition"]())):
        assert re.fullmatch(r"(0|1[01]*)\+(0|1[01]*)=", "".join(prompt))
    operands = {1: ["0", "1"], 2: ["10", "11"], 3: ["100", "101", "110", "111"]}
    weights = {}
    for size in operands:
        pairs = list(product(operands[size], operands[4 - size]))
        weights |= {f"{a}+{b}=": 1 / len(pairs) for a, b in pairs}
    assert_drawn_by(weights, map("".join, prompts("binary_addition", [6] * SAMPLES)))


@pytest.mark.parametrize(("length", "heights"), [(1, [1]), (2, [1]), (6, [1, 2, 3, 4, 5])])
def test_a_stack_has_a_uniform_height_and_random_bits_and_actions(length, heights):
    drawn = prompts("stack_manipulation", [length] * SAMPLES)
    assert_drawn_by(evenly(heights), (sum(map(str.isdigit, prompt)) for prompt in drawn))
    symbols = [symbol for prompt in drawn for symbol in prompt]
    assert_drawn_by(evenly("01"), filter(str.isdigit, symbols))
    assert_drawn_by(evenly(["POP", "PUSH0", "PUSH1"]), (s for s in symbols if not s.isdigit()))


@pytest.mark.parametrize(("arguments", "size"), [({}, 155), ({"vocab_size": 150}, 150)])
def test_count_spans_n_numbers_anywhere_in_its_range(arguments, size):
    lengths = mixed(PROBLEMS["count"](**arguments))
    assert [int(b) - int(a) + 1 for a, b in prompts("count", lengths, **arguments)] == lengths
    lasts = (last for _, last in prompts("count", [147] * 500, **arguments))
    assert_drawn_by(evenly(numbers(146, size)), lasts)


@pytest.mark.parametrize(
    ("name", "arguments", "longest"),
    [
        ("sort", {"vocab_size": 7}, 7),
        ("unique_copy", {"vocab_size": 7}, 7),
        ("count", {"vocab_size": 7}, 7),
        ("modular_addition", {"modulus": 7}, None),
        (RECALL, {"vocab_size": 7, "pairs": 1}, 6),
    ],
)
def test_arguments_set_the_symbols_and_the_longest_length(name, arguments, longest):
    problem = PROBLEMS[name](**arguments)
    assert problem.token_names()[:-4] == numbers(7)
    assert problem.max_length == longest
    symbols = {symbol for read, _ in draw(problem, [longest or 7] * 50) for symbol in read}
    assert symbols - {"BOS", "SEP"} == set(numbers(7))


@pytest.mark.parametrize("p_ignore", [0, 0.8, 1])
def test_flip_flop_scores_only_the_reads_which_repeat_the_latest_write(p_ignore):
    problem = PROBLEMS["flip_flop"](p_ignore=p_ignore)
    lengths = mixed(problem)
    for length, (read, scored) in zip(lengths, draw(problem, lengths), strict=True):
        assert len(read) == length
        assert re.fullmatch("w[01]([wri][01])*r[01]", "".join(read))
        assert scored == solvers.flip_flop(read) == {i: read[i + 1] for i in scored}


@pytest.mark.parametrize(
    ("arguments", "p"),
    [
        ({}, 0.8),
        ({"p_ignore": 0.1}, 0.1),
        ({"test_p_ignore": 0.98}, 0.98),
        ({"p_ignore": 0.5, "test_p_ignore": 0}, 0),
    ],
)
def test_flip_flop_ignores_with_the_given_probability(arguments, p):
    drawn = [read for read, _ in draw(PROBLEMS["flip_flop"](**arguments), [150] * 200)]
    middle = [read[i : i + 2] for read in drawn for i in range(2, 148, 2)]
    assert_drawn_by({"i": p, "w": (1 - p) / 2, "r": (1 - p) / 2}, (kind for kind, _ in middle))
    assert_drawn_by(evenly("01"), (bit for kind, bit in middle if kind != "r"))


@pytest.mark.parametrize(
    ("arguments", "pairs", "size"),
    [({}, 4, 8192), ({"pairs": 1, "vocab_size": 151}, 1, 151), ({"pairs": 37}, 37, 8192)],
)
def test_recall_scores_each_key_once_with_its_value(arguments, pairs, size):
    problem = PROBLEMS[RECALL](**arguments)
    lengths = mixed(problem)
    assert (min(lengths), problem.vocab_size) == (4 * pairs, size)
    for length, (read, scored) in zip(lengths, draw(problem, lengths), strict=True):
        keys, values = read[0 : 2 * pairs : 2], read[1 : 2 * pairs : 2]
        assert len(read) == length
        assert len(set(keys)) == len(set(values)) == pairs
        assert all(1 <= int(key) < size // 2 for key in keys)
        assert all(size // 2 <= int(value) < size for value in values)
        assert sorted(read[index] for index in scored) == sorted(keys)
        # Filler may equal a key by chance, and is not scored then.
        assert scored.items() <= solvers.recall(read, pairs).items()


def test_recall_draws_keys_values_and_filler_uniformly():
    drawn = draw(PROBLEMS[RECALL](pairs=2, vocab_size=10), [8] * SAMPLES)
    keys, values = zip(*((read[0:4:2], read[1:4:2]) for read, _ in drawn), strict=True)
    assert_drawn_by(evenly(permutations(numbers(1, 5), 2)), map(tuple, keys))
    assert_drawn_by(evenly(permutations(numbers(5, 10), 2)), map(tuple, values))
    assert_drawn_by(evenly(numbers(10)), (read[i] for read, _ in drawn for i in (5, 7)))


def test_recall_draws_slots_by_a_power_law_without_replacement():
    weights = {2 + 2 * slot: slot**-0.99 for slot in range(1, 6)}
    total, chances = sum(weights.values()), Counter()
    for a, b in permutations(weights, 2):
        chances[frozenset([a, b])] += weights[a] * weights[b] / (total - weights[a])
    drawn = draw(PROBLEMS[RECALL](pairs=2, vocab_size=20), [14] * 3 * SAMPLES + [18])[:-1]
    assert_drawn_by(chances, (frozenset(scored) for _, scored in drawn))


@pytest.mark.parametrize(
    ("name", "symbols", "longest"),
    [
        ("binary_majority", "0 1", 5),
        ("majority", "a b z", 4),
        ("interleaved_majority", "0 1", 7),
        ("sort", "0 9 10 149", 3),
        ("parity", "0 1 e o", 3),
        ("binary_addition", "0 1 + =", 5),
        ("cycle_navigation", "left stay right 0 4", 3),
        ("even_pairs", "0 1", 4),
        ("stack_manipulation", "0 1 POP PUSH0 PUSH1", 4),
        ("count", "0 1 154", 3),
    ],
)
def test_any_typed_prompt_is_answered_rightly_or_refused_as_malformed(name, symbols, longest):
    problem = PROBLEMS[name]()
    for length in range(min(problem.min_length, 1), longest + 1):
        for prompt in product(symbols.split(), repeat=length):
            row = np.array([[problem.token(symbol) for symbol in prompt]], dtype=np.int64)
            try:
                expected = solvers.ANSWERS[name](prompt)
            except solvers.MalformedError:
                assert not problem.has_answer(row)[0], prompt
            else:
                assert problem.has_answer(row)[0], prompt
                assert list(named(problem, problem.answers(row))[0].values()) == expected, prompt
