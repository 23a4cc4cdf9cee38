import pytest

from finished_runs import made_up_runs, with_edit
from lengen_hpc import api
from lengen_hpc.errors import InputError
from lengen_hpc.report.aggregate import analyse
from lengen_hpc.report.pages.search import search_findings
from lengen_hpc.report.runs import collect_runs
from lengen_hpc.report.writing import tables_of
from messages import tables_in

SPEC = """
name: my $weep
study: sorting
grid: {regime: [fixed, mix], train_max_k: [4, 6, 8], seed: [1, 2, 3]}
"""
SCORES = {
    "fixed": {4: [0.1, 0.2, 0.3], 6: [1, 1, 1], 8: [0.5, 0.6, 0.7]},
    "mix": {4: [0.93, 0.94, 0.96], 6: [1, 1, 1], 8: [1, 1, 1]},
}


@pytest.fixture
def runs_of(tmp_path, load):
    def outcome_of(params):
        return {
            "gen_em": float(SCORES[params.regime][params.train_max_k][params.seed - 1]),
            "in_dist_em": 1.0,
        }, {}

    return lambda spec: made_up_runs(tmp_path, load(spec), outcome_of)


def rows(table, *columns):
    return table[list(columns)].to_numpy(dtype=object, na_value=None).tolist()


def test_each_cell_has_its_intervals_and_each_smallest_k_its_confidence(runs_of):
    tables = tables_of(runs_of(SPEC))
    columns = ["low_gen_em", "high_gen_em", "share_passing", "low_share", "high_share"]
    assert rows(tables["intervals"], *columns)[1:4] == [
        [1, 1, 1, 0.2924, 1],
        [0.3516, 0.8484, 0, 0, 0.7076],
        [0.9054, 0.9813, 0.3333, 0.0084, 0.9057],
    ]
    confidence = tables["min_k_confidence"]
    columns = ["length_mode", "min_k", "low_min_k", "high_min_k", "falls_again_at"]
    assert rows(confidence, *columns) == [["fixed", 6, 6, 6, "8"], ["mix", 6, 4, 6, None]]
    assert confidence["confidence"].tolist() == [1, pytest.approx(0.7, abs=0.15)]


def test_another_threshold_moves_the_thresholds_and_leaves_the_summary(tmp_path, runs_of):
    runs = runs_of(SPEC)
    usual, lower = tables_of(runs), tables_of(collect_runs(runs.sweep, runs.finished, (), 0.9))
    assert usual["summary"].equals(lower["summary"])
    assert list(lower["min_k_thresholds"]["min_k_at_0.9"]) == [6, 4]
    assert list(lower["min_k_confidence"]["min_k"]) == [6, 4]
    with pytest.raises(InputError, match="must be above 0 and at most 1"):
        api.aggregate(runs.sweep.name, root=tmp_path, threshold=95)


def test_the_findings_come_from_the_numbers(runs_of):
    runs = runs_of(SPEC)
    text = " ".join(finding.text for finding in runs.sweep.study.findings(runs))
    for expected in [
        "3 of 6 configurations pass at the test lengths, with a mean exact match of at least 0.95.",
        "by up to 0.743, from 0.200 (fixed) to 0.943 (mix).",
        "The shortest training length that passes is 6, but some longer training lengths fail.",
        "and its 95 % interval is ",
        "even if all 3 pass, the true pass rate may be as low as 29%",
        "1 configuration that could either pass or fail.",
        "Begin with mix, longest training length = 4.",
    ]:
        assert expected in text
    rows = [row for table in tables_in(runs.sweep.study.findings(runs)).values() for row in table]
    assert ["fixed", "0.200", "1.000", "0.600"] in rows
    assert ["fixed", "6", "8"] in rows


def pasted(edit, sweep):
    """Return the tasks that would be submitted after an edit of the spec."""
    plan = api.submit(with_edit(sweep, edit), root=sweep.folder.root, dry_run=True, local=True).plan
    assert plan.dropped == []
    tasks = (item.task.params for item in plan.to_submit.values())
    return [(task.regime, task.train_max_k, task.seed) for task in tasks]


def test_the_lines_to_paste_add_seeds_to_the_uncertain_cells_alone(runs_of):
    runs = runs_of(SPEC)
    (edit,) = filter(None, (finding.edit for finding in runs.sweep.study.findings(runs)))
    assert pasted(edit, runs.sweep) == [("mix", 4, seed) for seed in (4, 5, 6)]


def test_a_search_states_its_assumption_flags_what_contradicts_it_and_asks_for_seeds(runs_of):
    runs = runs_of(SPEC + "search: {}")
    columns = ["regime", "min_train_max_k", "in_doubt"]
    assert rows(tables_of(runs)["search"], *columns) == [["fixed", 6, None], ["mix", 6, "4"]]
    assumption, contradiction, advice = search_findings(runs)
    assert "the score rises to a single peak" in assumption.text
    assert "fixed (0.600 at 8 after 1.000 at 6)" in contradiction.text
    assert pasted(advice.edit, runs.sweep) == [("mix", 4, 4)]


@pytest.mark.slow
def test_a_figure_with_nothing_to_show_is_not_written_and_the_others_have_captions(runs_of):
    sweep = runs_of(SPEC).sweep
    (stale := sweep.folder.analysis / "fig5_layernorm_effect_size.png").parent.mkdir(parents=True)
    stale.touch()
    images = [path.stem[:4] for path in analyse(sweep).files if path.suffix == ".png"]
    assert (images, stale.exists()) == (["fig1", "fig2", "fig3", "fig4"], False)
    page = (sweep.folder.analysis / "report.html").read_text()
    assert (
        page.index("<strong>0.943 ± 0.015 (n=3)") < page.index("<img") < page.index("Changing the")
    )
    assert page.count("<figcaption>Exact match at the test lengths against") == 3
