"""What `aggregate` says of any sweep: by length, each value apart, and readably when it is wide."""

import json
import shlex

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from finished_runs import drawn, made_up_runs, summary_metrics
from lengen_hpc import api
from lengen_hpc.errors import InputError, LengenWarning
from lengen_hpc.report import defaults
from lengen_hpc.report.writing import overview_of, tables_of
from lengen_hpc.store.task_files import METRICS
from messages import mentions, tables_in

MODULE = """
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.study import Study

def run(
    a: int = 0, b: int = 0, c: int = 0, d: int = 0, e: int = 0, f: int = 0, g: int = 0, h: int = 0,
    seed: int = 0,
): ...
def named(length: int = 0, reach: int = 0): ...

class Tabled(Study):
    params_class = Params
    def run(self, params, workspace): ...
    def tables(self, runs): return {"by_length": runs.table[["y"]]}
"""
BY_LENGTH = {"y": 1}, {"by_length": {"em": {"20": 1.0, "40": 0.9, "60": 0.3}}}
EIGHT_AXES = ", ".join(f"{name}: [0, 1]" for name in "abcdefgh")


@pytest.fixture
def sweep(tmp_path, load, monkeypatch):
    (tmp_path / "answered.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LENGEN_ROOT", str(tmp_path))
    return lambda spec, outcome_of: made_up_runs(tmp_path, load(spec, name="it"), outcome_of)


def suite_outcome(score_of):
    def outcome_of(params):
        scores = {2: 1.0, 4: score_of(params)}
        return summary_metrics(scores, 2), {"exact_match_by_length": scores}

    return outcome_of


@pytest.mark.slow
def test_a_function_fills_by_length_and_gets_a_reach_at_any_threshold(sweep, tmp_path):
    sweep("study: answered:run\ngrid: {a: [1, 2]}", lambda _: BY_LENGTH)
    assert api.load("it")["reach"].tolist() == [20, 20]
    assert api.aggregate("it", threshold=0.9).tables["runs"]["reach"].tolist() == [40, 40]
    lines = (tmp_path / "analysis/it/by_length.csv").read_text().splitlines()
    assert lines[:2] == ["task,a,seed,length,metric,value,samples", "task_0000,1,0,20,em,1.0,"]


def test_the_users_names_and_tables_win(sweep):
    runs = sweep("study: answered:named\ngrid: {length: [7, 8]}", lambda _: BY_LENGTH)
    assert tables_of(runs)["by_length"][["length", "run_length"]].iloc[0].tolist() == [7, 20]
    assert api.load("it")[["reach", "run_reach"]].iloc[0].tolist() == [0, 20]
    assert set(api.plot("it").numbers) >= {"length", "run_length"}
    assert list(tables_of(sweep("study: answered:Tabled", lambda _: BY_LENGTH))["by_length"]) == [
        "y"
    ]


@pytest.mark.parametrize("given", [[1, 2], {"em": 1}, {"em": {"long": 1}}, {"em": {"2": "a"}}])
def test_another_kind_of_by_length_is_named_and_costs_no_table(sweep, given):
    runs = sweep("study: answered:run", lambda _: ({"y": 1}, {"by_length": given}))
    with pytest.warns(LengenWarning, match="left out of by_length.csv"):
        assert set(tables_of(runs)) == {"summary", "intervals", "runs"}


def test_a_threshold_with_no_use_is_refused(sweep):
    sweep("study: answered:run", lambda _: ({"y": 1}, {}))
    with pytest.raises(InputError, match="returns no scores"):
        api.aggregate("it", threshold=0.5)


def test_a_finding_gives_each_value_of_the_other_parameters_apart(sweep):
    spec = "study: algorithmic\nparams: {problem: parity, train_max_length: 2}\n"
    spec += "grid: {model: [transformer, lstm], position: [none, rope], lr: [0.1, 0.2]}"

    def score_of(params):
        return 0.05 if params.model == "lstm" else params.lr + (params.position == "rope") / 2

    tables = tables_in(overview_of(sweep(spec, suite_outcome(score_of))).findings)
    by = {text.split()[2]: rows for text, rows in tables.items()}
    assert sorted(by["position"]) == [
        ["learning rate = 0.1", "0.100", "0.600"],
        ["learning rate = 0.2", "0.200", "0.700"],
    ]
    assert by["model"][0] == ["rope, learning rate = 0.2", "0.050", "0.700"]


