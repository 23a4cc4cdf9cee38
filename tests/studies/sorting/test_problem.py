import itertools
from collections import Counter

import pytest

from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.training.streams import stream


@pytest.mark.parametrize("allow_duplicates", [False, True])
def test_a_sample_is_numbers_a_separator_and_the_numbers_sorted(allow_duplicates):
    batch = Sorting(8, allow_duplicates).draw(4, 200, stream(0, "test"))
    tokens, answers = batch.tokens, batch.targets
    for row, answer in zip(tokens.tolist(), answers.tolist(), strict=True):
        assert answer == sorted(row[:4])
        assert row[4:] == [8, *answer[:-1]]
    assert set(tokens[:, 0].tolist()) == set(range(8))
    assert any(len(set(answer)) < 4 for answer in answers.tolist()) is allow_duplicates


@pytest.mark.parametrize(("vocab_n", "length"), [(5, 1), (5, 3), (4, 4)])
def test_every_list_of_distinct_numbers_is_equally_likely(vocab_n, length):
    lists = set(itertools.permutations(range(vocab_n), length))
    tokens = Sorting(vocab_n).draw(length, 1000 * len(lists), stream(0, "test")).tokens
    counts = Counter(map(tuple, tokens[:, :length].tolist()))
    assert counts.keys() == lists
    assert all(abs(count - 1000) < 4 * 1000**0.5 for count in counts.values())
