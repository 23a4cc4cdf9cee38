"""`plot` and `table`: their numbers, and that they average nothing by accident."""

import json
import shlex
import zlib
from html import unescape
from io import StringIO

import numpy as np
import pandas as pd
import pytest

from finished_runs import made_up_runs, shaded_spans, summary_metrics, texts_of
from lengen_hpc import api
from lengen_hpc.__main__ import COMMANDS
from lengen_hpc.errors import InputError
from lengen_hpc.report.out import write_plot
from lengen_hpc.spec.spec import load_content
from lengen_hpc.store.task_files import METRICS
from messages import mentions

GRID = {"problem": ["parity", "reverse"], "position": ["rope", "none"], "lr": [0.003, 0.001]}
OWN = "def run(label: str = 'a', lr: float = 1, clip: float | None = None, seed: int = 0): ..."
AWKWARD = ["a_b", "50%", "R&D", "=1+1", "$x$"]


def noise(*key):
    return zlib.crc32(repr(key).encode()) / 2**32


def suite_outcome(params):
    key = params.problem, params.position, params.lr, params.seed
    scores = {n: noise(key, n) for n in range(2, 7)}
    return summary_metrics(scores, 3) | {"steps": 9}, {"exact_match_by_length": scores}


def make(root, name, content, outcome_of):
    return made_up_runs(root, load_content(content, [], name), outcome_of)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("asking")
    params = {"train_min_length": 2, "train_max_length": 3, "test_max_length": 6}
    suite = {"study": "algorithmic", "params": params, "grid": GRID | {"seed": [0, 1, 2]}}
    make(root, "suite", suite, suite_outcome)
    other = params | {"problem": "parity", "position": "alibi", "lr": 0.001}
    make(root, "other", suite | {"params": other, "grid": {"seed": [0, 1]}}, suite_outcome)
    return root


