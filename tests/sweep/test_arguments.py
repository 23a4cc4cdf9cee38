"""A function's typed arguments are read from a spec, stored, and passed to the function."""

import math
import sys
from pathlib import Path

import pytest

from lengen_hpc.spec.spec import load_content
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.study_changes import read_params
from lengen_hpc.store.sweep import read_sweep, revise_sweep, write_sweep

MODULE = """
from __future__ import annotations
import enum, math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal
import pydantic
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from pathlib import Path
    from not_installed import Absent

CALLS = []

class Bits(enum.Enum):
    HALF = 16
    FULL = 32

@dataclass
class Optimizer:
    lr: float = 0.1
    min_lr: float | None = None
    def __post_init__(self):
        self.min_lr = self.min_lr or self.lr / 2

class Data(pydantic.BaseModel):
    seed: int = pydantic.Field(0, ge=0)

@dataclass
class Config:
    optim: Optimizer = field(default_factory=Optimizer)
    head: Optimizer = field(default_factory=lambda: Optimizer(lr=7))
    data: Data = field(default_factory=Data)
    widths: list[int] = field(default_factory=lambda: [4, 8])
    device: str = "cuda:1"

def nested(config: Config):
    CALLS.append(config)
    config.widths.append(0)
    return {}

def flat(
    workspace: Absent, optim: Optimizer = Optimizer(), heads: Literal[1, 2] = 1,
    bits: Bits = Bits.FULL, rate: Literal[0.1, "auto", False] = "auto", path: Path = "data",
    weights: dict[int, float] | None = None, extra: dict[str, Any] = {}, limit: int = None,
    shape: tuple[int, str] = (1, "a"), stages: Sequence[list[int]] = (), clip: float = math.inf,
    sizes: list[int] | None = None, count: Absent = 3, act: Callable = math.tanh,
    device: str = "cpu",
) -> Absent:
    CALLS.append(dict(locals()))
    return {}

def unknown(model: Absent): ...
def mistyped(dropout: int = 0.1): ...
"""


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    (tmp_path / "signatures.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("signatures", None)


@pytest.fixture
def calls(tmp_path, load):
    """Return a helper that stores a spec's tasks, runs them, and returns the calls' arguments."""

    def calls(function, text="", *overrides):
        loaded = load(f"study: signatures:{function}\n{text}", *overrides)
        folder = SweepFolder(tmp_path, loaded.name)
        write_sweep(first := revise_sweep(folder, None, loaded), is_revised=True)
        stored = read_sweep(folder)
        for task in stored.tasks:
            stored.study.run(task.params, None)
        assert revise_sweep(folder, stored, loaded).version == first.version
        assert load_content(stored.spec.content(), [], "again").tasks == loaded.tasks
        return sys.modules["signatures"].CALLS

    return calls


@pytest.mark.parametrize(
    "written",
    [
        ["grid: {optim.lr: [1, 4]}"],
        ["grid: {optim: {lr: [1, 4]}}"],
        ["params: {optim: {lr: 9}}", "optim.lr=1,4"],
        ["", "grid.optim.lr=1,4"],
    ],
)
def test_a_nested_dataclass_is_set_by_dotted_keys(calls, written):
    first, second = calls("nested", *written)
    assert [vars(first.optim), vars(second.optim)] == [
        {"lr": 1, "min_lr": 0.5},
        {"lr": 4, "min_lr": 2},
    ]
    assert (second.head.lr, second.widths, second.device) == (7, [4, 8, 0], "cuda:1")


def test_a_nested_seed_is_averaged_over(tmp_path, load):
    loaded = load("study: signatures:nested\ngrid: {data.seed: [1, 2], optim.lr: [1, 2]}")
    assert revise_sweep(SweepFolder(tmp_path, "s"), None, loaded).settings() == ["optim.lr"]


def test_defaults_arrive_as_they_would_in_a_plain_call(calls):
    (call,) = calls("flat")
    expected = {"path": Path("data"), "limit": None, "clip": math.inf, "act": math.tanh}
    expected |= {"count": 3, "device": "cpu", "shape": (1, "a")}
    assert {name: call[name] for name in expected} == expected


def test_each_value_arrives_as_its_type(calls):
    text = """params:
      {heads: 2, bits: 16, rate: 1e-1, path: a/b, weights: {1: 2}, limit: 5, shape: [3, 4],
       count: 4, extra: {lr: 1e-4, n: 010, on: true, name: '7', betas: [0.9, no],
       unset: null},
       stages: [[1, 2], [3]], sizes: [4, 2], clip: inf, device: cuda}"""
    (call,) = calls("flat", text)
    extra = {"lr": 1e-4, "n": 10, "on": True, "name": "7", "betas": [0.9, "no"], "unset": None}
    expected = {"heads": 2, "rate": 0.1, "path": Path("a/b"), "weights": {1: 2.0}, "limit": 5}
    expected |= {"shape": (3, "4"), "count": 4, "extra": extra, "stages": [[1, 2], [3]]}
    expected |= {"sizes": [4, 2], "clip": math.inf, "device": "cuda"}
    assert repr({name: call[name] for name in expected}) == repr(expected)
    assert call["bits"].value == 16


def test_dicts_lists_and_choices_are_axes(calls):
    text = """
    grid: {extra: [{a: 1, b: 2}, {b: 2, a: 1}, {a: 2}], sizes: [null, [1]], bits: [HALF, 32]}
    exclude: [{extra: {a: 2}}, {bits: 32}]"""
    got = [(call["extra"], call["sizes"]) for call in calls("flat", text.replace("\n    ", "\n"))]
    assert got == [({"a": 1, "b": 2}, None), ({"a": 1, "b": 2}, [1])]


def test_a_dataclass_that_was_stored_as_one_value_is_the_same_task(load):
    loaded = load("study: signatures:flat\nparams: {optim.lr: 2, optim.min_lr: 1}")
    values = loaded.tasks[0].model_dump(mode="json")
    stored = {name: value for name, value in values.items() if "." not in name}
    stored["optim"] = {"lr": 2, "min_lr": 1}
    assert read_params(loaded.study.params_class, stored, {}, {}) == (loaded.tasks[0], {})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("flat\nparams: {heads: 3}", 'params.heads is "3", which must be 1 or 2'),
        ("flat\nparams: {heads: true}", "must be 1 or 2"),
        ("flat\nparams: {bits: 8}", "must be 16 or 32"),
        ("flat\nparams: {weights: {1: x}}", 'params.weights.1 is "x", which is not a number'),
        ("flat\nparams: {shape: [1, a, 2]}", "params.shape fails"),
        ("flat\nparams: {optim: {rl: 1}}", "did you mean optim.lr?"),
        ("nested\nparams: {data.seed: -1}", "must be at least 0"),
        ("nested\nparams: {optim.lr: 1, optim: {lr: 2}}", "optim.lr is repeated"),
        ("unknown", "'not_installed'"),
        ("mistyped", "the default of dropout, 0.1, does not fit"),
    ],
)
def test_a_value_or_signature_that_cannot_work_is_refused(refusal, text, complaint):
    (line,) = refusal(f"study: signatures:{text}")
    assert complaint in line
