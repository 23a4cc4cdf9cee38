"""`compare --by` against a separate computation with scipy, and `labels` wherever they show."""

import json
import math
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from finished_runs import made_up_runs, shaded_spans, summary_metrics, texts_of, with_edit
from lengen_hpc import api
from lengen_hpc.__main__ import COMMANDS
from lengen_hpc.errors import InputError, LengenWarning
from lengen_hpc.report.verdicts.improvement import holm, permutation_test, seeds_needed
from lengen_hpc.report.writing import overview_of
from lengen_hpc.spec.spec import load_content
from lengen_hpc.store.task_files import RESULT, Attempt, FullResult

PARAMS = {"train_min_length": 2, "train_max_length": 3, "test_max_length": 4}
GRID = {"problem": ["parity", "reverse", "sort"], "position": ["none", "rope", "alibi"]}
LEVELS = {"none": 0.5, "rope": 0.48, "alibi": 0.97}
LABELS = {"alibi": r"Ours ($\alpha = 1$) 5%", "gen_em": "EM_long", "position=none": "NoPE"}
BY = {"by": "position", "across": "problem"}


def outcome(params):
    key = [params.seed, len(params.problem), len(params.position) * ord(params.position[0])]
    noise = np.random.default_rng(key).uniform(-0.2, 0.2) / (1 + 9 * (params.position == "alibi"))
    scores = {2: 1, 3: 1 - params.lr, 4: round(LEVELS[params.position] + noise, 2)}
    return summary_metrics(scores, 3) | {"steps": 9 + params.seed}, {
        "exact_match_by_length": scores
    }


def make(root, name="s", outcome_of=outcome, seeds=range(5), **changes):
    content = {"study": "algorithmic", "params": PARAMS, "grid": GRID | {"seed": list(seeds)}}
    return made_up_runs(root, load_content(content | changes, [], name), outcome_of)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    make(root := tmp_path_factory.mktemp("verdicts"), labels=LABELS)
    return root


def u_share(a, b):
    return stats.mannwhitneyu(a, b, method="asymptotic").statistic / len(a) / len(b)


def by_enumeration(problems):
    """Return the improvement and its p, from every way to deal out whole seeds."""
    sizes = [len(scores) for scores in problems[0]]
    pooled = np.array([np.append(a, b) for a, b in problems])

    def statistic(a, b):
        return np.mean([u_share(scores[a.astype(int)], scores[b.astype(int)]) for scores in pooled])

    seeds = np.split(np.arange(sum(sizes)), sizes[:1])
    test = stats.permutation_test(seeds, statistic, n_resamples=math.inf, vectorized=False)
    return test.statistic, test.pvalue


def as_seeds(problems):
    """Turn each problem's scores of two methods into each method's seeds."""
    return [
        [
            {problem: [score] for problem, score in enumerate(seed)}
            for seed in zip(*method, strict=True)
        ]
        for method in zip(*problems, strict=True)
    ]


@pytest.mark.parametrize("seed", range(6))
def test_the_test_is_scipys_on_whole_seeds_with_ties_divergence_and_unequal_seeds(seed):
    rng, values = np.random.default_rng(seed), [-math.inf, 0, 0.5, 1]
    sizes = rng.integers(2, 5, 2)
    problems = [
        (rng.choice(values, sizes[0], p=[0.1, 0.1, 0.2, 0.6]), rng.choice(values, sizes[1]))
        for _ in range(3)
    ]
    test = permutation_test(*as_seeds(problems))
    assert (test.improvement, test.p) == pytest.approx(by_enumeration(problems))


@pytest.mark.parametrize(("seeds", "tolerance"), [(10, 1e-9), (20, 0.005)])
def test_one_problem_is_mann_and_whitneys_test_exactly_or_by_seeded_draws(seeds, tolerance):
    a, b = np.random.default_rng(0).normal([[0.7], [0]], size=(2, seeds))
    test = permutation_test(*as_seeds([(a, b[:-1])]))
    assert test.p == pytest.approx(stats.mannwhitneyu(a, b[:-1], method="exact")[1], abs=tolerance)
    assert test.is_exact == (seeds == 10)
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert [seeds_needed(pairs) for pairs in (1, 3, 6, 10)] == [4, 5, 5, 6]


