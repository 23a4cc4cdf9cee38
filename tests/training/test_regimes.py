"""Every trained study takes a regime, and keeps its own meaning of `mix`."""

import pytest

from changed_models import changed_study
from lengen_hpc.studies.addition.study import AdditionStudy
from lengen_hpc.studies.charlm.study import CharlmStudy
from lengen_hpc.studies.sorting.study import SortingStudy
from project import TINY_ADDITION, TINY_CHARLM, TINY_SORTING, VERSE
from workspaces import FinishedTask, TrainedTask

SHORT = {"max_iters": 40, "curriculum_iters": 20, "eval_every": 0, "eval_samples": 2}
SHORT |= {"fast_path": "off"}  # So that the model sees each batch whole, and no other batch.
# Each trains on the lengths 2 to 4.
SETTINGS = {
    SortingStudy: TINY_SORTING
    | {"train_max_k": 4, "test_min_k": 5, "test_max_k": 5, "device": "cpu"},
    AdditionStudy: TINY_ADDITION
    | {"train_min_digits": 2, "train_max_digits": 4, "test_max_digits": 4}
    | {"index_hints": False, "position": "none"},
    CharlmStudy: TINY_CHARLM | {"train_min_length": 2, "train_length": 4, "max_positions": 16},
}
PLUS = 10
LENGTHS_IN = {
    SortingStudy: lambda tokens: {tokens.shape[1] // 2},
    AdditionStudy: lambda tokens: {row.index(PLUS) - 1 for row in tokens.tolist()},
    CharlmStudy: lambda tokens: {tokens.shape[1]},
}


def params_of(base, folder, **changes):
    settings = SETTINGS[base] | SHORT | changes
    if base is CharlmStudy:
        (corpus := folder / "verse.txt").write_text(VERSE)
        settings["corpus"] = str(corpus)
    return base.params_class(**settings)


def lengths_of_each_batch(base, folder, regime):
    batches = []

    def note(model, inputs):
        if model.training:
            batches.append(LENGTHS_IN[base](inputs[0]))

    def watched(model):
        model.register_forward_pre_hook(note)
        return model

    FinishedTask(
        changed_study(base, watched)(), params_of(base, folder, regime=regime), folder / "t"
    )
    return batches


@pytest.mark.parametrize("base", SETTINGS)
@pytest.mark.parametrize(
    ("regime", "early", "late"),
    [("fixed", {4}, {4}), ("mix", {2, 3, 4}, {2, 3, 4}), ("curriculum", {2}, {2, 3, 4})],
)
def test_a_regime_decides_the_lengths_that_the_model_sees(tmp_path, base, regime, early, late):
    batches = lengths_of_each_batch(base, tmp_path, regime)
    first = batches[: 5 if regime == "curriculum" else 20]
    assert (set().union(*first), set().union(*batches[20:])) == (early, late)
    mixes_lengths = base is AdditionStudy and regime != "fixed"
    assert (max(map(len, batches)) > 1) is mixes_lengths


@pytest.mark.parametrize("base", [AdditionStudy, CharlmStudy])
def test_a_curriculum_resumes_bit_for_bit(tmp_path, base):
    params = params_of(base, tmp_path, regime="curriculum")
    whole = TrainedTask(base(), params, tmp_path / "whole")
    assert TrainedTask(base(), params, tmp_path / "rest", whole.states[15]).has_weights_of(whole)


@pytest.mark.parametrize(("study", "shortest"), [("addition", "digits"), ("charlm", "length")])
def test_only_what_a_regime_uses_makes_another_task(load, study, shortest):
    grid = (
        f"regime: [fixed, mix, curriculum], train_min_{shortest}: [2, 3], curriculum_iters: [5, 6]"
    )
    assert len(load(f"study: {study}\ngrid: {{{grid}}}").tasks) == 1 + 2 + 4


def test_a_shortest_length_above_the_longest_is_refused_unless_it_is_unused(load, refusal):
    (line,) = refusal("study: charlm\nparams: {regime: mix, train_min_length: 65}")
    assert "train_min_length (65) is above train_length (64)" in line
    assert load("study: addition\nparams: {regime: fixed, train_min_digits: 41}").tasks
