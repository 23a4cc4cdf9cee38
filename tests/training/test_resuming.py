import collections
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from lengen_hpc.errors import LengenError
from lengen_hpc.training.resuming import TrainingState


def holder(state):
    return SimpleNamespace(state_dict=lambda: state, load_state_dict=state.update)


def test_numpys_numbers_and_arrays_come_back_as_they_were():
    state = {"lr": np.float32(0.1), "step": np.int64(3), "done": np.True_, "mean": np.eye(2)}
    restored = {}
    saved = TrainingState({"part": holder(state)}).save(3)
    assert TrainingState({"part": holder(restored)}).load(saved) == 3
    assert repr(restored) == repr(state)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (collections.deque(), "it holds a collections.deque"),
        (np.array([{}]), "it holds a numpy.dtypes.ObjectDType"),
        (lambda: 0, "pickle"),
    ],
)
def test_a_save_that_could_not_be_read_back_is_refused(value, cause):
    parts = {"model": torch.nn.Linear(1, 1), "tracker": holder({"recent": value})}
    with pytest.raises(LengenError, match=f"tracker cannot be saved .*{cause}"):
        TrainingState(parts).save(1)
