"""Reach, intervals, thresholds and advice, which all four studies get from the same code."""

import pytest
from scipy import stats

from finished_runs import drawn, made_up_runs, shaded_spans, texts_of, with_edit
from lengen_hpc import api
from lengen_hpc.report.figures.standard import length_figure
from lengen_hpc.sweep.scores import reach
from messages import tables_in


@pytest.fixture
def report_on(tmp_path, load):
    def report_on(spec, outcome_of):
        loaded = load(spec)
        return loaded.study.report_class()(made_up_runs(tmp_path, loaded, outcome_of))

    return report_on


def rows(table, *columns):
    return table[list(columns)].to_numpy(dtype=object, na_value=None).tolist()


def text_of(report):
    return " ".join(finding.text for finding in report.findings())


@pytest.mark.parametrize(
    ("passes", "expected"), [("yyny", (2, 3)), ("nyy", (0, 1)), ("yyy", (3, None))]
)
def test_reach_ends_before_the_first_length_that_fails(passes, expected):
    pairs = [(length, letter == "y") for length, letter in enumerate(passes, start=1)]
    assert reach(reversed(pairs)) == expected


def sorting_outcome(params):
    """Seed s sorts up to 16 + s numbers, if it was trained on 8."""
    longest = 16 + params.seed if params.train_max_k == 8 else params.train_max_k
    scores = {str(k): float(k <= longest) for k in params.scored_lengths}
    metrics = {"gen_em": max(0, longest - 16) / 3, "in_dist_em": 1.0}
    return metrics, {"exact_match_by_length": scores, "token_accuracy_by_length": scores}


SORTING = "study: sorting\nparams: {test_max_k: 19}\ngrid: {train_max_k: [4, 8], seed: [1, 2, 3]}"


def test_sorting_reaches_by_exact_match_and_says_where_it_first_fails(report_on):
    report = report_on(SORTING, sorting_outcome)
    tables = report.tables()
    assert rows(tables["reach"], "train_max_k", "seed", "reach", "ratio", "fails_at")[2:] == [
        *([4, 3, 4, 1, 17], [8, 1, 17, 2.12, 18], [8, 2, 18, 2.25, 19], [8, 3, 19, 2.38, None])
    ]
    interval = stats.ttest_1samp([17, 18, 19], 0).confidence_interval()
    found = rows(tables["intervals"], "low_reach", "high_reach")
    assert found == [[4, 4], pytest.approx(tuple(interval), abs=1e-4)]
    *_, reaches = tables_in(report.findings()).values()
    assert [row[1:] for row in reaches] == [["18", "17", "≥ 19"], ["4", "4", "4"]]
    assert "For 1 of 6 models the true reach may be longer" in text_of(report)


def test_the_long_table_has_a_row_for_each_run_length_and_metric(report_on):
    table = report_on(SORTING, sorting_outcome).tables()["by_length"]
    assert set(table) == {"task", "train_max_k", "seed", "length", "metric", "value", "samples"}
    assert len(table) == 3 * (6 + 10) * 2
    assert rows(table.query("length == 18 and metric == 'em'"), *table)[3:5] == [
        ["task_0003", 8, 1, 18, "em", 0, 100],
        ["task_0004", 8, 2, 18, "em", 1, 100],
    ]


@pytest.mark.parametrize(
    ("lengths", "spans"), [("[8]", [(2, 8)]), ("[4, 8]", [(2, 4), (2, 4), (2, 8)])]
)
def test_a_curve_skips_unscored_lengths_and_shades_what_each_was_trained_on(
    report_on, lengths, spans
):
    report = report_on(SORTING.replace("[4, 8]", lengths), sorting_outcome)
    figure = drawn([("only", length_figure(report.runs, ["train_max_k"]))])["only"]
    (axes,) = figure.axes
    mean = dict(axes.lines[-2].get_xydata())
    assert [mean[8], mean[18], mean[12]] == pytest.approx([1, 2 / 3, float("nan")], nan_ok=True)
    assert shaded_spans(axes) == spans
    assert "Trained on" in texts_of(figure)


