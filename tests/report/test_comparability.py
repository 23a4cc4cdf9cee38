"""Only like is compared with like: which runs count as seeds, and which may be ranked at all."""

from random import Random

import pytest

from finished_runs import made_up_runs, shaded_spans, summary_metrics, with_edit
from lengen_hpc import api
from lengen_hpc.errors import InputError
from lengen_hpc.report.writing import overview_of
from lengen_hpc.spec.spec import load_content
from lengen_hpc.store.task_files import RESULT, Attempt

SEEDS = [1, 2, 3, 4]
METHODS = {"method": ["a", "b"]}
STUDY = """
from typing import Annotated
from lengen_hpc.sweep.params import Role

def run(
    method: str, problem: int = 0, lr: int = 1, steps: int = 1, seed: int = 0,
    longest: Annotated[int, Role.EVALUATION] = 8,
): ...

def crossed(method: str, data_seed: int = 0, init_seed: int = 0): ...
"""


def clear_win(params):
    luck = Random(str(vars(params))).random() / 10
    return {"x": 0.2 + 0.6 * (params.method == "a") + luck}, {}


@pytest.fixture
def make(tmp_path, monkeypatch):
    (tmp_path / "compared_study.py").write_text(STUDY)
    monkeypatch.chdir(tmp_path)

    def make(outcome=clear_win, name="s", study="compared_study:run", **blocks):
        return made_up_runs(tmp_path, load_content({"study": study, **blocks}, [], name), outcome)

    return make


def verdict(*sweeps, **options):
    compared = api.compare(*(sweeps or ["s"]), **{"by": "method", "value": "max:x"} | options)
    return compared.data["pairs"][0]["verdict"], compared


def fail(run):
    (run.folder / RESULT).unlink()
    Attempt(number=1, submission=1, job="1", host="h", code="c", ending="failed").save(run.folder)


def test_no_number_of_problems_or_of_rival_seeds_makes_up_for_three_seeds(make):
    make(grid=METHODS | {"problem": list(range(9)), "seed": SEEDS[:3]})
    found, compared = verdict(across="problem")
    assert (found, compared.data["seeds_needed"]) == ("unclear", 4)
    make(
        name="t",
        grid=METHODS | {"seed": list(range(9))},
        exclude=[{"method": "a", "seed": [3, 4, 5, 6, 7, 8]}],
    )
    assert verdict("t")[0] == "unclear"


@pytest.mark.parametrize(
    ("blocks", "where"),
    [
        ({"grid": METHODS, "stages": [{"seed": [1, 2, 3, 4, 5, 6]}]}, ["stage=1"]),
        ({"grid": METHODS | {"init_seed": [1, 2], "data_seed": SEEDS}}, []),
        ({"grid": METHODS | {"data_seed": SEEDS}}, []),
    ],
)
def test_runs_of_one_origin_are_one_seed_and_the_advice_adds_origins(make, blocks, where, tmp_path):
    runs = make(study="compared_study:" + ("run" if where else "crossed"), **blocks)
    found, compared = verdict(where=where)
    assert (found, compared.data["seeds_needed"]) == ("unclear", 4)
    made_up_runs(tmp_path, with_edit(runs.sweep, compared.data["edit"]), clear_win)
    found, compared = verdict(where=where)
    assert (found, compared.data["pairs"][0]["p"]) == ("better", pytest.approx(2 / 70))


@pytest.mark.parametrize(
    ("scores", "expected"), [((0.8, 0.3), "unclear"), ((1, 0), "better"), ((100, 0), "better")]
)
def test_seeds_that_agree_count_once_unless_they_are_at_a_bound(make, scores, expected):
    make(lambda params: ({"x": scores[params.method == "b"]}, {}), grid=METHODS | {"seed": SEEDS})
    found, compared = verdict()
    assert found == expected
    assert found == "better" or "code of a and b use its seed" in compared.advice.text


def test_seeds_that_differ_only_by_length_are_not_copies(make):
    def outcome(params):
        scores = {4: 1, 8: float(params.method == "a"), 16: params.seed / 10}
        return {}, {"by_length": {"em": scores}}

    make(outcome, grid=METHODS | {"seed": SEEDS})
    assert verdict(value=None)[0] == "better"
    assert "no number" not in " ".join(api.aggregate("s").notes)


def test_a_functions_mean_reach_is_a_lower_bound_in_its_findings_too(make):
    make(lambda _: ({}, {"by_length": {"em": {9: 1.0, 18: 1.0}}}), grid={"method": ["a"]})
    assert api.aggregate("s").findings[0].text.startswith("The mean of reach is ≥ 18")


