from dataclasses import replace

import pandas as pd
import pytest

from finished_runs import drawn, made_up_runs
from lengen_hpc.report.tables.export import write_table
from lengen_hpc.studies.sorting.report import min_k_thresholds
from messages import mentions
from published import published_file

SMALLEST = "study: sorting\nparams: {n_layers: 1, use_mlp: no, regime: fixed, train_max_k: 4}\n"


@pytest.fixture
def runs_of(tmp_path, load):
    """Return finished runs of the smallest model. A row gives changed parameters and `gen_em`."""

    def runs_of(*rows):
        scores = [row.pop("gen_em") for row in rows]
        entries = [row | {"seed": seed} for seed, row in enumerate(rows)]
        loaded = load(f"{SMALLEST}include: {entries}")

        def outcome_of(params):
            return {"gen_em": scores[params.seed], "in_dist_em": 1.0}, {}

        return made_up_runs(tmp_path, loaded, outcome_of)

    return runs_of


def csv_lines(runs, folder):
    tables = runs.sweep.study.tables(runs)
    paths = (write_table(tables[stem], folder, stem) for stem in ("summary", "min_k_thresholds"))
    return [path.read_text().splitlines() for path in paths]


def figures_of(runs):
    return list(drawn(runs.sweep.study.figures(runs)).values())


def test_the_published_summary_gives_the_published_thresholds(tmp_path):
    thresholds = min_k_thresholds(pd.read_csv(published_file("summary.csv")), 0.95)
    written = write_table(thresholds, tmp_path, "thresholds").read_text()
    assert written == published_file("min_k_thresholds.csv").read_text()


def test_the_tables_have_the_published_columns_and_formats(tmp_path, runs_of):
    runs = runs_of(
        {"train_max_k": 10, "gen_em": 1.0},
        {"train_max_k": 6, "gen_em": 0.94996},
        {"gen_em": 0.5},
        {"gen_em": 0.7},
        {"regime": "mix", "use_layernorm": False, "gen_em": 0.0},
    )
    summary, thresholds = csv_lines(runs, tmp_path)
    assert summary == [
        "n_layers,use_mlp,use_layernorm,length_mode,training,train_max_k,"
        "mean_gen_em,std_gen_em,n_runs",
        "1,0,0,mix,dynamic,4,0.0000,0.0000,1",
        "1,0,1,fixed,fixed,4,0.6000,0.1000,2",
        "1,0,1,fixed,fixed,6,0.9500,0.0000,1",
        "1,0,1,fixed,fixed,10,1.0000,0.0000,1",
    ]
    assert thresholds == [
        "n_layers,use_mlp,use_layernorm,length_mode,training,min_k_at_0.95",
        "1,False,False,mix,dynamic,",
        "1,False,True,fixed,fixed,6",
    ]


def test_another_swept_parameter_gets_a_column_and_panels_of_its_own(tmp_path, runs_of):
    runs = runs_of({"lr": 1e-5, "gen_em": 0.2}, {"lr": 1e-3, "gen_em": 1.0})
    summary, thresholds = csv_lines(runs, tmp_path)
    assert summary[0].endswith("train_max_k,lr,mean_gen_em,std_gen_em,n_runs")
    assert [line.split(",", 6)[6] for line in summary[1:]] == [
        "1e-05,0.2000,0.0000,1",
        "0.001,1.0000,0.0000,1",
    ]
    assert [line.split(",", 5)[5] for line in thresholds] == [
        "lr,min_k_at_0.95",
        "1e-05,",
        "0.001,4",
    ]
    panels = {
        axes.get_title(): list(axes.lines[0].get_ydata()) for axes in figures_of(runs)[0].axes
    }
    assert panels == {
        "1 layer, attention only\nlearning rate = 1e-05": [0.2],
        "1 layer, attention only\nlearning rate = 0.001": [1.0],
    }


def test_the_figures_draw_the_means_stds_and_differences_of_the_runs(runs_of):
    runs = runs_of({"gen_em": 0.5}, {"gen_em": 0.7}, {"use_layernorm": False, "gen_em": 0.1})
    main, dynamic, fixed, scatter, effect, *_ = figures_of(runs)
    assert list(main.axes[0].lines[0].get_ydata()) == pytest.approx([0.6])
    assert main.axes[0].collections[0].get_segments()[0][:, 1] == pytest.approx(
        [0.6 - 0.02**0.5, 0.6 + 0.02**0.5]
    )
    assert mentions(dynamic.texts[0].get_text(), "no finished runs", "mix")
    (dashed,) = [line for line in fixed.axes[0].lines if line.get_linestyle() == "--"]
    assert list(dashed.get_ydata()) == [0.1]
    assert sum(len(points.get_offsets()) for points in scatter.axes[0].collections) == 3
    assert effect.axes[0].patches[0].get_height() == pytest.approx(0.5)


@pytest.mark.slow
def test_the_figures_show_the_users_labels(runs_of):
    labels = {"train_max_k": "Items", "gen_em": "Sorted", "fixed": "One length"}
    runs = replace(runs_of({"gen_em": 0.5}), asked_labels=labels)
    main, *_ = figures_of(runs)
    texts = {text.get_text() for text in main.findobj(lambda part: hasattr(part, "get_text"))}
    assert texts >= set(labels.values())


@pytest.mark.slow
def test_other_models_have_rows_and_panels_of_their_own(tmp_path, runs_of):
    runs = runs_of(
        {"gen_em": 1.0},
        {"use_layernorm": False, "gen_em": 0.5},
        {"model": "lstm", "gen_em": 0.2},
        {"model": "lstm", "n_layers": 2, "use_layernorm": False, "gen_em": 0.4},
    )
    summary, thresholds = csv_lines(runs, tmp_path)
    assert summary[1:] == [
        "1,0,0,fixed,fixed,4,transformer,0.5000,0.0000,1",
        "1,0,1,fixed,fixed,4,transformer,1.0000,0.0000,1",
        ",,,fixed,fixed,4,lstm,0.3000,0.1000,2",
    ]
    assert thresholds[2:] == ["1,False,True,fixed,fixed,transformer,4", ",,,fixed,fixed,lstm,"]
    main, _, by_norm, *_ = figures_of(runs)
    transformer = "1 layer, attention only\ntransformer"
    panels = {axes.get_title(): axes.lines[0].get_ydata()[0] for axes in main.axes}
    assert panels == pytest.approx({transformer: 1.0, "lstm": 0.3})
    assert [axes.get_title() for axes in by_norm.axes] == [transformer]


@pytest.mark.filterwarnings("ignore:.*no task of this spec is affected")
def test_a_sweep_with_no_transformer_still_names_its_model(tmp_path, runs_of):
    runs = runs_of({"model": "lstm", "gen_em": 1.0})
    summary, _ = csv_lines(runs, tmp_path)
    assert summary[1:] == [",,,fixed,fixed,4,lstm,1.0000,0.0000,1"]
    assert [axes.get_title() for axes in figures_of(runs)[0].axes] == ["lstm"]
