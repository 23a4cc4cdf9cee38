"""No single draw of randomized positions decides a length's score."""

import pytest
import torch

from changed_models import changed_study
from lengen_hpc.studies.addition.study import AdditionStudy
from lengen_hpc.studies.charlm.study import CharlmStudy
from lengen_hpc.studies.sorting.study import SortingStudy
from project import TINY_ADDITION, TINY_CHARLM, TINY_SORTING, VERSE
from workspaces import FinishedTask

SETTINGS = {
    SortingStudy: TINY_SORTING | {"train_max_k": 2, "test_min_k": 3, "device": "cpu"},
    AdditionStudy: TINY_ADDITION | {"index_hints": False},
    CharlmStudy: TINY_CHARLM | {"batch_size": 64, "max_positions": 64},
}


def last_scoring_passes(base, folder, **changes):
    """Return the tokens and positions of the last five batches that are scored."""
    passes = []

    def note(model, given, named):
        if not model.training:
            passes.append((given[0], named["places"]))

    def watched(model):
        model.register_forward_pre_hook(note, with_kwargs=True)
        return model

    settings = SETTINGS[base] | {"position": "rope", "max_iters": 1, "eval_samples": 45} | changes
    if base is CharlmStudy:
        (corpus := folder.with_name("verse.txt")).write_text(VERSE)
        settings["corpus"] = str(corpus)
    FinishedTask(changed_study(base, watched)(), base.params_class(**settings), folder)
    return passes[-5:]


@pytest.mark.parametrize("base", SETTINGS)
def test_positions_are_drawn_afresh_for_every_ten_samples(tmp_path, base):
    passes = last_scoring_passes(base, tmp_path / "task", randomize_positions=True)
    assert [len(tokens) for tokens, _ in passes] == [10, 10, 10, 10, 5]
    assert len({tuple(places.tolist()) for _, places in passes}) == 5


def test_addition_scores_the_same_sums_with_and_without_randomized_positions(tmp_path):
    def questions(randomized, count):
        folder = tmp_path / str(randomized)
        passes = last_scoring_passes(AdditionStudy, folder, randomize_positions=randomized)
        return sorted(torch.cat([tokens[:, :9] for tokens, _ in passes[-count:]]).tolist())

    assert questions(True, 5) == questions(False, 2)
