"""The report goes by the parameters that a study declares, whatever they are called."""

import json
import zlib

import pytest

from finished_runs import drawn, made_up_runs
from lengen_hpc import api
from lengen_hpc.report import defaults
from lengen_hpc.report.writing import overview_of
from lengen_hpc.spec.spec import load_content

MODULE = """
from lengen_hpc.sweep.metrics import Metric
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.study import Study

class UsualParams(Params):
    problem: str = "a"
    position: str = "a"
    lr: float = 1
    seed: int = 0

class Usual(Study):
    params_class = UsualParams
    parameter_labels = {"position": "encoding", "problem": "benchmark", "lr": "rate"}
    def run(self, params, workspace): ...
    def declared_metrics(self, params):
        return [Metric("gen_em", "score", "higher"), Metric("fit", "fit", "higher", True)]

class OtherParams(Params):
    dataset: str = "a"
    encoder: str = "a"
    step_size: float = 1
    seed: int = 0

class Undeclared(Usual):
    params_class = OtherParams
    parameter_labels = {"encoder": "encoding", "dataset": "benchmark", "step_size": "rate"}

class Declared(Undeclared):
    method_parameters = ("encoder",)
    problem_parameters = ("dataset",)
    rate_parameters = ("step_size",)
"""
USUAL_NAMES = ("problem", "position", "lr")
OTHER_NAMES = ("dataset", "encoder", "step_size")
VALUES = (["copy", "sort", "add"], ["good", "bad"], [1, 2, 3])


@pytest.fixture
def make(tmp_path, monkeypatch):
    (tmp_path / "declaring.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LENGEN_ROOT", str(tmp_path))

    def make(study, names):
        def outcome(params):
            problem, method, rate = (getattr(params, name) for name in names)
            noise = zlib.crc32(repr((problem, method, rate, params.seed)).encode()) / 2**35
            score = noise + (0.8 if method == "good" else 0.2)
            return {"gen_em": score, "fit": 1 / rate}, {"by_length": {"em": {2: 1, 4: score}}}

        grid = dict(zip(names, VALUES, strict=True)) | {"seed": [0, 1, 2, 3]}
        content = {"study": f"declaring:{study}", "grid": grid}
        return made_up_runs(tmp_path, load_content(content, [], study), outcome)

    return make


def layout_of(figure):
    legends = [text.get_text() for legend in figure.legends for text in legend.texts]
    return [axes.get_title() for axes in figure.axes], legends


def test_other_declared_names_get_the_same_verdict_table_and_figures(make):
    usual, other = make("Usual", USUAL_NAMES), make("Declared", OTHER_NAMES)
    expected, overview = overview_of(usual), overview_of(other)
    assert overview.verdict.command.endswith("--by encoder --across dataset --best-over step_size")
    assert "on 3 problems, good is better than bad" in overview.verdict.summary
    assert overview.verdict.text == expected.verdict.text
    assert json.dumps(overview.verdict.data["pairs"]) == json.dumps(expected.verdict.data["pairs"])
    assert overview.answer.table == expected.answer.table
    by_length = [drawn(defaults.figures(runs))["by_length"] for runs in (usual, other)]
    assert layout_of(by_length[0]) == layout_of(by_length[1])
    best = [
        api.table(study, rows=[method, rate], cols=problem)["best"].tolist()
        for study, (problem, method, rate) in {
            "Usual": USUAL_NAMES,
            "Declared": OTHER_NAMES,
        }.items()
    ]
    assert best[0] == best[1]


def test_a_study_that_declares_no_method_among_its_parameters_gets_no_verdict(make):
    assert overview_of(make("Undeclared", OTHER_NAMES)).verdict is None