def test_a_seed_trades_places_only_with_one_of_the_same_problems():
    a, b = as_seeds([([5, 6, 7, 8], [1, 2, 3, 4])] * 2)
    extra = [{0: [9 + seed]} for seed in range(6)]
    assert permutation_test([*a, *extra], b).p == permutation_test(a, b).p == pytest.approx(2 / 70)


def test_the_command_gives_those_numbers_and_each_problems_own(root, capsys):
    flags = ["s", "--by", "position", "--across", "problem", "--root", str(root), "--json"]
    assert COMMANDS["compare"].main(flags) == 0
    found, runs = json.loads(capsys.readouterr().out), api.load("s", root=root)
    scores = runs.groupby(["position", "problem"])["gen_em"].agg(list)
    ranked = [row["method"] for row in found["ranking"]]
    assert ranked[0] == "alibi"
    assert [(pair["a"], pair["b"]) for pair in found["pairs"]] == list(combinations(ranked, 2))
    for pair in found["pairs"]:
        problems = [(scores[pair["a"], name], scores[pair["b"], name]) for name in GRID["problem"]]
        assert (pair["improvement"], pair["p_uncorrected"]) == pytest.approx(
            by_enumeration(problems)
        )
        assert list(pair["by_problem"].values()) == pytest.approx(
            [u_share(*both) for both in problems]
        )
    assert [pair["p"] for pair in found["pairs"][:2]] == pytest.approx([3 * 2 / 252] * 2)
    assert [pair["verdict"] for pair in found["pairs"]] == ["better", "better", "unclear"]
    assert [row["share_passing"] for row in found["ranking"]] == [1, 0, 0]
    against = api.compare("s", **BY, baseline="alibi", root=root)
    assert {(pair["b"], pair["verdict"]) for pair in against.data["pairs"]} == {("alibi", "worse")}
    assert against.data["pairs"][0]["p"] == pytest.approx(2 * 2 / 252)
    assert "5% is better than" in against.summary
    plain = api.compare("s", **BY, labels={"position=none": "none"}, root=root)
    assert '"none"' in plain.summary
    lowest = api.compare("s", **BY, value="min:gen_em", root=root)
    assert lowest.data["ranking"][-1]["method"] == "alibi"


@pytest.mark.parametrize(
    ("ending", "share", "n_runs"), [("diverged", 2 / 3, 3), ("failed", 1, 3), (None, 1, 2)]
)
def test_a_diverged_seed_is_a_loss_and_a_failed_or_running_one_is_not(
    ending, share, n_runs, tmp_path
):
    runs = make(
        tmp_path, grid={"problem": ["sort"], "position": ["alibi", "none"], "seed": [0, 1, 2]}
    )
    path = runs.rows[0].folder / RESULT
    if ending == "diverged":
        FullResult.read(path).model_copy(update={"diverged": True}).write(path)
    else:
        path.unlink()
        Attempt(number=1, submission=1, job="1", host="h", code="c", ending=ending).save(
            path.parent
        )
    found = api.compare("s", by="position", root=tmp_path).data
    assert found["pairs"][0]["improvement"] == pytest.approx(share)
    assert (found["ranking"][0]["n_runs"], found["ranking"][0]["share_passing"]) == (n_runs, share)


def test_a_damaged_result_is_left_out_of_a_further_tests_table(tmp_path):
    def with_helper(params):
        metrics, details = outcome(params)
        return metrics | {"helper.gen_em": 0.5}, details

    grid = {"problem": ["sort"], "position": ["none"], "seed": [0, 1]}
    folder = make(tmp_path, outcome_of=with_helper, grid=grid).rows[0].folder
    Attempt(number=1, submission=1, job="1", host="h", code="c", ending="done").save(folder)
    (folder / RESULT).write_text("{")
    cells = api.table("s", rows="position", value="helper.gen_em", root=tmp_path)
    assert cells[["n", "n_runs"]].to_numpy().tolist() == [[1, 2]]


