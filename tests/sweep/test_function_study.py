"""A plain function as a study: its parameters, its results and its default report."""

import dataclasses
import enum
import math
from typing import Annotated, Literal

import numpy as np
import pytest

from finished_runs import drawn, made_up_runs, texts_of
from lengen_hpc.report import defaults
from lengen_hpc.report.tables.export import write_table
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.sweep import read_sweep, revise_sweep, write_sweep
from lengen_hpc.sweep.function_study import FunctionStudy
from lengen_hpc.sweep.params import Params, Role

MODULE = """
import enum

class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"

def run(
    label: str = "", lr: float = 0.1, widths: list[int] = [8], size: Size = Size.SMALL,
    depth: int | None = None, task: str = "copy", seed: int = 0,
): ...
def needs(x: int): ...
def untyped(x=0.5): ...
def gathers(**rest: int): ...
def reserved(key: int = 1): ...
number = 3
"""
TEXTS = ["None", "NA", "1e5", "nan", "null", "010", "true", "$x$", "_y"]


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    (tmp_path / "my_functions.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)


def outcome_of(function, **values):
    study = FunctionStudy(function)
    return study.run(study.params_class(**values), "the workspace")


def test_arguments_are_typed_parameters_and_may_ask_for_the_device_and_workspace():
    def study(
        workspace,
        device,
        x: int,
        kind: Literal["a", "b"] = "a",
        copy: bool = False,
        samples: Annotated[int, Role.EVALUATION] = 5,
    ):
        return {"seen": [workspace, device, x, kind, copy, samples]}

    assert outcome_of(study, x="3").details == {"seen": ["the workspace", "auto", 3, "a", False, 5]}
    assert FunctionStudy(study).params_class(x=3).identity() == {"x": 3, "kind": "a", "copy": False}


def test_the_parameters_may_come_in_one_argument():
    @dataclasses.dataclass
    class Plain:
        x: int = 1

    class Own(Params):
        x: int = 1

    for kind in (Plain, Own):

        def study(params: kind, workspace):
            return {type(params).__name__: params.x}

        assert outcome_of(study, x=2).metrics == {kind.__name__: 2}


def test_whatever_is_returned_is_kept():
    returned = {"count": 3, "mean": np.float32(0.5), "flag": True, "unknown": None}
    others = {"name": "1e5", "curve": np.arange(2), "odd": enum}
    outcome = outcome_of(lambda: returned | others)
    assert outcome.metrics == {"count": 3, "mean": 0.5, "flag": 1, "unknown": None}
    assert outcome.details == {"name": "1e5", "curve": [0, 1], "odd": repr(enum)}
    assert not outcome.diverged
    lost = outcome_of(lambda: {"loss": math.nan})
    assert (lost.metrics, lost.diverged) == ({"loss": None}, True)
    with pytest.raises(TypeError, match="returned float; it must return a dict"):
        outcome_of(lambda: 0.5)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("needs", "x: Field required"),
        ("untyped", "its argument x needs a type, as in `x: float`"),
        ("gathers", "argument rest"),
        ("reserved", "a parameter cannot be called key"),
        ("number", "it is neither a function nor a subclass"),
    ],
)
def test_a_function_that_cannot_be_a_study_is_refused(refusal, name, complaint):
    (line,) = refusal(f"study: my_functions:{name}")
    assert complaint in line


def test_a_flat_list_is_one_value_of_a_list_and_a_nested_one_an_axis(load):
    def widths(text, *overrides):
        return [task.widths for task in load(f"study: my_functions:run\n{text}", *overrides).tasks]

    assert widths("params: {widths: [4, 2]}") == widths("", "widths=4,2") == [[4, 2]]
    assert widths("grid: {widths: [[4, 2], 3]}") == [[4, 2], [3]]
    assert widths("", "widths=[[4, 2], [3]]") == [[4, 2], [3]]
    assert widths("grid: {widths: [[4, 2], [3]]}\nexclude: [{widths: [4, 2]}]") == [[3]]


def test_lists_and_enums_come_back_from_the_manifest_as_the_same_sweep(tmp_path, load):
    loaded = load("study: my_functions:run\ngrid: {widths: [[4, 2], [3]], size: [small, large]}")
    folder = SweepFolder(tmp_path, loaded.name)
    write_sweep(first := revise_sweep(folder, None, loaded), is_revised=True)
    assert revise_sweep(folder, read_sweep(folder), loaded).version == first.version
    runs = made_up_runs(tmp_path, loaded, lambda params: ({"y": 1}, {}))
    assert defaults.tables(runs)["summary"].iloc[0, :2].tolist() == ["[3]", "large"]


def test_the_default_summary_and_figure_average_over_seeds_alone(tmp_path, load):
    grid = "label: [a, b], depth: [10, null, 2], seed: [1, 3]"
    loaded = load(f"study: my_functions:run\ngrid: {{{grid}}}")
    runs = made_up_runs(
        tmp_path, loaded, lambda params: ({"y": (params.depth or 0) + params.seed, "z": None}, {})
    )
    lines = write_table(defaults.tables(runs)["summary"], tmp_path, "summary").read_text().split()
    assert lines[:4] == [
        "label,depth,mean_y,std_y,mean_z,std_z,n_runs,n_y,n_z",
        *("a,2,4.0,1.0,,,2,2,0", "a,10,12.0,1.0,,,2,2,0", "a,null,2.0,1.0,,,2,2,0"),
    ]
    axes = drawn(defaults.figures(runs))["summary"].axes[0]
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["2", "10", "null"]
    assert [list(bars.lines[0].get_ydata()) for bars in axes.containers] == [[4, 12, 2]] * 2


@pytest.mark.parametrize("metrics", [{"y": 1}, {}])
def test_a_sweep_of_seeds_alone_is_one_row(tmp_path, load, metrics):
    loaded = load("study: my_functions:run\ngrid: {seed: [1, 2]}")
    runs = made_up_runs(tmp_path, loaded, lambda params: (metrics, {}))
    assert list(defaults.tables(runs)["summary"]["n_runs"]) == [2]
    assert len(drawn(defaults.figures(runs))["summary"].axes) == len(metrics)


@pytest.mark.parametrize(("others", "prefix"), [("", ""), (", lr: [1, 2]", "label = ")])
def test_text_that_looks_like_something_else_stays_itself(tmp_path, load, others, prefix):
    loaded = load(f"study: my_functions:run\ngrid: {{label: [{', '.join(TEXTS)}]{others}}}")
    runs = made_up_runs(tmp_path, loaded, lambda params: ({"y": 1}, {}))
    for table in (runs.table, defaults.tables(runs)["summary"]):
        written = write_table(table[["label"]], tmp_path, "table").read_text()
        assert set(written.split()[1:]) == set(TEXTS)
    shown = texts_of(drawn(defaults.figures(runs))["summary"])
    assert {prefix + text for text in TEXTS} <= set(shown)


def test_no_column_overwrites_another_of_its_name(tmp_path, load):
    loaded = load("study: my_functions:run")
    runs = made_up_runs(tmp_path, loaded, lambda params: ({"lr": 7, "seconds": 8}, {}))
    columns = ["run_task", "task", "lr", "metric_lr", "seconds", "run_seconds"]
    assert runs.table[columns].iloc[0].tolist() == ["task_0000", "copy", 0.1, 7, 8, 1]
