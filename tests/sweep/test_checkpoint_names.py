"""A checkpoint's file name holds its task's parameters, and can be read back."""

import pytest

from lengen_hpc.cluster.lookup import read_checkpoint_name
from lengen_hpc.spec.spec import load_spec
from lengen_hpc.sweep.loader import load_study
from project import REPOSITORY


@pytest.mark.parametrize("stem", ["addition", "charlm", "rope"])
def test_every_task_of_a_full_spec_has_its_own_name_which_reads_back(stem):
    loaded = load_spec(REPOSITORY / f"sweeps/{stem}.yaml")
    step = getattr(loaded.tasks[0], "max_iters", None)
    tasks = {loaded.study.names.name(params, "Final", step): params for params in loaded.tasks}
    assert len(tasks) == len(loaded.tasks)
    for name, params in list(tasks.items())[::9]:
        _, study, fields = read_checkpoint_name(name)
        assert (study, fields.pop("prefix"), fields.pop("step", None)) == (stem, "Final", step)
        assert fields.items() <= params.identity().items()
        writers = [task for task in tasks.values() if loaded.study.writes_checkpoint(task, name)]
        assert writers == [params]


@pytest.mark.parametrize(
    ("prefix", "ending", "is_written"),
    [
        ("Final", "seed1337_iters300", True),
        ("Checkpoint", "seed1337_iters100", True),
        ("Final", "seed1337_iters100", False),
        ("Checkpoint", "seed1337_iters301", False),
        ("Final", "seed1_iters300", False),
    ],
)
def test_a_task_knows_its_final_and_kept_checkpoints(prefix, ending, is_written):
    study = load_study("charlm")
    name = f"{prefix}_charlm_d128_H4_L4_poslearned_rand0_train64_{ending}.pt"
    assert study.writes_checkpoint(study.params_class(), name) == is_written


def test_a_name_with_an_impossible_value_is_not_read():
    assert read_checkpoint_name("Final_charlm_dwide_iters3.pt") is None