def test_only_seeds_are_pooled_and_the_report_chooses_the_rate(tmp_path):
    runs = make(tmp_path, grid=GRID | {"lr": [0.01, 0.001], "seed": [0, 1]})
    for asked, complaint in [
        (BY, "differ in lr(.|\n)*--best-over lr\n.*--across lr"),
        ({"by": "position", "across": "seed"}, "seed is a seed"),
        ({"by": "position", "across": "length"}, "needs independent"),
        (BY | {"where": ["lr=0.01", "position=none"]}, "nothing to compare"),
        (BY | {"best_over": "lr", "baseline": "alibo"}, "did you mean alibi"),
        ({"across": "problem"}, "as in --by position"),
    ]:
        with pytest.raises(InputError, match=complaint):
            api.compare("s", **asked, root=tmp_path)
    best, fixed = (
        api.compare("s", **BY, **flags, root=tmp_path)
        for flags in [{"best_over": "lr"}, {"where": "lr=1e-3"}]
    )
    leading = overview_of(runs).verdict
    assert best.data["pairs"] == fixed.data["pairs"] == leading.data["pairs"]
    assert leading.command == "lengen compare s --by position --across problem --best-over lr"


@pytest.mark.parametrize(
    "blocks",
    [
        {"grid": {"position": ["none", "alibi"], "seed": [3, 7]}},
        {"grid": {"position": ["none", "alibi"]}},
        {"grid": {"position": ["none"], "seed": [0, 1]}, "include": [{"position": "alibi"}]},
    ],
)
def test_with_too_few_seeds_its_edit_adds_just_enough(blocks, tmp_path):
    runs = make(tmp_path, params=PARAMS | {"problem": "sort"}, **blocks)
    found = api.compare("s", by="position", root=tmp_path).data
    assert (found["seeds_needed"], found["pairs"][0]["verdict"]) == (4, "unclear")
    made_up_runs(tmp_path, with_edit(runs.sweep, found["edit"]), outcome)
    found = api.compare("s", by="position", root=tmp_path).data
    assert (found["ranking"][0]["n_runs"], found["pairs"][0]["verdict"]) == (4, "better")


def test_labels_are_text_but_for_their_math_and_leave_the_data_alone(root):
    table = api.table("s", rows="problem", cols="position", labels={"sort": "$5 or $6"}, root=root)
    latex, verdict = table.attrs["latex"], api.compare("s", **BY, root=root)
    assert r"& \multicolumn{3}{c}{Position encoding} \\" in latex
    assert r"Problem & NoPE & rope & Ours ($\alpha = 1$) 5\% \\" in latex
    assert r"\$5 or \$6 &" in latex
    assert r"\caption{EM\_long by problem" in latex
    assert (
        r"| Problem | Position encoding: NoPE | rope | Ours ($\alpha = 1$) 5% |"
        in table.attrs["markdown"]
    )
    assert set(table["position"]) == set(LEVELS)
    assert r"Ours ($\alpha = 1$) 5\% is better than" in verdict.latex
    assert f"{LABELS['alibi']}  vs  rope" in texts_of(verdict.figure())

    asked = ["problem=sort=K=4", "length=$n$", "rope=$x", "parity=$\\input{a}$"]
    with pytest.warns(LengenWarning, match="input.* is shown as text"):
        figure = api.plot("s", hue="position", col="problem", labels=asked, root=root)
    texts = [*figure.legends[0].texts, *(axes.title for axes in figure.axes), *figure.texts]
    is_math = {text.get_text(): text.get_parse_math() for text in texts}
    assert [text for text in is_math if is_math[text]] == [LABELS["alibi"], "$n$"]
    assert {"K=4", "$x", "NoPE", "reverse"} < set(is_math)


def test_two_values_with_one_label_stay_apart_and_a_typo_is_named(root):
    same = {"rope": "Baseline", "position=none": "Baseline"}
    figure = api.plot("s", hue="position", where="problem=sort", labels=same, root=root)
    assert "Baseline (position = rope)" in texts_of(figure)
    with pytest.raises(InputError, match="did you mean alibi"):
        api.table("s", rows="problem,position", labels="alibo=Ours", root=root)


