"""Parameters that name code, and their dotted arguments, from the spec to the stored sweep."""

import sys
import textwrap

import pytest

from lengen_hpc.errors import InputError, LengenWarning
from lengen_hpc.policies.where import select_tasks
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.sweep import assumed_defaults, read_sweep, revise_sweep, write_sweep
from messages import mentions

MODELS = """
from dataclasses import dataclass
from enum import Enum

class Kind(Enum):
    FLAT = "flat"
    DEEP = "deep"

@dataclass
class Gate:
    bias: float = 1.0

def small(vocab_size: int, hidden: int = 8): ...
def large(vocab_size: int, hidden: float = 0.5, kind: Kind = Kind.FLAT, gate: Gate = Gate()): ...
def needy(vocab_size: int, sizes: list[int], n_embd: int = 4): ...
def untyped(vocab_size, hidden=8): ...
def no_vocabulary(hidden: int = 8): ...
"""
SPEC = "study: sorting\ngrid: {model: [mine:small, mine:large, transformer]}"


@pytest.fixture(autouse=True)
def write_module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_module(text):
        sys.modules.pop("mine", None)
        sys.path_importer_cache.clear()
        (tmp_path / "mine.py").write_text(textwrap.dedent(text))

    write_module(MODELS)
    yield write_module
    sys.modules.pop("mine", None)


@pytest.fixture
def submit(tmp_path, load):
    """Return a helper that stores a spec's tasks, as `submit` does, and reads the sweep back."""
    folder = SweepFolder(tmp_path, "spec")

    def submit(spec, *overrides):
        stored = read_sweep(folder)
        sweep = revise_sweep(folder, stored, load(spec, *overrides))
        write_sweep(sweep, is_revised=not stored or sweep.version != stored.version)
        return read_sweep(folder)

    return submit


def arguments(params):
    return {key: value for key, value in params.model_dump(mode="json").items() if "." in key}


def test_each_task_has_its_own_models_arguments_with_their_defaults(load):
    assert [arguments(params) for params in load(SPEC).tasks] == [
        {"model.hidden": 8},
        {"model.hidden": 0.5, "model.kind": "flat", "model.gate.bias": 1.0},
        {},
    ]


def test_a_dotted_key_applies_to_the_tasks_that_take_it_in_the_type_that_each_declares(load):
    small, _, large, *others = load(SPEC, "model.hidden=2,3", "model.kind=deep").tasks
    assert len(others) == 2
    assert [repr(getattr(task, "model.hidden")) for task in (small, large)] == ["2", "2.0"]
    assert getattr(large, "model.kind").name == "DEEP"


def test_a_default_that_is_written_out_is_the_same_task_whatever_else_the_sweep_has(load):
    (alone,) = load("study: sorting\nparams: {model: mine:small, model.hidden: 8}").tasks
    assert alone.key() == load(SPEC).tasks[0].key()


def test_the_transformers_settings_make_no_more_tasks_of_another_model(load):
    tasks = load(SPEC, "position=rope,alibi", "n_layers=1,2").tasks
    assert [task.model for task in tasks] == ["mine:small", "mine:large", *["transformer"] * 4]


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (
            "{model: mine:small, model.hiden: 3}",
            "did you mean model.hidden",
        ),
        ("{model.hidden: 3}", "model.hidden is not an argument"),
        ("{model: mine:small, model.hidden: wide}", '"wide", which is not a whole number'),
        ("{model: mine:needy}", "model.sizes: Field required"),
        ("{model: mine:untyped}", "model.hidden needs a type, as in `hidden: int`"),
        ("{model: mine:no_vocabulary}", "with an argument called vocab_size"),
        ("{model: mine:absent, model.hidden: 3}", "module 'mine' has no attribute 'absent'"),
        ("{model: absent:small}", "No module named 'absent'"),
        ("{model: mine.small}", "'lstm' or 'deltanet' (to use your own code, write MODULE:NAME)"),
        ("{position: mine:small}", "must be a subclass of lengen_hpc.training.positions.Positions"),
    ],
)
def test_a_mistake_is_one_line_that_says_where(refusal, rest, message):
    (line,) = refusal(f"study: sorting\nparams: {rest}")
    assert line.startswith("spec.yaml:")
    assert message in line


def test_an_argument_is_refused_where_no_task_that_it_is_set_for_takes_it(refusal):
    (line,) = refusal(f"{SPEC}\ninclude: [{{model: mine:small, model.kind: deep}}]")
    assert line.startswith("spec.yaml:3: model.kind is not an argument")


def test_a_setting_that_does_not_reach_the_model_is_named(load):
    with pytest.warns(LengenWarning) as caught:
        load("study: sorting\nparams: {model: mine:needy, model.sizes: [1, 2], n_embd: 32}")
    unreached, unused = (str(warning.message) for warning in caught)
    assert mentions(unreached, "n_embd", "mine:needy", "model.n_embd")
    assert mentions(unused, "no task", "n_embd")


def test_stored_tasks_keep_their_numbers_and_can_be_selected_by_argument(submit):
    first = submit(SPEC)
    assert submit(SPEC).version == first.version
    sweep = submit(SPEC, "model=mine:large,lstm")
    assert [task.number for task in sweep.tasks] == [1, 3]
    assert submit(SPEC, "model=mine:large,lstm").version == sweep.version
    selected = select_tasks(sweep, ["model.hidden=8"], among=sweep.all_tasks)
    assert [task.number for task in selected] == [0]


def test_a_setting_of_the_transformer_selects_no_other_model(submit):
    assert [task.params.model for task in select_tasks(submit(SPEC), ["position=none"])] == [
        "transformer"
    ]


def test_a_sweep_is_read_whole_without_the_users_code(submit, write_module):
    sweep = submit(SPEC)
    write_module("raise SystemExit")
    for use in ("required", "optional"):
        read = read_sweep(sweep.folder, use)
        assert [task.stored() for task in read.tasks] == [task.stored() for task in sweep.tasks]
        assert [task.number for task in select_tasks(read, ["model.kind=flat"])] == [1]
    read = read_sweep(sweep.folder)
    with pytest.raises(InputError, match='cannot load the model "mine:small": SystemExit'):
        read.study.prepare([task.params for task in read.tasks], sweep.folder.inputs)


def test_a_model_can_be_deleted_once_the_spec_drops_it(submit, write_module):
    submit(SPEC)
    write_module(MODELS.replace("def small", "def tiny"))
    sweep = submit(SPEC.replace("small", "tiny"))
    assert [task.in_spec for task in sweep.all_tasks] == [False, True, True, True]


def test_an_argument_that_a_model_gains_is_assumed_for_its_tasks_alone(submit, write_module):
    submit(SPEC)
    write_module(MODELS.replace("hidden: int = 8)", "hidden: int = 8, depth: int = 2)"))
    sweep = submit(SPEC)
    assert assumed_defaults(sweep.all_tasks) == {("model.depth", "2"): sweep.all_tasks[:1]}


def test_an_argument_that_a_model_loses_is_refused_though_another_has_it(submit, write_module):
    submit(SPEC)
    write_module(MODELS.replace(", hidden: int = 8)", ")"))
    with pytest.raises(InputError, match=r"mine:small has changed .* no longer has model\.hidden"):
        submit(SPEC)
