import re

import pytest

from finished_runs import drawn, made_up_runs, texts_of
from lengen_hpc import api
from messages import mentions

SPEC = """
study: rope
grid: {method: [none, linear, yarn], factor: [2, 4], context: [2048, 8192]}
"""
PERPLEXITY = {
    ("none", 2): (20, 400),
    ("linear", 2): (30, 90),
    ("linear", 4): (50, 60),
    ("yarn", 2): (21, 100),
    ("yarn", 4): (23, 25),
}


def outcome_of(params):
    ppl = float(PERPLEXITY[params.method, params.factor][params.context > 2048])
    trials = [{"depth": 0.25, "correct": ppl < 24}, {"depth": 0.75, "correct": ppl < 40}]
    metrics = {"ppl": ppl, "longppl": 2 * ppl, "key_tokens": 9, "candidates": None}
    return metrics | {"passkey": sum(trial["correct"] for trial in trials) / 2}, {"passkey": trials}


@pytest.fixture
def results(tmp_path, load):
    def results(spec=SPEC, outcome_of=outcome_of):
        loaded = load(spec)
        return loaded.study, made_up_runs(tmp_path, loaded, outcome_of)

    return results


def test_the_report_has_every_published_section_with_its_numbers(results):
    study, runs = results()
    report = study.report(runs)
    assert re.findall("^## (.*)", report, re.MULTILINE) == [
        *("Totals", "Configuration", "Best configuration", "By method", "By context"),
        *("Correlations between the metrics", "Top ten", "Key findings"),
    ]
    for expected in [
        "10 of 10 runs finished.",
        "5 configurations of 3 methods, at 2 contexts.",
        "none has the lowest perplexity of all: 20.00, at 2048 tokens.",
        "| linear | 4 | 57.50 | 25.00 | 30.00 | 90.00 | 115.00 | 0.12 | linear (factor = 2.0) |",
        "| 8192 | 5 | 135.00 |",
        "| ppl | longppl | 1.00 | 1.00 | 10 |",
        "The best method is yarn, with a mean perplexity of 23.00.",
        "at each of the context lengths 2048, 8192.",
        "At 8192 tokens, yarn is best, with a perplexity of 25.00, against 400.00 unscaled.",
        "The most consistent method is linear",
        "the best perplexity of none goes from 20.00 to 400.00 (+1900%).",
        "LongPPL rests on as few as 9 key tokens",
    ]:
        assert expected in report
    assert "says little" not in report


def test_methods_are_ranked_only_at_contexts_that_all_have_finished(results):
    def partly(params):
        return None if (params.method, params.context) == ("none", 8192) else outcome_of(params)

    study, runs = results(outcome_of=partly)
    assert mentions(study.report(runs), "best method is none,", "context lengths 2048.")


def test_the_figures_show_each_method_at_its_best(results):
    study, runs = results()
    figures = drawn(study.figures(runs))
    lines = figures["fig1_perplexity_by_context"].axes[0].lines
    assert [list(line.get_ydata()) for line in lines] == [[20, 400], [30, 60], [21, 25]]
    yarn = figures["fig2_passkey"].axes[2]
    assert (yarn.get_title(), yarn.collections[0].get_array().tolist()) == (
        "yarn",
        [[1, 0], [1, 1]],
    )


def test_the_logarithmic_axis_has_plain_numbers(results):
    study, runs = results()
    axes = drawn(study.figures(runs))["fig1_perplexity_by_context"].axes[0]
    assert "100" in [label.get_text() for label in axes.get_yticklabels()]


def test_a_lone_unsearched_run_with_no_scores_is_labelled_and_breaks_nothing(results):
    def nothing(params):
        metrics = dict.fromkeys(["ppl", "longppl", "passkey"]) | {"key_tokens": 0, "candidates": 0}
        return metrics, {"passkey": []}

    study, runs = results("study: rope\nparams: {method: longrope, search_budget: 0}", nothing)
    assert study.tables(runs)["summary"]["settings"].item().endswith("(unsearched)")
    report = study.report(runs)
    for expected in ["1 run gave no finite perplexity", "no unscaled run", "undefined in 1 run"]:
        assert expected in report
    assert texts_of(drawn(study.figures(runs))["fig2_passkey"]) == [
        "This sweep has no passkey trials."
    ]


def test_a_run_with_no_perplexity_is_not_counted_in_a_mean_and_wins_its_method_no_praise(results):
    def one_broken(params):
        metrics, details = outcome_of(params)
        is_broken = (params.method, params.factor, params.context) == ("linear", 2, 8192)
        return metrics | ({"ppl": None, "longppl": None} if is_broken else {}), details

    study, runs = results(outcome_of=one_broken)
    linear = study.tables(runs)["by_method"].set_index("method").loc["linear"]
    assert linear[["n_runs", "n_ppl", "n_longppl", "n_passkey"]].tolist() == [4, 3, 3, 4]
    assert linear["mean_ppl"] == pytest.approx((30 + 50 + 60) / 3, abs=1e-4)
    report = study.report(runs)
    assert mentions(report, "linear gave no finite", "1 of 4 runs")
    assert "The most consistent method is yarn" in report


@pytest.mark.slow
def test_longppl_of_few_key_tokens_is_in_the_csv_files_and_in_no_report(results, tmp_path):
    def with_keys(params):
        metrics, details = outcome_of(params)
        is_few = params.context == 2048
        return metrics | {"key_tokens": 30 - is_few, "longppl": 7777.0 if is_few else 88.0}, details

    _, runs = results(outcome_of=with_keys)
    analysis = api.aggregate(runs.sweep.name, root=tmp_path, threshold=0.5)
    texts = [path for path in analysis.files if path.suffix in (".csv", ".md", ".tex", ".html")]
    showing = {path.suffix for path in texts if re.search(r"\b7777\b", path.read_text())}
    assert showing == {".csv"}
    assert "88.00" in (report := (runs.sweep.folder.analysis / "report.md").read_text())
    assert "withheld for 5 runs" in report
    table = api.table(runs.sweep.name, rows="method,factor,context", value="longppl", root=tmp_path)
    assert set(table["mean"].dropna()) == {88}
    assert analysis.tables["runs"]["reach"].tolist()[-2:] == [8192, 8192]