def test_a_specs_labels_change_no_task_and_apply_from_its_file(root, load, tmp_path, refusal):
    spec = "name: s\nstudy: algorithmic\nparams: {problem: sort}\n"
    assert load(spec).tasks == load(spec + "labels: {lr=1e-3: Slow, sort: Sorting}").tasks
    table = api.table(tmp_path / "spec.yaml", rows="problem,position,lr", root=root).attrs["text"]
    assert table.splitlines()[-4].split()[:3] == ["Sorting", "alibi", "Slow"]
    assert "labels.a has a line break or a control" in refusal(spec + 'labels: {a: "$\\alpha$"}')[0]


@pytest.mark.parametrize("name", ["v.txt", "v.md", "v.tex", "v.json", "v.svg"])
def test_out_replaces_only_a_verdict(name, root, tmp_path, capsys):
    out = tmp_path / name
    flags = ["s", "--by", "position", "--across", "problem", "--root", str(root), "--out", str(out)]
    assert [COMMANDS["compare"].main(flags) for _ in range(2)] == [0, 0]
    mine = "My paper.\n\n" + out.read_text()
    out.write_text(mine)
    assert (COMMANDS["compare"].main(flags), out.read_text()) == (2, mine)


def test_a_full_stop_in_a_label_cuts_no_printed_sentence(tmp_path):
    make(tmp_path, labels={"alibi": "Press et al. 2021"})
    printed = " ".join(" ".join(api.aggregate("s", root=tmp_path).brief_findings).split())
    assert "Press et al. 2021 is better than" in printed
    assert printed.count("Press et al. 2021") == printed.count("Press") > 1


def test_the_end_of_a_run_fits_a_screen_and_the_report_leads_with_the_verdict(root, capsys):
    assert COMMANDS["aggregate"].main(["s", "--root", str(root)]) == 0
    table, rest = (output.splitlines() for output in capsys.readouterr())
    assert len(table + rest) <= 24
    assert max(map(len, table + rest[:-1])) <= 100
    assert table[0].strip() == "Position encoding"
    assert sum(line.startswith("- ") for line in rest) == 3
    assert "- 3 of 9 configurations pass at" in "\n".join(rest)
    assert rest[-1].endswith("analysis/s/report.html")
    page = (root / "analysis/s/report.html").read_text()
    assert page.index("is better than") < page.index('id="answer"')
    assert 'alt="$\\alpha = 1$"' in page
    assert r"mean EM\_long" in (root / "analysis/s/tables/summary.tex").read_text()


def test_further_tests_share_a_table_and_a_figure_and_each_part_shades_its_own_lengths(tmp_path):
    def with_helper(params):
        (metrics, details), scores = outcome(params), {2: 1, 3: 0.92, 4: 0.92, 5: params.seed}
        helper = {f"helper.{name}": value for name, value in summary_metrics(scores, 5).items()}
        own = {"helper.exact_match_by_length": scores, "helper.train_lengths": [2, 5]}
        return metrics | helper, details | own

    grid = {"problem": ["sort"], "position": ["none", "alibi"], "seed": [0, 1]}
    runs = make(tmp_path, outcome_of=with_helper, grid=grid)
    assert overview_of(runs).answer.command.endswith("--value gen_em,helper.em_1x")
    cells = api.table("s", rows="position", value="gen_em,helper.reach", root=tmp_path)
    assert cells[["metric", "best"]].to_numpy().tolist() == [
        *(["gen_em", False], ["gen_em", True]),
        *[["helper.reach", True]] * 2,
    ]
    figure = runs.sweep.study.report_class()(runs).length_figure()
    assert [(axes.get_title(), shaded_spans(axes)) for axes in figure.axes] == [
        ("Exact match", [(2, 3)]),
        ("Exact match (helper)", [(2, 5)]),
    ]
    assert (
        list(api.aggregate("s", root=tmp_path, threshold=0.9).tables["runs"]["helper.reach"])
        == [4, 5] * 2
    )
