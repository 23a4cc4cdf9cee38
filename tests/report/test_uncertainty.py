import math

import numpy as np
import pytest
from scipy import stats

from lengen_hpc.report.statistics import mean_interval, resampled_means, share_interval
from lengen_hpc.report.tables.thresholds import Criterion, shortest_passing

EXACT_MATCH = Criterion("exact match", 0.95)


def test_the_intervals_are_students_and_clopper_and_pearsons():
    scores = np.array([0.9, 0.95, 0.99])
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert mean_interval(scores.mean(), scores.std(), 3) == pytest.approx(tuple(expected))
    assert np.isnan(mean_interval(0.9, 0, 1)).all()
    for passing in range(4):
        expected = stats.binomtest(passing, 3).proportion_ci()
        assert share_interval(passing, 3) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_the_interval_holds_a_normal_mean_95_times_in_100(seeds):
    scores = np.random.default_rng(0).normal(0.9, 0.02, (5000, seeds))
    low, high = mean_interval(scores.mean(axis=1), scores.std(axis=1), seeds)
    assert np.mean((low <= 0.9) & (high >= 0.9)) == pytest.approx(0.95, abs=0.01)


def test_resampling_is_seeded_and_about_as_wide_as_the_interval():
    scores = [0.90, 0.93, 0.95, 0.96, 0.99]
    assert np.array_equal(resampled_means(scores), resampled_means(scores[::-1]))
    interval = mean_interval(np.mean(scores), np.std(scores), 5)
    assert np.quantile(resampled_means(scores), [0.025, 0.975]) == pytest.approx(
        interval, abs=0.005
    )


def test_a_cell_at_the_threshold_makes_the_answer_a_toss_up():
    found = shortest_passing(
        {4: [0.1, 0.11, 0.12], 6: [0.93, 0.95, 0.97], 8: [1, 1, 1], 10: [0.9, 1]}, EXACT_MATCH
    )
    assert (found.length, found.low, found.high) == (6, 6, 8)
    assert 0.4 < found.confidence < 0.7
    assert found.flip_probability == {4: 0, 6: pytest.approx(1 - found.confidence)}


def test_clear_cells_are_sure_and_a_lone_seed_near_the_threshold_gives_no_confidence():
    assert shortest_passing({4: [0.1], 6: [1.0]}, EXACT_MATCH)[:2] == (6, 1)
    assert shortest_passing({4: [0, 0.01, 0]}, EXACT_MATCH)[:2] == (math.inf, 1)
    assert shortest_passing({4: [0.94], 6: [1.0]}, EXACT_MATCH)[:2] == (6, None)
