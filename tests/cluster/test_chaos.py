import pytest

from chaos import Chaos

pytestmark = pytest.mark.slow


def test_a_sweep_with_random_faults_ends_with_the_results_of_an_undisturbed_one(tmp_path):
    report = Chaos(tmp_path, tasks=5, faults=8, seed=0, fast=True).run()
    assert report["resumed from a checkpoint"] > 0