@pytest.fixture(scope="module")
def runs(root):
    return api.load("suite", root=root)


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Makes the function study "own", and returns its runs."""
    (tmp_path / "asked.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LENGEN_ROOT", str(tmp_path))

    def own(grid, outcome_of):
        return make(tmp_path, "own", {"study": "asked:run", "grid": grid}, outcome_of)

    return own


def at_best_rate(runs, by="em_1x"):
    means = runs.groupby(["problem", "position", "lr"])[by].mean()
    best = means.groupby(["problem", "position"]).idxmax()
    return runs.merge(pd.DataFrame(best.tolist(), columns=["problem", "position", "lr"]))


@pytest.mark.parametrize("best_by", [None, "em_2x"])
def test_a_table_at_the_best_rate_equals_pandas(root, runs, best_by):
    table = api.table(
        "suite", rows="problem", cols="position", best_over="lr", best_by=best_by, root=root
    )
    groups = at_best_rate(runs, best_by or "em_1x").groupby(["problem", "position"])
    expected = groups.agg(lr=("lr", "first"), mean=("gen_em", "mean"), n=("gen_em", "size"))
    expected["std"] = groups["gen_em"].std()
    expected["best"] = expected["mean"] == expected["mean"].groupby("problem").transform("max")
    found = table.set_index(["problem", "position"]).sort_index()[expected.columns]
    pd.testing.assert_frame_equal(found, expected)
    lengths = "4 to 6" if best_by else "2 to 3"
    assert f"rate is chosen by the highest mean exact match at {lengths}" in table.attrs["caption"]
    assert pd.read_csv(StringIO(table.attrs["csv"]))["mean"].tolist() == pytest.approx(
        table["mean"]
    )


def test_a_plot_at_the_best_rate_draws_and_writes_what_pandas_finds(root, runs, tmp_path):
    out = tmp_path / "best.pdf"
    figure = api.plot("suite", hue="position", col="problem", best_over="lr", out=out, root=root)
    scores = pd.DataFrame(
        (run.problem, run.position, n, noise((run.problem, run.position, run.lr, run.seed), n))
        for run in at_best_rate(runs).itertuples()
        for n in range(2, 7)
    )
    expected = scores.groupby([0, 1, 2])[3].mean()
    written = pd.read_csv(out.with_suffix(".csv")).set_index(["problem", "position", "length"])
    assert written["mean"].to_dict() == pytest.approx(expected.to_dict())
    parity, _ = figure.axes
    assert parity.get_title() == "parity"
    assert parity.lines[0].get_ydata() == pytest.approx(expected["parity", "rope"].to_numpy())
    assert [len(lines.get_segments()) for lines in parity.collections[1::2]] == [3, 3]
    assert shaded_spans(parity) == [(2, 3)]
    assert "highest mean exact match" in " ".join(" ".join(texts_of(figure)).split())
    assert out.read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    "ask", [{"rows": "problem", "cols": "position"}, {"hue": "position,problem"}]
)
def test_a_parameter_that_is_not_shown_is_named_with_what_to_do(root, ask):
    with pytest.raises(InputError) as caught:
        (api.table if "rows" in ask else api.plot)("suite", root=root, **ask)
    for offer in ("differ in lr,", "--where lr=0.003", "--best-over lr", "--mean-over lr"):
        assert offer in str(caught.value)


def test_it_may_be_fixed_or_averaged_on_purpose(root, runs):
    fixed = api.table("suite", rows="problem,position", where="lr>2e-3", value="em_2x", root=root)
    expected = runs.query("lr == 0.003").groupby(["problem", "position"], sort=False)["em_2x"]
    assert fixed["mean"].tolist() == pytest.approx(expected.mean().tolist())
    averaged = api.table("suite", rows="problem", mean_over="position,lr", root=root)
    assert averaged["mean"].tolist() == pytest.approx(
        runs.groupby("problem")["gen_em"].mean().tolist()
    )
    assert "also over position encoding and learning rate" in averaged.attrs["caption"]


def test_the_length_is_a_parameter_like_any_other(root):
    ask = {"rows": "problem", "value": "em", "where": ["position=rope", "lr=1e-3"], "root": root}
    with pytest.raises(InputError, match="differ in length"):
        api.table("suite", **ask)
    by_length = api.table("suite", cols="length", **ask)
    expected = np.mean([noise(("parity", "rope", 0.001, seed), 6) for seed in range(3)])
    assert by_length.query("length == 6")["mean"].iloc[0] == pytest.approx(expected)
    ask["where"].append("length>3")
    longer = api.table("suite", mean_over="length", **ask)
    ask["where"].pop()
    assert longer["n"].tolist() == [3, 3]
    assert longer["mean"].tolist() == pytest.approx(
        api.table("suite", **ask | {"value": "gen_em"})["mean"].tolist()
    )


def test_selecting_by_a_metric_is_said_in_the_caption(root, runs):
    table = api.table("suite", rows="seed", mean_over=list(GRID), where="em_2x>0.5", root=root)
    assert table["n"].sum() == (kept := (runs["em_2x"] > 0.5).sum())
    assert f"with em_2x>0.5 count: {kept} of 24 runs" in table.attrs["caption"]


def test_with_several_sweeps_the_sweep_is_one_more_parameter(root):
    where = ["problem=parity", "lr=0.001"]
    table = api.table("suite", "other", rows="position", where=where, root=root)
    assert table[["position", "n"]].to_numpy().tolist() == [["rope", 3], ["none", 3], ["alibi", 2]]
    with pytest.raises(InputError, match="differ in sweep and position"):
        api.table("suite", "other", rows="problem", where=where, root=root)
    assert api.table("suite", "other", rows="sweep", where="sweep=other", root=root)["n"][0] == 2


def test_with_no_flags_a_plot_shows_every_parameter(root):
    figure = api.plot("suite", root=root)
    assert set(figure.numbers) >= {"problem", "position", "lr", "length", "mean", "std", "n_runs"}
    assert set(figure.numbers["n"]) == {3}


@pytest.mark.parametrize(
    ("ask", "hint"),
    [
        ({"rows": "postion"}, "did you mean position?"),
        ({"value": "gen_en"}, "did you mean gen_em?"),
        ({"value": "ppl"}, "no metric ppl; choose from em_1x"),
        ({"rows": "gen_em"}, "gen_em is a metric, and not a parameter"),
        ({"where": "em_2>0.5"}, "did you mean em_2x?"),
        ({"where": "lr=0.01"}, "the values of lr are 0.003; 0.001"),
        ({"where": "em_2x>2"}, "em_2x goes from 0."),
        ({"where": "em_2x>high"}, '"high" is not a number'),
        ({"where": "length>9", "value": "em"}, "length goes from 2 to 6"),
        ({"where": "position"}, "write it as KEY=VALUE"),
        ({"best_over": "seed"}, "the best seed would flatter"),
        ({"cols": "lr"}, "lr is named twice"),
        ({"cols": "step"}, "logged"),
    ],
    ids=str,
)
def test_a_mistake_gets_the_nearest_names(root, ask, hint):
    with pytest.raises(InputError) as caught:
        api.table("suite", root=root, **{"rows": list(GRID)} | ask)
    assert hint in str(caught.value)


def test_a_users_loss_is_least_at_its_best_and_we_never_guess_that(own):
    grid = {"label": ["a", "b"], "lr": [1, 2], "seed": [0, 1]}
    own(grid, lambda p: ({"val_loss": p.lr * (2 if p.label == "a" else 1)}, {}))
    ask = {"rows": "label", "value": "val_loss", "best_over": "lr"}
    with pytest.raises(InputError, match="needs --best-by"):
        api.table("own", **ask)
    with pytest.raises(InputError, match="--best-by min:val_loss"):
        api.table("own", best_by="val_loss", **ask)
    table = api.table("own", best_by="min:val_loss", **ask)
    assert table[["lr", "mean", "best"]].to_numpy().tolist() == [[1, 2, False], [1, 1, True]]
    assert "| b | **1.000 ± 0.000** (n=2) |" in table.attrs["markdown"]
    assert not api.table("own", rows="label,lr", value="val_loss")["best"].any()


def test_a_value_whose_runs_diverged_is_neither_chosen_nor_bold(own):
    own(
        {"lr": [1, 2], "seed": [0, 1]},
        lambda p: ({"acc": None if p.lr > 1 == p.seed else p.lr}, {}),
    )
    assert api.table("own", rows="label", best_over="lr", best_by="max:acc")["lr"].tolist() == [1]
    table = api.table("own", rows="lr", value="max:acc")
    assert table["best"].tolist() == [True, False]
    assert "(n=1 of 2)" in table.attrs["text"]


def test_null_is_a_value_and_one_that_follows_needs_no_flag(own, tmp_path):
    own({"label": ["a", "b"], "clip": [None, 1]}, lambda _: ({"y": 1}, {}))
    with pytest.raises(InputError, match="differ in clip"):
        api.table("own", rows="label")
    tied = {"study": "asked:run", "include": [{"label": "a", "lr": 1}, {"label": "b", "lr": 2}]}
    make(tmp_path, "tied", tied, lambda params: ({"y": params.lr}, {}))
    assert api.table("tied", rows="label")["mean"].tolist() == [1, 2]


def test_a_users_text_stays_text(own):
    own({"label": AWKWARD}, lambda _: ({"a_b%": 1}, {}))
    texts = api.table("own", rows="label").attrs
    for escaped in (r"a\_b & ", r"50\% & ", r"R\&D & ", r"\$x\$ & ", r"\caption{a\_b\% by"):
        assert escaped in texts["latex"]
    assert "\n'=1+1," in texts["csv"]
    assert r"| \$x\$ |" in texts["markdown"]
    assert set(AWKWARD) <= set(texts_of(api.plot("own")))


def test_a_plot_by_step_has_the_unfinished_runs_and_says_where_they_end(own):
    runs = own({"seed": [0, 1, 2]}, lambda params: ({"loss": 1}, {}) if params.seed == 0 else None)
    for task, steps in zip(runs.sweep.tasks, ([1, 2, 3], [1, 2]), strict=False):
        (folder := runs.sweep.path_of(task)).mkdir(exist_ok=True)
        rows = (json.dumps({"step": n, "lr": 9, "loss": n + task.number}) for n in steps)
        (folder / METRICS).write_text("\n".join([*rows, '{"step": 3, "lo']))
    figure = api.plot("own", x="step")
    assert figure.numbers[["mean", "n"]].to_numpy().tolist() == [[1.5, 2], [2.5, 2], [3, 1]]
    assert "1 of 2 runs" in texts_of(figure)
    assert mentions(figure.caption, "1 unfinished run", "lacks 1 of its 3")


def test_a_plot_in_the_sweeps_own_folder_is_replaced_without_a_record(root):
    numbers = write_plot(figure := api.plot("other", root=root), None, root)[-1]
    (root / "checkpoints/.outputs").unlink()
    numbers.write_text("from other seeds\n")
    write_plot(figure, None, root)
    assert "other seeds" not in numbers.read_text()


def test_a_plot_replaces_no_table_that_is_not_a_plots(root, tmp_path):
    (tmp_path / "mine.csv").write_text("a,b\n")
    with pytest.raises(InputError, match="would replace"):
        api.plot("other", out=tmp_path / "mine.png", root=root)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.csv"]


@pytest.mark.slow
def test_every_command_on_the_page_runs(root, capsys):
    analysis = api.aggregate("suite", root=root)
    page = (analysis.sweep.folder.analysis / "report.html").read_text()
    commands = {unescape(part.split("</pre>")[0]) for part in page.split('class="command">')[1:]}
    asking = [words for words in map(shlex.split, commands) if words[1] in ("plot", "table")]
    assert {words[1] for words in asking} == {"plot", "table"}
    for _, name, *flags in asking:
        assert COMMANDS[name].main([*flags, "--root", str(root)]) == 0, capsys.readouterr().err