@pytest.mark.parametrize(
    ("seeds", "failing", "expected"),
    [
        (4, {"b": 4}, "unclear"),
        (4, {"b": 1}, "unclear"),
        (6, {"a": 2}, "unclear"),
        (5, {"b": 1}, "better"),
    ],
)
def test_a_verdict_holds_with_the_failed_runs_last_and_without_them(make, seeds, failing, expected):
    for run in make(grid=METHODS | {"seed": list(range(seeds))}).rows:
        if run.task.params.seed < failing.get(run.task.params.method, 0):
            fail(run)
    found, compared = verdict()
    assert found == expected
    assert ("b have failed" in compared.summary) == (failing == {"b": 4})


def test_a_failure_does_not_cost_a_method_its_best_rate(make):
    def outcome(params):
        return {"x": Random(str(vars(params))).random() - params.lr}, {}

    for run in make(outcome, grid=METHODS | {"lr": [1, 5], "seed": list(range(6))}).rows:
        if (run.task.params.method, run.task.params.lr, run.task.params.seed) == ("b", 1, 0):
            fail(run)
    found, compared = verdict(best_over="lr", best_by="max:x")
    assert (found, set(compared.verdict.runs.table["lr"])) == ("unclear", {1})


def test_a_choice_by_the_compared_metric_needs_equally_many_candidates(make):
    def outcome(params):
        metrics, _ = clear_win(params)
        return metrics | {"loss": params.lr + 0.5}, {}

    grid = METHODS | {"lr": [1, 2, 3], "seed": SEEDS}
    make(outcome, grid=grid)
    make(outcome, "t", grid=grid, exclude=[{"method": "b", "lr": [2, 3]}])
    assert verdict(best_over="lr", best_by="max:x")[0] == "better"
    assert verdict("t", best_over="lr", best_by="min:loss")[0] == "better"
    found, compared = verdict("t", best_over="lr", best_by="max:x")
    assert (found, "candidates (a: 3; b: 1)" in compared.summary) == ("unclear", True)

    tune = {"over": ["lr"], "budget": "steps", "by": "max:x"}
    make(name="tuned", grid=grid | {"method": ["a"], "steps": [1, 2]}, tune=tune)
    make(name="plain", grid={"method": ["b"], "seed": SEEDS})
    assert "candidates (a: 3; b: 1)" in verdict("tuned", "plain")[1].summary


def test_a_functions_test_setting_bars_a_ranking_and_any_other_is_named(make):
    for method, own in (("a", {"steps": 9}), ("b", {}), ("c", {"longest": 16})):
        make(name=method, params={"method": method} | own, grid={"seed": SEEDS})
    assert verdict("a", "b")[0] == "better"
    table = api.table("a", "b", rows="method", value="max:x")
    assert table["best"].tolist() == [True, False]
    assert "steps (a: 9, b: 1)" in table.attrs["caption"]
    assert "steps (a: 9, b: 1)" in api.plot("a", "b", x="method", y="x").caption

    assert verdict("a", "c")[0] == "unclear"
    table = api.table("a", "c", rows="method", value="max:x")
    assert table[["best", "measured"]].to_numpy().tolist() == [
        [False, "longest = 8"],
        [False, "longest = 16"],
    ]
    assert api.compare("a", "c").table["verdict"].tolist() == ["not comparable"]
    assert "is better than b, and not comparable with c" in verdict("a", "b", "c")[1].summary


def falling(params):
    """Right up to a length of 7 with rope, and of 5 without."""
    last = 7 if params.position == "rope" else 5
    scores = {n: float(n <= last) for n in range(1, params.test_max_length + 1)}
    metrics = summary_metrics(scores, params.longest_seen) | {"steps": 2 + params.seed}
    return metrics, {"exact_match_by_length": scores}


@pytest.fixture
def tested(make):
    def tested(name, grid=None, blocks=None, **params):
        params = {"problem": "sort", "train_max_length": 4, "position": "rope"} | params
        grid = (grid or {}) | {"seed": SEEDS}
        params = {key: params[key] for key in params if key not in grid}
        return make(falling, name, "algorithmic", params=params, grid=grid, **blocks or {})

    return tested


def test_a_metric_names_its_lengths_and_other_lengths_are_not_ranked(tested):
    tested("near", test_max_length=6)
    tested("far", test_max_length=24)
    assert api.table("near", rows="sweep").attrs["caption"].startswith("Exact match at 5 to 6 by")
    table = api.table("near", "far", rows="sweep")
    assert table["measured"].tolist() == ["at 5 to 6", "at 5 to 24"]
    assert not table["best"].any()
    assert "at 5 to 24" in table.attrs["latex"]
    assert "near: at 5 to 6" in api.plot("near", "far", x="sweep", y="gen_em").caption
    for by in ("sweep", "test_max_length"):
        compared = api.compare("near", "far", by=by)
        assert "there is no verdict" in compared.summary
        assert "*" not in compared.text
        assert compared.figure().axes
    assert api.compare("near", "far").table["verdict"].tolist() == ["not comparable"]
    averaged = api.table("near", "far", rows="sweep", value="em", mean_over="length")
    assert averaged["measured"].tolist() == ["at 1 to 6", "at 1 to 24"]
    at_one_length = api.table("near", "far", rows="sweep", value="em", where="length=6")
    assert at_one_length["best"].all()


