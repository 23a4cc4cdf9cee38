"""Expanding `grid`, `exclude` and `include` into tasks, and `--set` and `--where`."""

import pytest

from lengen_hpc.errors import InputError
from lengen_hpc.spec.blocks import read_where
from lengen_hpc.studies.sorting.params import SortingParams

HEAD = "study: sorting\n"
GRID = f"{HEAD}params: {{max_iters: 100}}\ngrid: {{n_layers: [1, 2], seed: [1, 2]}}\n"


def pairs(loaded):
    return [(task.n_layers, task.seed) for task in loaded.tasks]


def test_the_last_axis_changes_fastest(load):
    assert pairs(load(GRID)) == [(1, 1), (1, 2), (2, 1), (2, 2)]


def test_a_spec_with_no_grid_is_one_task(load):
    assert load(HEAD).tasks == [SortingParams()]


def test_exclude_drops_tasks_that_match_all_keys_of_an_entry(load):
    assert pairs(load(f"{GRID}exclude: [{{n_layers: 2, seed: 1}}]")) == [(1, 1), (1, 2), (2, 2)]
    assert pairs(load(f"{GRID}exclude: {{n_layers: 2, seed: [1, 2]}}")) == [(1, 1), (1, 2)]


def test_exclude_can_remove_an_impossible_combination(load):
    loaded = load(f"{HEAD}grid: {{n_heads: [2, 3]}}\nexclude: [{{n_heads: 3}}]")
    assert [task.n_heads for task in loaded.tasks] == [2]


def test_excluding_everything_is_refused(refusal):
    assert refusal(f"{GRID}exclude: [{{seed: [1, 2]}}]") == [
        "spec.yaml:4: exclude leaves the sweep with no tasks"
    ]


def test_include_adds_a_grid_of_its_own_after_exclude(load):
    loaded = load(f"{GRID}exclude: [{{seed: 2}}]\ninclude: [{{n_layers: 3, seed: [2, 5]}}]")
    assert pairs(loaded) == [(1, 1), (2, 1), (3, 2), (3, 5)]
    assert {task.max_iters for task in loaded.tasks} == {100}


def test_a_task_that_is_written_twice_is_one_task(load):
    loaded = load(f"{HEAD}grid: {{lr: [1e-3, 0.001]}}\ninclude: [{{lr: 1e-3, min_lr: 1e-5}}]")
    assert len(loaded.tasks) == 1


def test_an_axis_with_no_effect_makes_no_more_tasks(load):
    loaded = load(f"{HEAD}grid: {{regime: [fixed, curriculum], curriculum_iters: [10, 20]}}")
    assert [task.regime for task in loaded.tasks] == ["fixed", "curriculum", "curriculum"]


def test_a_huge_grid_is_refused_before_it_is_expanded(refusal):
    values = list(range(1, 201))
    (line,) = refusal(f"{HEAD}grid: {{seed: {values}, n_embd: {values}, max_iters: {values}}}")
    assert "8,000,000 tasks" in line


@pytest.mark.parametrize("text", ["seed=7,8", "seed=[7, 8]", "grid.seed=7, 8"])
def test_set_replaces_an_axis(load, text):
    assert pairs(load(GRID, text)) == [(1, 7), (1, 8), (2, 7), (2, 8)]


def test_set_with_a_list_makes_an_axis(load):
    loaded = load(GRID, "max_iters=200,400", "seed=1", "n_layers=1")
    assert [(task.max_iters, task.warmup_iters) for task in loaded.tasks] == [(200, 2), (400, 4)]


def test_set_equals_an_edit_of_the_file(load):
    edited = load(GRID.replace("100", "500") + "resources: {time: 120, gpus: 0}")
    assert load(GRID, "max_iters=5e2", "resources.time=2h", "gpus=0").spec == edited.spec


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_iter=5", "did you mean max_iters?"),
        ("max_iters", "write it as KEY=VALUE"),
        ("max_iters=", "has no value"),
        ("seed=[1", "not valid YAML"),
        ("batch_size=4,096", "one number or two"),
        ("n_heads=3", "must divide"),
        ("exclude.seed=1", "cannot be set"),
    ],
)
def test_a_bad_set_is_quoted_in_its_error(refusal, text, cause):
    (line,) = refusal(GRID, text)
    assert line.startswith(f"--set {text}: ")
    assert cause in line


def test_where_needs_every_condition_and_any_of_its_values():
    matches = read_where(["seed=1,2", "lr=1e-3", "use_mlp=yes"], "sorting", SortingParams)
    assert matches(SortingParams(seed=2, lr=0.001))
    assert not matches(SortingParams(seed=3, lr=0.001))
    assert not matches(SortingParams(seed=2))


def test_where_refuses_an_unknown_key():
    with pytest.raises(InputError, match=r"--where sed=1: .* did you mean seed"):
        read_where(["sed=1"], "sorting", SortingParams)
