"""A subclass's field overrides our parameter of that name, as anywhere in Python."""

from typing import ClassVar

import pytest
from pydantic import create_model

from lengen_hpc.store.study_changes import read_params
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.loader import load_study
from lengen_hpc.sweep.overriding import clashes
from recipes import run


def with_field(name, field, value):
    study = load_study(name)
    own = {field: (type(value), value)}
    study.params_class = create_model("Mine", __base__=study.params_class, **own)
    return study


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("sorting", "dropout", 0.5),
        ("sorting", "model", "lstm"),
        ("sorting", "model", "own_parts:Gru"),
        ("sorting", "optimizer", "sgd"),
        ("charlm", "block", "geglu"),
        ("charlm", "regime", "mix"),
        ("charlm", "random_offset", True),
        ("addition", "regime", "fixed"),
        ("algorithmic", "schedule", "constant"),
    ],
)
def test_it_does_what_the_same_value_does_in_a_spec(tmp_path, name, field, value):
    mine = run(name, tmp_path / "a", study=with_field(name, field, value))
    stated, plain = run(name, tmp_path / "b", **{field: value}), run(name, tmp_path / "c")
    assert (mine.outcome, mine.params.identity()) == (stated.outcome, stated.params.identity())
    assert mine.outcome != plain.outcome


def test_a_property_or_a_class_variable_overrides_too():
    class Mine(SortingParams):
        block: ClassVar[str] = "geglu"

        @property
        def dropout(self):
            return 0.5

    mine = Mine()
    assert mine.architecture == SortingParams(block="geglu", dropout=0.5).architecture
    assert Mine.model_validate(mine.model_dump(mode="json")) == mine


@pytest.mark.parametrize(
    ("field", "value", "is_clash"),
    [
        *(("precision", 3, True), ("qk_norm", True, True), ("dropout", False, True)),
        *(("model", "big", True), ("optimizer", "lion", True), ("n_layers", "two", True)),
        *(("dropout", 0, False), ("train_k_choices", [2, 16], False), ("model", "a:b", False)),
    ],
)
def test_a_value_that_ours_cannot_have_is_a_clash(field, value, is_clash):
    found = clashes(with_field("sorting", field, value).params_class())
    assert [each.fields for each in found] == [(field,)] * is_clash


def test_a_spec_with_a_clash_is_refused_by_the_fields_name(refusal, tmp_path):
    (tmp_path / "clashing.py").write_text(
        "from lengen_hpc.studies.sorting.params import SortingParams\n"
        "from lengen_hpc.studies.sorting.study import SortingStudy\n"
        "class Mine(SortingParams):\n    train_k_choices: str = 'few'\n"
        "class Study(SortingStudy):\n    params_class = Mine\n"
    )
    (line,) = refusal("study: clashing:Study\ngrid: {seed: [1, 2]}")
    assert "Mine.train_k_choices" in line


def test_it_tells_tasks_apart_even_where_our_code_has_no_use_for_it():
    mine = with_field("sorting", "rope_base", 7).params_class
    assert mine(position="none").key() != mine(position="none", rope_base=8).key()


def test_one_that_a_subclass_gains_is_assumed_for_older_tasks():
    mine = with_field("sorting", "dropout", 0.1).params_class
    assert read_params(mine, {"seed": 1}, {}, {})[1] == {"dropout": "default"}