def test_more_samples_change_nothing_that_is_measured_and_another_problem_does(tested):
    tested("ours", eval_samples=10)
    tested("base", position="none", eval_samples=99)
    tested("other", position="none", problem="reverse")
    assert "rope is better than" in api.compare("ours", "base", by="position").summary
    assert "problem = reverse" in api.compare("ours", "other", by="position").summary
    assert "is better than" in api.compare("ours", "other", by="position,problem").summary


def test_settings_may_differ_among_themselves_and_so_may_the_values_of_a_search(tested):
    grid = {"position": ["rope", "none"], "train_max_length": [3, 4]}
    overview = overview_of(tested("s", grid))
    assert "rope is better than" in overview.verdict.summary
    assert any("training length are not compared" in finding.text for finding in overview.findings)
    table = api.table("s", rows="position", cols="train_max_length")
    assert table["best"].tolist() == [True, True, False, False]
    assert set(table["measured"]) == {"at 4 to 9", "at 5 to 12"}
    assert not api.table("s", rows="train_max_length", where="position=rope")["best"].any()
    with pytest.raises(InputError, match="em_1x cannot choose the best train_max_length"):
        api.table("s", rows="position", best_over="train_max_length")
    tested("searched", grid, {"search": {}})
    assert api.table("searched", rows="train_max_length", where="position=rope")["best"].any()


def test_a_tuning_does_not_rank_candidates_of_other_lengths(tested):
    tune = {"over": ["train_max_length"], "budget": "max_iters", "by": "gen_em"}
    grid = {"train_max_length": [3, 4], "max_iters": [10, 20]}
    with pytest.raises(InputError, match="differ in the lengths that are scored"):
        tested("s", grid, {"tune": tune})
    tested("s", grid, {"tune": tune | {"by": "max:reach"}})


def test_a_further_test_and_a_part_name_their_own_lengths(make):
    def outcome(params):
        metrics, details = falling(params)
        scores = dict.fromkeys(range(1, params.test_max_length + 1), 0.5)
        own = {"helper.exact_match_by_length": scores, "helper.train_lengths": [1, 9]}
        return metrics | {"long.gen_em": 0.1, "helper.gen_em": 0.5}, details | own

    params = {"problem": "sort", "train_max_length": 4, "position": "rope"}
    make(outcome, "s", "algorithmic", params=params, tests={"long": {"test_max_length": 30}})
    header = api.table("s", rows="sweep", value="gen_em,long.gen_em,helper.gen_em").attrs[
        "markdown"
    ]
    assert "at 5 to 12 | Exact match at 5 to 30 (long) | Exact match at 10 to 12 (helper)" in header


def test_a_reach_at_the_longest_test_is_a_lower_bound_and_one_below_it_compares(tested, tmp_path):
    tested("near", test_max_length=6)
    tested("far", test_max_length=24)
    tested("none", test_max_length=6, position="none")
    table = api.table("near", "far", rows="sweep", value="reach")
    assert (table["at_least"].tolist(), table["best"].any()) == ([True, False], False)
    assert "≥ 6.000" in table.attrs["text"]
    assert r"$\geq 6.000" in table.attrs["latex"]
    assert "rope is better" in api.compare("far", "none", by="position", value="reach").summary
    api.aggregate("near")
    for stem in ("reach", "summary", "intervals", "runs"):
        assert "≥ 6" in (tmp_path / f"analysis/near/tables/{stem}.md").read_text()
        assert "≥" not in (tmp_path / f"analysis/near/{stem}.csv").read_text()


def test_a_reader_gets_the_sample_deviation_and_equal_decimals(make, tmp_path):
    def outcome(params):
        return {"x": params.seed / 10 if params.method == "a" else 2}, {}

    make(outcome, grid=METHODS | {"seed": SEEDS[:3]})
    assert api.aggregate("s").tables["summary"]["std_x"][0] == pytest.approx(0.0816, abs=1e-4)
    shown = (tmp_path / "analysis/s/tables/summary.md").read_text()
    assert "| a | 0.2 | 0.1 |" in shown
    assert "| b | 2.0 | 0.0 |" in shown
    assert api.compare("s", "s").table["std_a"][0] == pytest.approx(0.1)


def test_a_stage_has_its_ancestors_lengths_in_its_label_ratio_and_shading(tested):
    stages = [{"train_max_length": 2}, {"train_max_length": 3}]
    tested("s", blocks={"stages": stages}, train_max_length=6)
    assert api.table("s", rows="stage").attrs["caption"].startswith("Exact match at 7 to 18 by")
    assert set(api.aggregate("s").tables["reach"]["ratio"]) == {1.17}
    assert shaded_spans(api.plot("s", where="stage=2").axes[0]) == [(1, 6)]
