"""What a mean holds and how it is shown: failed seeds, steps, nulls, spreads and small numbers."""

import json

import pandas as pd
import pytest

from finished_runs import drawn, made_up_runs, texts_of
from lengen_hpc import api
from lengen_hpc.__main__ import COMMANDS
from lengen_hpc.errors import InputError
from lengen_hpc.report import defaults
from lengen_hpc.report.pages.answer import answer_table
from lengen_hpc.report.pages.effects import effect_findings
from lengen_hpc.report.tables.by_length import length_tables
from lengen_hpc.spec.spec import load_content
from lengen_hpc.store.metrics_log import UNALIGNED
from lengen_hpc.store.task_files import ATTEMPTS, METRICS, RESULT, FullResult
from messages import tables_in


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Makes the sweep "s". A task whose score is None has been tried, and has no result."""
    monkeypatch.chdir(tmp_path)

    def make(grid, score_of, rows_of=lambda params: ()):
        loaded = load_content({"command": "run {args}", "grid": grid}, [], "s")

        def outcome_of(params):
            score = score_of(params)
            return score is not None and ({"x": score}, {"by_length": {"em": {"4": score}}})

        runs = made_up_runs(tmp_path, loaded, outcome_of)
        for task in runs.sweep.tasks:
            (folder := runs.sweep.path_of(task) / ATTEMPTS).mkdir(parents=True)
            rows = "".join(json.dumps(row) + "\n" for row in rows_of(task.params))
            folder.with_name(METRICS).write_text(rows)
        return runs

    return make


def test_a_failed_seed_counts_against_its_value(make):
    runs = make(
        {"m": ["a"], "lr": [1, 2, 3], "seed": [1, 2]},
        lambda p: None if (p.lr, p.seed) == (2, 2) or p.lr == 3 else p.lr / 4,
        lambda p: [{"step": 1, "x": p.lr}],
    )
    best = {"best_over": "lr", "best_by": "max:x"}
    assert api.table("s", rows="m", value="x", **best)["lr"].tolist() == [1]
    assert api.plot("s", x="step", y="x", **best).numbers["lr"].tolist() == [1]
    cells = api.table("s", rows="lr", value="max:x")[["n", "n_runs", "best"]].to_numpy().tolist()
    assert cells == [[2, 2, True], [1, 2, False], [0, 2, False]]
    by_length = api.table("s", rows="lr", cols="length", value="em")
    assert by_length[["n", "n_runs", "best"]].to_numpy().tolist() == cells[:2]
    assert answer_table(runs).table.rows[1][1].text("{}*") == "0.500 (n=1 of 2)"


def test_seeds_that_log_at_other_steps_have_one_mean_curve(make):
    def rows_of(params):
        steps = range(100 + 7 * params.seed, 500, 100)
        return [{"step": step, "x": step + 1000 * params.seed} for step in steps]

    make({"seed": [0, 1, 2]}, lambda _: 1, rows_of)
    figure = api.plot("s", x="step")
    expected = [[step, step + 1000, 1000, 3] for step in (114, 214, 314, 400)]
    assert figure.numbers[["step", "mean", "std", "n"]].round(9).to_numpy().tolist() == expected
    assert "interpolated to common steps" in figure.caption


def test_a_resumed_curve_without_steps_is_left_out_and_the_caption_says_so(make):
    make(
        {"seed": [0, 1, 2]},
        lambda _: 1,
        lambda p: [{"step": 1, "x": p.seed, UNALIGNED: ["x"] if p.seed == 2 else []}],
    )
    figure = api.plot("s", x="step")
    assert figure.numbers[["mean", "n", "n_runs"]].to_numpy().tolist() == [[0.5, 2, 3]]
    assert "leaves out 1 resumed run" in figure.caption


def test_a_curve_of_an_old_test_says_so(make):
    runs = make({"seed": [0]}, lambda _: 1, lambda _: [{"step": 1, "x": 1, "loss": 1}])
    result = FullResult.read(path := runs.sweep.path_of(runs.sweep.tasks[0]) / RESULT)
    result.log_evaluation = {"test_max_length": 6}
    result.write(path)
    said = "shows the old test, with test_max_length = 6"
    assert [said in api.plot("s", x="step", y=metric).caption for metric in ("x", "loss")] == [
        True,
        False,
    ]
    runs.finished[0][1].log_evaluation = result.log_evaluation
    assert said in drawn(defaults.figures(runs))["training"].caption


def test_a_null_is_a_value_and_not_no_effect(tmp_path):
    entries = [
        {"clip_norm": 1, "position": "none"},
        {"clip_norm": None, "position": ["none", "rope"]},
    ]
    params = {"problem": "parity", "train_max_length": 3}
    loaded = load_content({"study": "algorithmic", "params": params, "include": entries}, [], "s")
    details = {"exact_match_by_length": {"4": 0.5}}
    runs = made_up_runs(tmp_path, loaded, lambda _: ({"gen_em": 0.5, "steps": 1}, details))
    assert sorted(tables_in(effect_findings(length_tables(runs))).values()) == [
        [["clip_norm = null", "0.500", "0.500"]],
        [["none", "0.500", "0.500"]],
    ]
    analysis = api.aggregate("s", root=tmp_path)
    assert analysis.tables["reach"]["clip_norm"].tolist() == [1, "null", "null"]
    assert "null" in texts_of(api.plot("s", x="clip_norm", y="gen_em", root=tmp_path))
    with pytest.raises(InputError, match="differ in clip_norm"):
        api.table("s", rows="position", root=tmp_path)


def test_false_is_not_averaged_with_0(make):
    make({"a": [False, 0]}, lambda params: float(params.a is False))
    assert api.table("s", rows="a", value="x")["mean"].tolist() == [1, 0]
    assert api.table("s", rows="a", value="x", where="a=0")["mean"].tolist() == [0]


def test_the_spread_is_the_samples_and_one_run_has_none(make):
    runs = make({"a": [{"m": 1, "seed": [1, 3]}, {"m": 2, "seed": 5}]}, lambda params: params.seed)
    table = api.table("s", rows="m", value="x")
    assert table["std"].tolist() == pytest.approx([2**0.5, float("nan")], nan_ok=True)
    assert "2.000 ± 1.414 (n=2)\n2  5.000 (n=1)" in table.attrs["text"]
    assert "$5.000$" in table.attrs["latex"]
    assert defaults.summarize(runs)["std_x"].tolist() == [1, 0]
    assert "from 2 ± 1.4 (m = 1) to 5 (m = 2)" in next(defaults.findings(runs)).text


def test_small_numbers_are_printed_and_ranked(make):
    make({"m": ["a"], "lr": [1e-13, 1e-12, 0.06, 1200]}, lambda params: params.lr)
    table = api.table("s", rows="lr", value="min:x")
    cells = [line.split()[1] for line in table.attrs["text"].splitlines()[1:5]]
    assert cells == ["1.00e-13*", "1.00e-12", "6.00e-02", "1.20e+03"]
    assert r"$1.00\times10^{-12}$" in table.attrs["latex"]
    best = api.table("s", rows="m", value="x", where="lr<1e-9", best_over="lr", best_by="max:x")
    assert best["lr"].tolist() == [1e-12]


@pytest.mark.parametrize("seeds", [[1], [1, 2]])
@pytest.mark.parametrize("name", ["t.txt", "t.md", "t.tex", "t.csv"])
def test_a_table_replaces_only_a_table(make, tmp_path, name, seeds):
    make({"lr": [1, 2], "seed": seeds}, lambda params: params.lr)
    words = ["s", "--rows", "lr", "--value", "x", "--out", name]
    assert [COMMANDS["table"].main(words) for _ in range(2)] == [0, 0]
    ours = (tmp_path / name).read_text()
    for text in ("command: run\n", f"My paper\n\n{ours}", f"{ours}\nMore.\n"):
        (tmp_path / name).write_text(text)
        assert (COMMANDS["table"].main(words), (tmp_path / name).read_text()) == (2, text)


def test_a_plot_replaces_only_a_plot(make, tmp_path):
    make({"lr": [1, 2]}, lambda params: params.lr)
    (tmp_path / "paper.pdf").write_text("%PDF")
    for _ in range(2):
        with pytest.raises(InputError, match=r"would replace paper\.pdf"):
            api.plot("s", out="paper.pdf")
        api.plot("s", out="paper.png")
    assert (tmp_path / "paper.pdf").read_text() == "%PDF"
    assert len(pd.read_csv(tmp_path / "paper.csv")) == 2
