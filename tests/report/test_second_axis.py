"""A test with a list of values: in a spec, in tables and plots, and as a heat map."""

import zlib

import numpy as np
import pytest

from finished_runs import drawn, made_up_runs, summary_metrics, texts_of
from lengen_hpc import api
from lengen_hpc.errors import InputError
from lengen_hpc.report.writing import tables_of
from lengen_hpc.spec.spec import load_content, load_stored

AXIS, SHARES, LENGTHS, SEEDS = "problem.test_p_ignore", [0.98, 0.1, 0.5], [4, 6, 8], [0, 1, 2, 3]
SPEC = {
    "study": "algorithmic",
    "params": {"problem": "flip_flop", "train_max_length": 6, "test_max_length": 8},
    "grid": {"position": ["rope", "none"], "seed": SEEDS},
    "tests": {"by_share": {AXIS: SHARES, "eval_samples": 7}, "dense": {AXIS: 0}},
}


def score(position, share, length, seed):
    return zlib.crc32(repr((position, share, length, seed)).encode()) / 2**32


def outcome(params):
    metrics, details = {"steps": 9}, {}
    for name, test in [("", params), *params.of_further_tests()]:
        share = vars(test)[AXIS]
        scores = {n: score(params.position, share, n, params.seed) for n in LENGTHS}
        prefix = name and f"{name}."
        metrics |= {prefix + key: value for key, value in summary_metrics(scores, 6).items()}
        details[f"{prefix}exact_match_by_length"] = scores
    return metrics, details


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return made_up_runs(tmp_path_factory.mktemp("axis"), load_content(SPEC, [], "flip"), outcome)


@pytest.fixture
def root(runs):
    return runs.sweep.folder.root


def mean(position, share, length):
    return np.mean([score(position, share, length, seed) for seed in SEEDS])


def test_the_stored_spec_keeps_the_list_and_gives_the_same_tasks():
    loaded = load_content(SPEC, [], "flip")
    assert loaded.spec.tests == SPEC["tests"]
    assert load_stored(loaded.spec, [], "flip").tasks == loaded.tasks
    names = ["by_share@0_98", "by_share@0_1", "by_share@0_5", "dense"]
    assert list(loaded.tasks[0].further_tests) == names


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ({AXIS: [0, 1], "eval_samples": [5, 6]}, "has lists for .* and can have one"),
        ({AXIS: [0.5, 0.5]}, "twice"),
        ({"eval_samples": list(range(1, 102))}, "101 values of eval_samples; give at most 100"),
        ({"lr": [0.1, 0.2]}, "lr cannot be set in a test"),
    ],
)
def test_a_bad_axis_is_refused(test, message):
    with pytest.raises(InputError, match=message):
        load_content(SPEC | {"tests": {"bad": test}}, [], "flip")


def test_by_length_has_a_column_for_the_axis(runs):
    table = tables_of(runs)["by_length"]
    assert set(table["metric"]) == {"em", "dense.em", "by_share.em"}
    assert table[AXIS].notna().tolist() == (table["metric"] == "by_share.em").tolist()
    rows = table[table["metric"] == "by_share.em"]
    keys = rows[["position", AXIS, "length", "seed"]].itertuples(index=False)
    assert rows["value"].tolist() == [score(*key) for key in keys]
    assert (len(rows), set(rows["samples"])) == (2 * 3 * 3 * 4, {7})


@pytest.mark.parametrize("value", [None, "gen_em", "by_share.gen_em"])
def test_a_table_takes_the_axis_as_a_parameter(root, value):
    cells = api.table("flip", rows="position", cols=AXIS, value=value, root=root)
    if value is None:
        assert "those of the test by_share" in cells.attrs["caption"]
    expected = [mean(*cell, 8) for cell in zip(cells["position"], cells[AXIS], strict=True)]
    assert (len(cells), set(cells["n"])) == (6, {4})
    assert cells["mean"].tolist() == pytest.approx(expected)


def test_the_axis_is_never_averaged_by_accident_and_never_counted_as_seeds(root):
    with pytest.raises(InputError, match=f"differ in {AXIS}, and a mean would hide that"):
        api.table("flip", rows="position", value="by_share.gen_em", root=root)
    cell = api.table("flip", rows="position", mean_over=AXIS, root=root).iloc[0]
    by_seed = [np.mean([score("rope", share, 8, seed) for share in SHARES]) for seed in SEEDS]
    assert cell[["mean", "std", "n"]].tolist() == pytest.approx(
        [np.mean(by_seed), np.std(by_seed, ddof=1), 4]
    )


def test_where_selects_one_value_and_otherwise_the_main_test_is_shown(root):
    for where, share in ((f"{AXIS}=0.5", 0.5), ((), None)):
        cells = api.table("flip", rows="position", where=where, root=root)
        assert cells["mean"].tolist() == pytest.approx(
            [mean(p, share, 8) for p in ("rope", "none")]
        )


def test_a_verdict_can_go_across_the_axis(root):
    verdict = api.compare("flip", by="position", across=AXIS, root=root)
    assert "0.98" in verdict.text


def test_the_heat_map_has_each_mean_in_its_cell(runs, root):
    reported = drawn(runs.sweep.study.figures(runs))
    assert len(reported["fig1_accuracy_by_length"].axes) == 2  # The main test and `dense`.
    assert f"--heatmap {AXIS} --y by_share.em" in reported["heatmap_by_share"].command
    for figure in (reported["heatmap_by_share"], api.plot("flip", heatmap=True, root=root)):
        for axes, position in zip(figure.axes, ["rope", "none"], strict=False):
            expected = [mean(position, share, n) for share in sorted(SHARES) for n in LENGTHS]
            assert axes.collections[0].get_array().ravel().tolist() == pytest.approx(expected)
            assert list(axes.lines[0].get_xdata()) == [2, 2]
        assert {"0.1", "0.5", "0.98", AXIS} <= set(texts_of(figure))
        assert "Cells are means of 4 runs" in figure.caption


def test_a_heat_map_takes_a_swept_parameter_too(root):
    figure = api.plot("flip", heatmap="position", root=root)
    expected = [mean(position, None, n) for position in ("rope", "none") for n in LENGTHS]
    assert figure.axes[0].collections[0].get_array().ravel().tolist() == pytest.approx(expected)
    with pytest.raises(InputError, match="no --hue"):
        api.plot("flip", heatmap=True, hue="position", root=root)
    with pytest.raises(InputError, match="cannot be shown along step"):
        api.plot("flip", x="step", hue=AXIS, root=root)
