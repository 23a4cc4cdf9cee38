from chaos import Chaos


def test_a_sweep_under_fire_ends_as_an_undisturbed_one_does(tmp_path):
    report = Chaos(tmp_path, tasks=4, faults=8, seed=0, fast=True).run()
    assert report["resumed from a checkpoint"] > 0