@pytest.mark.slow
def test_eight_axes_give_a_summary_of_those_that_matter_most(sweep):
    runs = sweep(
        f"study: answered:run\ngrid: {{{EIGHT_AXES}}}",
        lambda p: ({"y": 9 * p.h + 7 * p.b + 5 * p.f + 3 * p.c + 2 * p.g + p.a}, {}),
    )
    figure = drawn(defaults.figures(runs))["summary"]
    assert figure.get_figheight() < 8
    assert mentions(figure.caption, "32 of 256", "h, b, f, c and g")
    where = [word for word in shlex.split(figure.command) if "=" in word]
    assert len(api.plot("it", where=where, hue="b,c,f,g", x="h").numbers) == 32


@pytest.mark.slow
def test_many_values_get_few_ticks_and_few_colours(sweep):
    values = f"grid: {{a: {list(range(200))}}}"
    figures = drawn(defaults.figures(sweep(f"study: answered:run\n{values}", lambda _: BY_LENGTH)))
    assert len(figures["summary"].axes[0].get_xticks()) <= 20
    assert len(figures["by_length"].axes) <= 24
    assert "To stay readable" in figures["by_length"].caption


def test_the_reports_figures_are_those_that_their_commands_draw(sweep):
    runs = sweep(
        "study: answered:run\ngrid: {seed: [0, 1, 2], a: [0, 1]}",
        lambda p: ({"y": p.a + p.seed, "z": 5}, {}),
    )
    for task in runs.sweep.tasks:
        rows = ({"step": n, "y": task.params.a + task.params.seed, "z": n} for n in (1, 2))
        (runs.sweep.path_of(task) / METRICS).write_text("\n".join(map(json.dumps, rows)))
    figures = drawn(defaults.figures(runs))
    assert figures["training"].numbers["mean"].tolist() == [1, 1, 2, 2, 1, 2, 1, 2]
    assert figures["summary"].numbers["mean"].tolist() == [1, 2, 5, 5]
    for figure in figures.values():
        assert [axes.get_title() for axes in figure.axes] == ["y", "z"]
        _, _, name, *words = shlex.split(figure.command)
        flags = {flag[2:]: value for flag, value in zip(words[::2], words[1::2], strict=True)}
        assert api.plot(name, **flags).numbers.equals(figure.numbers)


@pytest.mark.parametrize(
    ("steps", "ticks"),
    [((0, 30_000), ["0", "10k", "20k", "30k"]), ((1, 2), ["1", "2"]), ((7,), ["7"])],
)
def test_steps_get_short_whole_labels(sweep, steps, ticks):
    runs = sweep("study: answered:run\ngrid: {a: [1]}", lambda _: BY_LENGTH)
    rows = "".join(json.dumps({"step": step, "y": 1}) + "\n" for step in steps)
    (runs.sweep.path_of(runs.sweep.tasks[0]) / METRICS).write_text(rows)
    for figure in drawn(defaults.figures(runs))["training"], api.plot("it", x="step", y="y"):
        (axes,) = figure.axes
        low, high = axes.get_xlim()
        labels = axes.get_xticklabels()
        assert [
            label.get_text() for label in labels if low <= label.get_position()[0] <= high
        ] == ticks


@pytest.mark.slow
def test_tensorboard_reads_the_logs_of_unfinished_tasks_once(sweep):
    runs = sweep("study: answered:run\ngrid: {a: [1, 2]}", lambda _: None)
    (folder := runs.sweep.path_of(runs.sweep.tasks[1])).mkdir()
    (folder / METRICS).write_text('{"step": 5, "loss": 2.5, "note": "x"}\n{"step": 9, "loss": 1}\n')
    api.aggregate("it", tensorboard=True)
    (path,) = api.aggregate("it", tensorboard=True).event_files
    assert path.parent.name == "task_0001,a=2"
    events = EventAccumulator(str(path.parent)).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == [(5, 2.5), (9, 1)]
