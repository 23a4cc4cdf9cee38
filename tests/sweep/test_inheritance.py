"""A spec that builds on another spec with `extends`."""

import pytest

from messages import mentions

BASE = """name: base
study: sorting
params: {max_iters: 100, lr: 1e-3}
grid:
  n_layers: [1, 2]
  seed: [1, 2]
resources: {cpus: 2, time: 2h}
"""


@pytest.fixture(autouse=True)
def base(tmp_path):
    (tmp_path / "bases").mkdir()
    (tmp_path / "bases/a.yaml").write_text(BASE)
    return tmp_path / "bases/a.yaml"


def rows(loaded):
    return [(task.n_layers, task.seed, task.lr) for task in loaded.tasks]


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("grid: {n_layers: [3]}", [(3, 1, 1e-3), (3, 2, 1e-3)]),
        ("params: {n_layers: 3, lr: 1}", [(3, 1, 1), (3, 2, 1)]),
        ("params: {seed: 7}\ngrid: {lr: [1, 2]}", [(1, 7, 1), (1, 7, 2), (2, 7, 1), (2, 7, 2)]),
        ("grid: {a: [{n_layers: 4, lr: 1}]}", [(4, 1, 1), (4, 2, 1)]),
        ("params: {seed: 1}\nrandom: {count: 1, params: {lr: [5]}}", [(1, 1, 5), (2, 1, 5)]),
    ],
)
def test_a_key_replaces_that_key_in_any_block_of_the_base(load, own, expected):
    loaded = load(f"extends: bases/a.yaml\n{own}")
    assert rows(loaded) == expected
    assert {task.max_iters for task in loaded.tasks} == {100}


def test_resources_are_merged_and_the_name_is_not_inherited(load, base):
    base.with_name("b.yaml").write_text("extends: a.yaml\nresources: {cpus: 4}")
    loaded = load("extends: bases/b.yaml", "seed=9")
    assert (loaded.name, loaded.spec.resources.cpus, loaded.spec.resources.time) == ("spec", 4, 120)
    assert rows(loaded) == [(1, 9, 1e-3), (2, 9, 1e-3)]


def test_an_error_names_the_file_that_has_it(refusal, base):
    base.write_text(BASE.replace("n_layers", "n_layer"))
    assert [line.partition(": ")[0] for line in refusal("extends: bases/a.yaml\nsed: 1")] == [
        "bases/a.yaml:5",
        "spec.yaml:2",
    ]


def test_a_loop_or_a_missing_file_is_refused(refusal, base):
    base.write_text("extends: ../spec.yaml")
    (line,) = refusal("extends: bases/a.yaml")
    assert mentions(line, "bases/a.yaml:1:", "loop", "bases/../spec.yaml")
    (line,) = refusal("\nextends: a.yaml")
    assert mentions(line, "spec.yaml:2:", "no file a.yaml")
    assert refusal("extends: [a.yaml]") == ["spec.yaml:1: extends takes the path of one file"]
