"""The parts of the study that need no model."""

import math

import pytest
import torch

pytest.importorskip("tokenizers")

from lengen_hpc.studies.rope import passkey
from lengen_hpc.studies.rope.evolution import search
from lengen_hpc.studies.rope.longppl import key_spans, key_tokens
from lengen_hpc.studies.rope.passages import Passage, split_documents


def test_a_key_token_is_likely_from_the_whole_text_and_much_less_so_from_a_short_context():
    # Each token's log probability from the whole text, and from a short context.
    chances = {5: (-0.1, -5.0), 6: (-2.1, -9.0), 7: (-0.1, -2.0), 8: (-1.9, -4.0)}
    passage = Passage("x" * 9, list(range(9)), [(index, index + 1) for index in range(9)])
    windows = []

    def judge(tokens, start):
        windows.append((tokens[0], tokens[start], tokens[-1]))
        is_short = len(windows) > 1
        return torch.tensor([chances.get(token, (0, 0))[is_short] for token in tokens[start:]])

    assert key_spans(passage, judge, short_context=4, stride=2) == [(5, 6), (8, 9)]
    assert windows == [(0, 4, 8), (0, 4, 5), (2, 6, 7), (4, 8, 8)]


def test_key_tokens_carry_over_to_another_tokenizer_by_their_characters():
    passage = Passage("abcdefghij", [0] * 6, [(0, 0), (0, 2), (2, 3), (3, 6), (6, 8), (8, 10)])
    assert key_tokens(passage, [(2, 5), (5, 7)]) == [2, 3]


def test_each_document_gives_its_own_passages():
    assert split_documents("abcdef\0ghij", 2) == ["abc", "def", "gh", "ij"]


def test_passkey_depths_are_even_and_the_first_integer_decides():
    assert [trial.depth for trial in passkey.trials(5, seed=0)] == [0.1, 0.3, 0.5, 0.7, 0.9]
    answers = [" 417. Remember", "is 417", " 4170", " 3, 417", " the key"]
    verdicts = [passkey.is_correct(passkey.PasskeyTrial(417, 0.5), answer) for answer in answers]
    assert verdicts == [True, True, False, False, False]


def test_the_search_keeps_to_its_bounds_and_budget_and_closes_in():
    target = [1, 1, 1.5, 2, 4, 5]

    def distance(factors):
        return math.dist(factors, target)

    starts = [[1, 1, 2, 3, 4, 4], [4] * 6]
    tried = search(distance, starts, highest=5, budget=200, seed=0)
    assert len(tried) == 200
    assert [list(factors) for factors in tried][:2] == starts
    assert all(
        list(factors) == sorted(factors) and 1 <= factors[0] <= factors[-1] <= 5
        for factors in tried
    )
    assert min(tried.values()) < distance(starts[0]) / 5
    assert tried == search(distance, starts, highest=5, budget=200, seed=0)


def test_the_search_ends_where_there_are_fewer_candidates_than_its_budget():
    assert search(lambda _: math.nan, [[1, 1]], highest=1, budget=5, seed=0) == {(1, 1): math.inf}
