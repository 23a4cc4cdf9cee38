import pytest

from finished_runs import drawn, made_up_runs, summary_metrics, texts_of
from lengen_hpc.report.pages.search import search_tables
from messages import mentions, tables_in

SPEC = """
study: algorithmic
params: {train_max_length: 2}
grid:
  problem: [parity, reverse]
  position: [none, rope]
  model: [transformer, lstm]
  seed: [1, 2]
"""


@pytest.fixture
def runs(tmp_path, load):
    """Seed 1 is perfect up to length 4, or with an LSTM always. Seed 2 scores 0.5."""

    def outcome_of(params):
        reach = 6 if params.model == "lstm" else 4
        scores = {n: float(n <= reach) if params.seed == 1 else 0.5 for n in range(1, 7)}
        metrics = summary_metrics(scores, 2) | {"val_em": scores[1], "steps": 10 * params.seed}
        return metrics, {"exact_match_by_length": scores}

    return made_up_runs(tmp_path, load(SPEC), outcome_of)


def test_the_summary_has_all_runs_and_a_second_table_only_the_perfect_ones(runs):
    tables, columns = runs.sweep.study.tables(runs), ["model", "n_runs", "mean_em_3x", "mean_reach"]
    assert tables["summary"][columns].to_numpy().tolist() == 2 * [
        *2 * [["transformer", 2, 0.25, 2]],
        ["lstm", 2, 0.75, 3],
    ]
    assert tables["perfect_runs"][columns].to_numpy().tolist()[1:3] == [
        ["transformer", 1, 0, 4],
        ["lstm", 1, 1, 6],
    ]


def test_the_findings_name_a_model_that_has_no_encoding_and_say_which_mean_is_which(runs):
    text = " ".join(finding.text for finding in runs.sweep.study.findings(runs))
    tables = tables_in(runs.sweep.study.findings(runs)).values()
    assert ["parity, lstm", "3", "0", "≥ 6"] in (row for rows in tables for row in rows)
    assert mentions(text, "6 of 12 runs", "perfect_runs.csv")


@pytest.mark.slow
def test_the_figure_has_a_panel_for_each_problem_and_a_line_for_each_method(runs):
    figure = drawn(runs.sweep.study.figures(runs))["fig1_accuracy_by_length"]
    assert [axes.get_title() for axes in figure.axes] == ["parity", "reverse"]
    assert {"lstm", "rope, transformer"} <= set(texts_of(figure))


def test_a_curve_joins_the_lengths_that_a_problem_has(tmp_path, load):
    scores = {4: 1.0, 6: 0.5, 8: 0.0}
    outcome = summary_metrics(scores, 4), {"exact_match_by_length": scores}
    loaded = load("study: algorithmic\nparams: {problem: flip_flop, train_max_length: 4}")
    figures = drawn(loaded.study.figures(made_up_runs(tmp_path, loaded, lambda _: outcome)))
    line = figures["fig1_accuracy_by_length"].axes[0].lines[0]
    assert dict(line.get_xydata().tolist()) == scores


def test_a_search_is_for_the_shortest_training_length_that_generalizes(tmp_path, load):
    def outcome_of(params):
        scores = {n: float(params.train_max_length >= 5) for n in range(1, 10)}
        return summary_metrics(scores, params.train_max_length), {"exact_match_by_length": scores}

    spec = "study: algorithmic\nparams: {problem: parity}\ngrid: {train_max_length: [3, 5, 7]}"
    runs = made_up_runs(tmp_path, load(spec, "search.threshold=0.9"), outcome_of)
    assert search_tables(runs)["search"]["min_train_max_length"].tolist() == [5]
