"""What plots, tables and findings make of stages and of a tuned sweep."""

import json

import pytest
from matplotlib.figure import Figure

from finished_runs import made_up_runs, shaded_spans, summary_metrics
from lengen_hpc import api
from lengen_hpc.errors import InputError
from lengen_hpc.report.figures.plots import mark_powers
from lengen_hpc.report.writing import overview_of, tables_of
from messages import mentions

START = "study: algorithmic\nparams: {problem: sort, position: none, test_max_length: 8"
TUNED = f"""{START}, train_max_length: 4}}
grid: {{lr: [1, 2, 3], n_layers: [1, 2], max_iters: [10, 30], seed: [1, 2]}}
tune: {{over: [lr], budget: max_iters}}
"""
SELF_TRAINED = f"""{START}, train_max_length: 2, max_iters: 100}}
grid: {{lr: [1, 2], seed: [1, 2]}}
stages: [{{self_train: true, lr: 3, max_iters: 10, each: {{train_max_length: [3, 4]}}}}]
"""


def outcome(params):
    """The best rate is one more than the layers, and the reach one more than was trained on."""
    scores = {n: float(n <= params.train_max_length + 1) for n in range(1, 9)}
    metrics = summary_metrics(scores, params.longest_true_length)
    metrics["val_loss"] = abs(params.lr - params.n_layers - 1) + 1 / params.max_iters
    metrics["steps"] = params.max_iters
    metrics |= {"label_em": 0.9, "labels_kept": 1.0} if params.self_train else {}
    return metrics, {"exact_match_by_length": scores}


@pytest.fixture
def chains(load, tmp_path):
    runs = made_up_runs(tmp_path, load(SELF_TRAINED), outcome)
    for sweep, task, _ in runs.rows:
        steps = task.params.max_iters
        rows = ({"step": step, "loss": task.stage} for step in (steps // 2, steps))
        (sweep.path_of(task) / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return runs


def test_a_chain_is_one_curve_along_the_steps(chains):
    numbers = api.plot("spec", x="step").numbers
    assert list(numbers.columns[:2]) == ["stage0.lr", "step"]
    curve = numbers[numbers["stage0.lr"] == 1]
    assert curve["step"].tolist() == [50, 100, 105, 110, 115, 120]
    assert (curve["mean"].tolist(), set(curve["n"])) == ([0, 0, 1, 1, 2, 2], {2})
    apart = api.plot("spec", x="step", hue="stage", where="stage0.lr=1").numbers
    assert apart[["stage", "step"]].to_numpy().tolist()[1:3] == [[0, 100], [1, 105]]


def test_the_stages_of_different_parents_are_never_averaged(chains):
    numbers = api.plot("spec", x="stage", y="reach").numbers
    assert (numbers["mean"].tolist(), set(numbers["n"])) == ([3, 4, 5] * 2, {2})
    with pytest.raises(InputError, match=r"differ in stage0\.lr"):
        api.table("spec", rows="lr", where="stage=2")


def test_self_labelled_lengths_do_not_count_as_trained_on(chains):
    assert tables_of(chains)["reach"].groupby("stage")["ratio"].max().tolist() == [1.5, 2, 2.5]
    (axes,) = api.plot("spec", where=["stage=2", "stage0.lr=1"]).axes
    assert shaded_spans(axes)[0][1] == 2
    text = " ".join(finding.text for finding in overview_of(chains).findings)
    assert mentions(
        text, "up to 2 had true answers", "up to 4, had the model's own", "90.00% right"
    )


def test_a_diverged_parent_counts_against_its_stages(load, tmp_path):
    made = made_up_runs(
        tmp_path,
        load(SELF_TRAINED),
        lambda params: None if params.seed == 2 and params.self_train else outcome(params),
    )
    for path in (made.sweep.path_of(task) / "result.json" for task in made.sweep.tasks[1:4:2]):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"diverged": True}))
    cells = api.table("spec", rows="stage0.lr", where="stage=2")
    assert cells[["n", "n_runs"]].to_numpy().tolist() == [[1, 2], [1, 2]]


def test_a_tuned_sweep_shows_its_choices_at_the_full_budget_and_says_so(load, tmp_path):
    made_up_runs(tmp_path, load(TUNED), outcome)
    cells = api.table("spec", rows="n_layers", value="val_loss")
    assert cells["mean"].tolist() == pytest.approx([1 / 30] * 2)
    caption = cells.attrs["caption"]
    assert mentions(
        caption,
        "validation loss: learning rate = 2.0, but learning rate = 3.0 for depth = 2",
        "= 30",
    )
    assert "rate = 3.0 is the highest value tried for depth = 2" in caption
    assert "tuned" in api.plot("spec").caption
    assert len(api.table("spec", rows="lr", cols="n_layers", where="max_iters=10")) == 6


def test_a_configuration_whose_tuning_goes_on_is_left_out_and_named(load, tmp_path):
    made_up_runs(
        tmp_path,
        load(TUNED),
        lambda params: None if (params.n_layers, params.lr) == (2, 1) else outcome(params),
    )
    cells = api.table("spec", rows="n_layers")
    assert cells["n_layers"].tolist() == [1]
    assert "has not ended for depth = 2" in cells.attrs["caption"]


def test_best_over_points_out_a_choice_at_the_edge(load, tmp_path):
    made_up_runs(tmp_path, load(TUNED, "tune=null", "max_iters=10"), outcome)
    caption = api.table("spec", rows="n_layers", best_over="lr", best_by="val_loss").attrs[
        "caption"
    ]
    assert mentions(caption, "rate = 3.0 is the highest value tried for depth = 2, so")
    assert "lowest value" not in caption


def test_ticks_of_drawn_values_do_not_run_together():
    axes = Figure().subplots()
    mark_powers(axes, [0.032, 0.033, 0.044, 0.11, 0.73, 0.74, 5])
    assert axes.get_xticks().tolist() == [0.032, 0.11, 0.73, 5]
