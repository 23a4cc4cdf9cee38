"""Successive halving, and reading a spec's `tune` block."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lengen_hpc.policies.halving import halve
from lengen_hpc.spec.spec import load_stored
from messages import mentions

GRID = """\
study: algorithmic
params: {problem: sort}
grid: {lr: [1e-3, 2e-3], max_iters: [1, 3], seed: [1, 2], position: [none, rope]}
"""
SCORES = st.lists(st.none() | st.floats(0, 9), min_size=2, max_size=2)


def test_the_best_third_advances_by_its_mean_over_seeds():
    first = {0: [1, 9], 1: [4, 4], 2: [3, 3], 3: [7, 7]}
    rounds = halve(
        {1: first, 3: {0: None, 1: [1, 1], 2: [2, 2], 3: None}, 9: dict.fromkeys(first)}, 3
    )
    assert rounds == [(1, [2, 1, 0, 3], True), (3, [1, 2], True), (9, [1], False)]


def test_a_candidate_with_a_diverged_seed_ranks_after_any_without():
    assert halve({1: {0: [0, None], 1: [None, None], 2: [9, 9]}}, 2)[0].candidates == [2, 0, 1]


def test_the_next_best_goes_on_for_as_long_as_all_before_it_diverge():
    first = {0: [3], 1: [1], 2: [2], 3: [None]}
    assert halve({1: first, 9: {0: None, 1: [None], 2: None, 3: None}}, 4)[-1] == (9, [1, 2], False)
    assert halve({1: first, 9: {0: None, 1: [None], 2: [5], 3: None}}, 4)[-1] == (9, [2, 1], True)
    # A candidate that diverged at the small budget is not worth the large one.
    assert halve({1: first, 9: {0: [None], 1: [None], 2: [None], 3: None}}, 4)[-1].is_complete


@given(st.lists(st.lists(SCORES, min_size=3, max_size=3), min_size=1, max_size=9), st.randoms())
def test_halving_asks_for_the_same_runs_in_whatever_order_they_finish(candidates, rng):
    whole = {budget: dict(enumerate(row[budget] for row in candidates)) for budget in range(3)}
    known = {budget: dict.fromkeys(whole[budget]) for budget in whole}
    while not (last := halve(known, 3)[-1]).is_complete:
        candidate = rng.choice(last.candidates)
        known[last.budget][candidate] = whole[last.budget][candidate]
    rounds = halve(whole, 3)
    assert halve(known, 3) == rounds
    n_finished = [sum(scores is not None for scores in row.values()) for row in known.values()]
    assert n_finished == [len(rung.candidates) for rung in rounds]


@pytest.mark.parametrize(
    ("spec", "by"),
    [
        (GRID + "tune: {over: lr, budget: max_iters}", "min:val_loss"),
        (GRID + "tune: {over: lr, budget: max_iters, by: em_2x}", "max:em_2x"),
        (
            "study: sorting\ngrid: {lr: [1, 2], max_iters: [1, 3]}\n"
            "tune: {over: [lr], budget: max_iters}",
            "max:in_dist_em",
        ),
    ],
)
def test_by_default_tune_chooses_on_the_training_lengths(load, spec, by):
    loaded = load(spec)
    assert loaded.spec.tune.by == by
    assert load_stored(loaded.spec, [], "spec").spec == loaded.spec
    assert load(spec, "tune=null").tasks == loaded.tasks
    assert load(spec, "tune.factor=2").spec.tune.factor == 2


def test_random_draws_are_tuned_together(load, refusal):
    drawn = (
        "random: {count: 4, params: {min_lr: {from: 0, to: 1e-4}, dropout: {from: 0, to: 0.5}}}\n"
    )
    assert load(GRID + drawn + "tune: {over: [min_lr, dropout], budget: max_iters}").spec.tune
    whole = load(GRID + drawn + "tune: {over: [random, lr], budget: max_iters}").spec
    assert whole.tune.over == ["min_lr", "dropout", "lr"]
    assert "no `random` block" in refusal(GRID + "tune: {over: random, budget: max_iters}")[0]
    (line,) = refusal(GRID + drawn + "tune: {over: [min_lr], budget: max_iters}")
    assert mentions(line, "spec.yaml:5:", "also needs dropout")


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("{over: lr, budget: batch_size}", "batch_size, which is not an axis"),
        ("{over: lr, budget: position}", "position, which is not an axis of numbers"),
        ("{over: lr, budget: seed}", "no order"),
        ("{over: lr}", "as in `budget: max_iters`"),
        ("{budget: max_iters}", "as in `over: [lr]`"),
        ("{over: lrr, budget: max_iters}", "did you mean lr"),
        ("{over: seed, budget: max_iters}", "flatter"),
        ("{over: [lr, max_iters], budget: max_iters}", "also the budget"),
        ("{over: lr, budget: max_iters, by: steps}", "'min:steps', or 'max:steps'"),
        ("{over: lr, budget: max_iters, factor: 1}", "at least 2"),
        ("{over: lr, budget: max_iters}\nsearch: {axis: max_iters}", "keep one"),
    ],
)
def test_a_mistake_is_refused_with_its_line(refusal, block, message):
    (line,) = refusal(f"{GRID}tune: {block}")
    assert mentions(line, "spec.yaml:4:", message)
