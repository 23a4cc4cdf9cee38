"""The GPUs or cores of a run, which format 1 has only in the label of its hardware."""

import json

import pytest

from lengen_hpc.store.allocation import Allocation
from lengen_hpc.store.task_files import RESULT, read_result


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("local, 1 core", Allocation(unit="core", amount=1)),
        ("SLURM gpu a100, 2 GPUs", Allocation(unit="GPU", amount=2)),
        ("SLURM, 1 GPU for 4 tasks", Allocation(unit="GPU", amount=0.25)),
        (None, None),
    ],
)
def test_a_result_of_format_1_gets_its_allocation_from_its_label(tmp_path, label, expected):
    fields = {"task": "task_0000", "metrics": {}, "evaluation": {}, "submission": 2, "seconds": 1}
    (tmp_path / RESULT).write_text(json.dumps({"format": 1, "hardware": label, **fields}))
    assert read_result(tmp_path).allocation == expected
