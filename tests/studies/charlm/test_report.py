import pytest

from finished_runs import drawn, made_up_runs, texts_of
from lengen_hpc import api
from lengen_hpc.errors import InputError
from lengen_hpc.report.runs import collect_runs
from lengen_hpc.report.tables.reach import add_reach

SPEC = "study: charlm\ngrid: {position: [learned, rope, alibi], seed: [1, 2]}"


@pytest.fixture
def results(tmp_path, load):
    """Make runs from each encoding's two perplexities at length 128. At 64, all score 10."""

    def results(spec=SPEC, bigram=12.0, **at_128):
        def outcome_of(params):
            long = at_128[params.position][params.seed - 1]
            short = long and 10.0
            return {"ppl": short, "bigram_ppl": bigram}, {
                "ppl_by_length": {"64": short, "128": long},
                "loss_by_position": [2.0, long / 10] if long else [],
            }

        loaded = load(spec)
        return loaded.study, made_up_runs(tmp_path, loaded, outcome_of)

    return results


def test_the_report_has_the_published_sections_with_their_numbers(results):
    study, runs = results(learned=(15, 17), rope=(11, 12), alibi=(9.9, 9.9))
    report = study.report(runs)
    for expected in [
        "| position | learned, rope, alibi |",
        "| learned | 64 → 128 | 10.00 | 16.00 ± 1.41 | +60.0 ± 14.1 | fails |",
        "| rope | 64 → 128 | 10.00 | 11.50 ± 0.71 | +15.0 ± 7.1 | extrapolates |",
        "| alibi | 64 | 2.3026 | 10.00 | 2 |",
        "| rope | learned | 128 | +45.0 |",
        "6 of 6 runs have a lower perplexity than an add-one bigram (12.00).\n",
        "degradation is under 50 % for alibi, rope.",
        "alibi degrades least (-1.0 %), and learned most (+60.0 %). alibi has the lowest",
    ]:
        assert expected in report


@pytest.mark.parametrize("models", ["[lstm]", "[transformer, lstm]"])
def test_another_model_goes_by_its_own_name(results, models):
    study, runs = results(
        f"study: charlm\ngrid: {{model: {models}, seed: [1, 2]}}", learned=(11, 12)
    )
    assert "| lstm | 64 → 128 | 10.00 | 11.50 ± 0.71 |" in study.report(runs)


def test_other_numbers_give_other_conclusions(results):
    study, runs = results(bigram=9.0, learned=(10, 12), rope=(11, 12), alibi=(None, 9))
    report = study.report(runs)
    for expected in [
        "0 of 6 runs have a lower perplexity than an add-one bigram (9.00). The other runs",
        "a run diverged for alibi.",
        "learned degrades least (+10.0 %), and rope most (+15.0 %).",
        "The gap to the next best, rope, is within the noise between seeds.",
    ]:
        assert expected in report
    assert "| alibi | learned |" not in report


def test_a_mean_that_lacks_a_diverged_run_says_so_in_the_table_report_and_figures(results):
    study, runs = results(learned=(15, 17), rope=(11, 12), alibi=(None, 9))
    summary = study.tables(runs)["summary"].query("length == 128").set_index("position")
    columns = ["mean_ppl", "n_runs", "n_ppl", "status"]
    assert summary.loc["alibi", columns].tolist() == [9, 2, 1, "diverged"]
    assert summary.loc["rope", columns].tolist() == [11.5, 2, 2, "extrapolates"]
    assert "| alibi | 64 → 128 | 10.00 (1 of 2 runs) | 9.00 (1 of 2 runs) |" in study.report(runs)
    figures = drawn(study.figures(runs))
    assert texts_of(figures["fig1_loss_by_position"]).count("1 of 2 runs") == 1
    assert texts_of(figures["fig2_perplexity_by_length"]).count("1 of 2 runs") == 1


def test_a_lone_run_that_diverged_still_gets_its_report_and_figures(results):
    study, runs = results("study: charlm\nparams: {seed: 1}", learned=(None,))
    assert "No run has a counterpart with learned positions" in study.report(runs)
    figure = drawn(study.figures(runs))["fig1_loss_by_position"]
    assert "This sweep has no scores by length." in texts_of(figure)


def test_loss_by_position_has_a_line_an_encoding(results):
    study, runs = results(learned=(15, 17), rope=(11, 12), alibi=(9, 9))
    (axes,) = drawn(study.figures(runs))["fig1_loss_by_position"].axes
    assert [list(line.get_ydata()) for line in axes.lines] == [[2, 1.6], [2, 1.15], [2, 0.9]]


def test_a_corpus_name_stays_text_in_the_report(tmp_path, results):
    for index, name in enumerate(["NA", "a|*b*"]):
        (tmp_path / name).write_text(str(index) * 2000)
    study, runs = results("study: charlm\ngrid: {corpus: [NA, a|*b*], seed: 1}", learned=(11,))
    report = study.report(runs)
    assert "| learned (corpus = NA) | 64 → 128 |" in report
    assert r"| corpus | NA, a\|\*b\* |" in report
    assert "corpus = NA" in texts_of(drawn(study.figures(runs))["fig1_loss_by_position"])


def test_a_threshold_is_a_ratio_of_perplexities(results, tmp_path):
    study, runs = results(learned=(15, 17), rope=(11, 12), alibi=(9.9, 9.9))
    stricter = collect_runs(runs.sweep, runs.finished, (), 1.1)
    assert "degradation is 10 % or more for learned, rope." in study.report(stricter)
    add_reach(stricter)
    assert stricter.table["reach"].tolist() == [64] * 4 + [128] * 2
    with pytest.raises(InputError, match="must be above 1"):
        api.aggregate(runs.sweep.name, root=tmp_path, threshold=0.9)
