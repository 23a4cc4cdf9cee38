import itertools
from collections import Counter

import pytest

from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.training.streams import stream
from recipes import tiny_recipe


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


def test_a_run_ends_by_scoring_the_lengths_between_training_and_testing(tmp_path):
    lengths = {"train_max_k": 3, "test_min_k": 6, "test_max_k": 6}
    recipe = tiny_recipe("sorting", tmp_path / "task", max_iters=2, eval_every=1, **lengths)
    recipe.train()
    scored = ["".join(row["exact_match_by_length"]) for row in recipe.workspace.rows]
    assert scored == ["236", "23456"]
