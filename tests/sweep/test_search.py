"""The search for the smallest value that passes, and reading a spec's `search` block."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lengen_hpc.policies.bisection import falls, search, smallest_passing, uncertain_values

LENGTHS = range(4, 17, 2)
SCORES = st.lists(st.floats(0, 1), min_size=1, max_size=4)


def seeds_used(*curve, seeds=4):
    """Run a search, and return how many seeds it used at each value, and its answer.

    Each item of `curve` is one value's score for all seeds, or a list with a score per seed.
    """
    rows = (score if isinstance(score, list) else [score] * seeds for score in curve)
    scores = search(dict(zip(LENGTHS, rows, strict=True)), 0.95).scores
    return {value: len(row) for value, row in scores.items()}, smallest_passing(scores, 0.95)


def test_low_scores_at_the_middle_and_the_largest_value_end_the_search():
    assert seeds_used(0, 0, 0, 0, 0, 0, 0.1) == ({10: 1, 16: 1}, None)


def test_a_model_that_cannot_learn_the_largest_value_does_not_hide_a_smaller_one():
    assert seeds_used(0.3, 0.8, 1, 1, 1, 0, 0)[1] == 8
    assert seeds_used(0, 0, 0.3, 0.8, 1, 0.6, 0)[1] == 12


def test_a_clear_step_is_found_by_halving_with_one_seed_a_value():
    assert seeds_used(0, 0, 0, 0.3, 1, 1, 1) == ({10: 1, 16: 1, 12: 1}, 12)


def test_more_seeds_run_only_where_the_answer_is_uncertain_and_they_can_change_it():
    used, answer = seeds_used(0, 0.2, [0.96, 0.92, 0.93, 0.94], 1, 1, 1, 1)
    assert (answer, used.pop(8), set(used.values())) == (10, 4, {1})


def test_a_curve_that_passes_and_falls_again_is_followed_and_flagged():
    offered = dict(zip(LENGTHS, [[0], [0.3], [1], [0.85], [0.8], [0.7], [0.5]], strict=True))
    scores = search(offered, 0.95).scores
    assert smallest_passing(scores, 0.95) == 8
    assert [value for value, _ in falls(scores)] == [10, 12, 16]


@given(st.lists(st.sampled_from([0, 0.3, 0.7, 0.94, 0.95, 0.99, 1]), min_size=1, max_size=12))
def test_on_a_rising_curve_without_noise_the_search_agrees_with_the_grid(means):
    offered = {value: [mean] * 3 for value, mean in enumerate(sorted(means))}
    scores = search(offered, 0.95).scores
    assert smallest_passing(scores, 0.95) == smallest_passing(offered, 0.95)
    assert not list(falls(scores))


@given(st.lists(SCORES, min_size=1, max_size=7), st.randoms())
def test_the_search_asks_for_the_same_runs_in_whatever_order_they_finish(rows, rng):
    whole = dict(enumerate(rows))
    known = {value: [None] * len(row) for value, row in whole.items()}
    while waiting := search(known, 0.95).waiting_for:
        value, seed = rng.choice(waiting)
        known[value][seed] = whole[value][seed]
    ended = search(known, 0.95)
    assert ended == search(whole, 0.95)
    finished = {
        value: [score for score in row if score is not None] for value, row in known.items()
    }
    assert ended.scores == {value: row for value, row in finished.items() if row}
    assert all(
        ended.scores[value] == whole[value] for value in uncertain_values(ended.scores, 0.95)
    )


def test_a_search_keeps_the_grids_tasks_and_takes_the_studys_axis(load):
    grid = "study: sorting\ngrid: {train_max_k: [4, 8], seed: [1, 2]}\n"
    loaded = load(grid + "search: {threshold: 0.9}")
    assert loaded.tasks == load(grid).tasks
    assert tuple(loaded.spec.search.model_dump().values()) == ("train_max_k", "gen_em", 0.9)
    assert load(grid, "search.threshold=0.9").spec == loaded.spec
    assert load(grid + "search: {}", "search=null").spec == load(grid).spec


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("sorting\nsearch: {}", "grid must list"),
        ("sorting\ngrid: {regime: [mix]}\nsearch: {axis: regime}", "whose values have no order"),
        ("sorting\ngrid: {seed: [1, 2]}\nsearch: {axis: seed}", "whose values have no order"),
        ("sorting\ngrid: {train_max_k: 4}\nsearch: {threshold: 95}", "must be below 1"),
        ("sorting\ngrid: {train_max_k: 4}\nsearch: {treshold: 0.9}", "did you mean threshold?"),
        ("addition\nsearch: {}", "search needs an axis and a metric"),
    ],
)
def test_a_search_that_cannot_work_is_refused(refusal, text, complaint):
    (line,) = refusal(f"study: {text}")
    assert complaint in line