def charlm_outcome(params):
    """Perplexity is 10 as trained. Trained on 8, seed 1 gives 15 at 64, and seed 2 diverges."""
    perplexities = {4: 99, 8: 10, 16: 10, 32: 14.9, 64: 15 if params.train_length == 8 else 11}
    diverged = (params.train_length, params.seed) == (8, 2)
    scores = {str(n): None if diverged else perplexities[n] for n in params.scored_lengths}
    details = {"ppl_by_length": scores, "loss_by_position": [] if diverged else [2.0]}
    return {"ppl": scores[str(params.train_length)], "bigram_ppl": 12}, details


def test_the_character_model_reaches_as_far_as_perplexity_stays_under_one_and_a_half_times(
    report_on,
):
    spec = "params: {position: rope, test_lengths: [4, 32, 64]}"
    spec = f"study: charlm\n{spec}\ngrid: {{train_length: [8, 16], seed: [1, 2]}}"
    report = report_on(spec, charlm_outcome)
    tables = report.tables()
    assert rows(tables["reach"], "reach", "fails_at") == [[32, 64], [0, 8], [64, None], [64, None]]
    columns = ["mean_ppl_ratio", "n_ppl_ratio", "share_passing", "mean_reach"]
    assert rows(tables["intervals"], *columns) == [[1.5, 1, 0, 16], [1.1, 2, 1, 64]]
    assert rows(tables["thresholds"], "min_train_length", "confidence") == [[16, 1]]
    assert "perplexity under 1.5 times" in text_of(report)


def test_rope_reaches_by_the_passkey_across_the_runs_of_a_method(report_on):
    def outcome_of(params):
        passkey = float(params.context <= {"none": 2048, "yarn": 4096}[params.method])
        unused = dict.fromkeys(["longppl", "key_tokens", "candidates"])
        return {"ppl": 9.0, "passkey": passkey, **unused}, {"passkey": []}

    grid = "grid: {method: [none, yarn], context: [8192, 2048, 4096], seed: [0, 1]}"
    tables = report_on(f"study: rope\n{grid}", outcome_of).tables()
    assert rows(tables["reach"], *tables["reach"]) == [
        *(["none", 0, 2048, 4096], ["none", 1, 2048, 4096]),
        *(["yarn", 0, 4096, 8192], ["yarn", 1, 4096, 8192]),
    ]
    found = rows(tables["intervals"].query("context == 4096"), "low_passkey", "mean_reach")
    assert found == [[0, 2048], [1, 4096]]
    assert set(tables["by_length"]["metric"]) == {"ppl", "passkey"}


def addition_outcome(params):
    score = 0.5 if params.train_max_digits == 2 else 0.93 + 0.04 * params.init_seed
    score = score if params.test_max_digits > params.train_max_digits else None
    scores = {str(n): score if n > params.train_max_digits else 0.9 for n in params.scored_lengths}
    return {"reach": 0, "gen_em": score, "in_dist_em": 0.9}, {"exact_match_by_length": scores}


ADDITION = "study: addition\ngrid: {train_max_digits: [2, 3], init_seed: [0, 1], data_seed: [4, 5]}"


def test_addition_gets_a_threshold_and_advice_that_keeps_its_table_of_seeds_whole(
    tmp_path, report_on
):
    report = report_on(ADDITION, addition_outcome)
    assert rows(report.tables()["thresholds"], "min_train_max_digits") == [[3]]
    assert "fail even at" in text_of(report)
    (edit,) = filter(None, (finding.edit for finding in report.findings()))
    edited = with_edit(report.runs.sweep, edit)
    plan = api.submit(edited, root=tmp_path, dry_run=True, local=True).plan
    tasks = (planned.task.params for planned in plan.to_submit.values())
    assert [(params.train_max_digits, params.init_seed, params.data_seed) for params in tasks] == [
        (3, init_seed, data_seed) for init_seed in (2, 3, 4) for data_seed in (4, 5)
    ]


def test_runs_with_no_longer_length_neither_pass_nor_fail(report_on):
    report = report_on(ADDITION + "\nparams: {test_max_digits: 2}", addition_outcome)
    assert rows(report.tables()["intervals"], "share_passing", "high_share") == [[None, None]] * 2
    assert "at the test lengths" not in text_of(report)
