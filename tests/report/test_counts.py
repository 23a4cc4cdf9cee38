"""A run with no value is in no mean, and every count, test and sentence agrees with that."""

import math

import pytest
from scipy import stats

from finished_runs import drawn, made_up_runs, texts_of
from lengen_hpc import api
from lengen_hpc.errors import InputError, LengenWarning
from lengen_hpc.report import defaults
from lengen_hpc.report.aggregate import notes_on
from lengen_hpc.report.pages.search import search_findings, search_tables
from lengen_hpc.report.results import read_results
from lengen_hpc.report.runs import collect_runs
from lengen_hpc.report.tables.export import write_table
from lengen_hpc.store.task_files import NO_NUMBER, RESULT, FullResult
from lengen_hpc.sweep.function_study import FunctionStudy
from messages import mentions

STUDY = "study: counted:run\n"
SEEDS = "grid: {seed: [0, 1, 2]}"


@pytest.fixture
def sweep(tmp_path, load, monkeypatch):
    """The runs of a function study, whose task returns `returned(params)`."""
    (tmp_path / "counted.py").write_text("def run(n_layers: int = 1, seed: int = 0): ...")
    monkeypatch.syspath_prepend(tmp_path)

    def sweep(returned, spec=SEEDS, name="mine"):
        runs = made_up_runs(tmp_path, load(STUDY + spec, name=name), lambda _: ({}, {}))
        for task, _ in runs.finished:
            path = runs.sweep.path_of(task) / RESULT
            FullResult.read(path).model_copy(update=outcome_of(returned(task.params))).write(path)
        return collect_runs(runs.sweep, *read_results(runs.sweep))

    return sweep


def outcome_of(returned):
    study = FunctionStudy(lambda: returned)
    return study.run(study.params_class(), None).model_dump()


def test_table_notes_findings_and_figure_agree_on_what_each_mean_holds(sweep):
    returned = [{"acc": 0.8, "loss": 1, "extra": 5}, {"acc": 0.9, "loss": 2}]
    returned.append({"acc": math.nan, "loss": 6, "extra": 0})
    runs = sweep(lambda params: returned[params.seed])

    (row,) = defaults.tables(runs)["summary"].to_dict("records")
    assert [row[f"mean_{name}"] for name in runs.metrics] == pytest.approx([0.85, 3, 2.5])
    assert [row[f"n_{name}"] for name in ("runs", *runs.metrics)] == [3, 2, 3, 2]
    lacking, diverged = notes_on(runs.sweep, runs.finished, [])
    assert mentions(lacking, "extra", "left out", "task 1")
    assert mentions(diverged, "Diverged", "0 in extra", "in loss", "left out", "acc", "task 2")
    findings = " ".join(finding.text for finding in defaults.findings(runs))
    assert "The mean of acc is 0.85 ± 0.071 (2 of 3 runs)." in findings
    assert "The mean of loss is 3 ± 2.6 (all runs)." in findings
    assert "Some configurations have only 2 seeds" in findings
    panels = drawn(defaults.figures(runs))["summary"].axes
    assert ["2 of 3 runs" in texts_of(axes) for axes in panels] == [True, False, True]


def test_a_function_study_gets_an_interval_of_each_mean_from_the_runs_that_it_holds(sweep):
    scores = [0.8, 0.9, math.nan]
    runs = sweep(lambda params: {"acc": scores[params.seed]})
    (row,) = defaults.tables(runs)["intervals"].to_dict("records")
    interval = stats.ttest_1samp(scores[:2], 0).confidence_interval()
    assert (row["low_acc"], row["high_acc"]) == pytest.approx(tuple(interval))
    assert (row["n_runs"], row["n_acc"]) == (3, 2)


def test_a_configuration_with_no_value_is_named_and_is_not_a_lost_seed(sweep):
    runs = sweep(lambda p: {"acc": 1} if p.n_layers == 1 else {}, "grid: {n_layers: [1, 2]}")
    assert notes_on(runs.sweep, runs.finished, []) == [f"{NO_NUMBER}: task 1"]
    assert "acc for n_layers = 2." in " ".join(
        [finding.text for finding in defaults.findings(runs)]
    )


def test_a_count_takes_no_other_columns_name(sweep, tmp_path):
    runs = sweep(
        lambda p: {"layers": 7 + p.seed, "runs": None}, "grid: {n_layers: [4, 5], seed: [0, 1]}"
    )
    summary = defaults.tables(runs)["summary"]
    columns = ["n_layers", "n_runs", "n_metric_layers", "n_metric_runs"]
    assert summary[columns].to_numpy().tolist() == [[4, 2, 2, 0], [5, 2, 2, 0]]
    table = api.compare("mine", "mine", root=tmp_path).table
    assert table[["n_layers", "n_a"]].to_numpy().tolist() == [["4", 2], ["5", 2]]


@pytest.mark.parametrize("as_file", [False, True])
def test_compare_uses_the_runs_in_a_mean_and_ranks_no_side_that_lost_some(sweep, tmp_path, as_file):
    lucky, steady = [0.90, 0.91, math.nan], [0.70, 0.71, 0.72]
    runs = sweep(lambda params: {"acc": lucky[params.seed], "steps": 9}, name="lucky")
    sweep(lambda params: {"acc": steady[params.seed], "steps": 5}, name="steady")
    a = write_table(defaults.tables(runs)["summary"], tmp_path, "a") if as_file else "lucky"

    with pytest.warns(LengenWarning, match="has 1 run with no acc"):
        found = api.compare(a, "steady", root=tmp_path)
    (row,) = found.table.to_dict("records")
    assert (row["n_a"], row["left_out_a"], row["n_b"], row["left_out_b"]) == (2, 1, 3, 0)
    assert row["p"] == pytest.approx(stats.ttest_ind(lucky[:2], steady, equal_var=False).pvalue)
    assert (row["verdict"], found.differing, found.incomplete) == ("runs left out", 0, 1)
    assert api.compare(a, "steady", root=tmp_path, metric="steps").differing == 1


@pytest.mark.parametrize(
    ("counts", "complaint"), [("3,", 'n_y cannot be ""'), ("3,4", 'n_runs cannot be "3"')]
)
def test_a_table_with_an_impossible_count_is_refused(tmp_path, counts, complaint):
    (path := tmp_path / "a.csv").write_text(f"mean_y,std_y,n_runs,n_y\n1,0,{counts}")
    with pytest.raises(InputError, match=complaint):
        api.compare(path, path)


@pytest.mark.parametrize("diverged", [{"acc": math.nan}, {"loss": math.nan}])
def test_a_search_fails_a_diverged_run_and_says_so(sweep, diverged):
    runs = sweep(
        lambda params: diverged if (params.n_layers, params.seed) == (1, 0) else {"acc": 1.0},
        "grid: {n_layers: [1, 2], seed: [0, 1]}\nsearch: {axis: n_layers, metric: acc}",
    )
    (row,) = search_tables(runs)["search"].to_dict("records")
    assert (row["min_n_layers"], row["search"]) == (2, "found")
    (said,) = (finding.text for finding in search_findings(runs) if "no acc as 0" in finding.text)
    assert said.endswith("task 0.")
