"""Judged answers, mixtures and further tests, in one task and in a spec."""

import sys
from collections import Counter

import numpy as np
import pytest
import torch

from lengen_hpc import api, notebook
from lengen_hpc.errors import InputError, LengenWarning
from lengen_hpc.problems import mixture
from lengen_hpc.problems.sequences import ABSENT
from lengen_hpc.training.evaluation import Accuracy, Evaluator
from lengen_hpc.training.generation import Decoder
from lengen_hpc.training.streams import stream
from recipes import run, tiny_recipe

MODULE = """
from lengen_hpc.problems import SequenceProblem, mixture, problem

def copy(n, rng):
    return (digits := rng.integers(3, size=n)), digits

def marked(**settings):
    return problem(3, **settings)(lambda n, rng: copy(n, rng))

plain = marked()
same = marked(check=lambda prompt, output: output == prompt)
refusing = marked(check=lambda prompt, output: output != prompt)
unguarded = marked(check=lambda prompt, output: output[-1] == prompt[-1])
raising = marked(check=lambda prompt, output: output in (prompt, []) or 1 / 0)
grading = marked(check=lambda prompt, output: 0.5)

@problem(9, check=lambda prompt, output, count: len(output) == count and output[0] in prompt)
def any_element(n, rng, count: int = 1):
    return (digits := rng.integers(9, size=n)), rng.choice(digits, count)

both = mixture(
    {"main": "reverse", "helper": same, "memory": "flip_flop"},
    weights={"helper": 2},
    train_max_lengths={"helper": 5, "memory": 6},
)
misspelt = mixture({"main": "revers"})
"""
SPEC = "study: algorithmic\nparams: {problem: %s, train_max_length: 4}\n"
QUICK = {"eval_every": 0, "stop_every": 0, "position": "rope"}


@pytest.fixture(scope="module", autouse=True)
def judged(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("judged")).joinpath("judged.py").write_text(MODULE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(
            "lengen_hpc.studies.algorithmic.study.check_across_processes", lambda *_: None
        )
        yield
    sys.modules.pop("judged", None)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"position": "learned", "randomize_positions": True},
        {"model": "lstm", "model.hidden": 32, "lr": 0.05},
    ],
)
def test_a_check_that_asks_for_the_answer_gives_the_teacher_forced_scores(changes, tmp_path):
    settings = (
        QUICK
        | {"max_iters": 60, "eval_samples": 30, "stop_every": 60, "test_max_length": 5}
        | changes
    )
    plain, same = (
        run("algorithmic", tmp_path / name, problem=f"judged:{name}", **settings)
        for name in ("plain", "same")
    )
    assert same.outcome == plain.outcome
    assert 0 < same.outcome.metrics["em_1x"] < 1
    model = same.study.load_model(same.path)
    scores = notebook.score_by_length(model, "judged:same", range(1, 6), 30)
    assert list(scores["em"]) == list(same.outcome.details["exact_match_by_length"].values())


def test_em_is_the_share_of_greedy_outputs_that_the_check_accepts(tmp_path):
    settings = QUICK | {"max_iters": 80, "eval_samples": 50, "train_max_length": 4}
    task = run("algorithmic", tmp_path / "t", problem="judged:any_element", **settings)
    model = task.study.load_model(task.path)
    (batch,) = task.study.recipe(task.params, task).batches.test_batches(4, 50)
    prompts = batch.tokens[:, 1:5].tolist()
    written = [
        Decoder(model).generate_one([9, *prompt, 10], 4, lambda _: None, 11) for prompt in prompts
    ]
    right = [
        output[1:] == [11] and output[0] in given
        for output, given in zip(written, prompts, strict=True)
    ]
    scores = task.outcome.details["exact_match_by_length"]
    assert scores["4"] == np.mean(right) > 0.7
    assert np.mean(batch.tokens[:, -1].numpy() == [output[0] for output in written]) < 0.6
    assert Evaluator(model, 7).score([batch], Accuracy()).exact_match == scores["4"]
    assert (Evaluator(model).first_errors(batch) == 0).tolist() == right
    assert notebook.generate(model, "judged:any_element", prompts) == [
        output[:-1] for output in written
    ]
    answers = task.study.predict(task.path, [" ".join(map(str, prompt)) for prompt in prompts])
    assert [answer.is_right for answer in answers] == right


class Writes(torch.nn.Module):
    """A model that answers a prompt of two bits with the given tokens, and then with zeros."""

    def __init__(self, *tokens):
        super().__init__()
        self.weight, self.tokens = torch.nn.Parameter(torch.eye(6)), [0, 0, 0, *tokens, *[0] * 20]

    def forward(self, tokens):
        return self.weight[self.tokens[: tokens.shape[1]]].expand(len(tokens), -1, -1)


@pytest.mark.parametrize(
    ("tokens", "ratio", "is_judged"),
    [([1, 4], 2, True), ([1] * 5 + [4], 2, True), ([1] * 6 + [4], 2, False),
     ([1] * 6 + [4], 3, True), ([], 2, False), ([3, 1, 4], 2, False), ([4], 2, False)],
)  # fmt: skip
def test_an_output_needs_its_eos_within_the_limit_and_only_symbols(tokens, ratio, is_judged):
    scores = notebook.score_by_length(
        Writes(*tokens), "parity_scratchpad", [2], 50, max_output_ratio=ratio
    )
    assert 0.3 < scores["em"][0] < 0.7 if is_judged else scores["em"][0] == 0


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("refusing", "check refuses its own answer, with the prompt"),
        ("grading", "function gave 0.5, and must give True or False"),
        ("misspelt", 'part main, there is no problem "revers"; did you mean reverse?'),
    ],
)
def test_submit_tries_the_check_and_the_parts(name, complaint, refusal):
    assert complaint in refusal(SPEC % f"judged:{name}")[0]


def test_an_exception_in_a_check_is_never_a_score(load, tmp_path):
    with pytest.warns(LengenWarning, match="IndexError.*and no output. A model may write EOS"):
        load(SPEC % "judged:unguarded")
    with pytest.raises(InputError, match=r"check: ZeroDivisionError.*judged.py, line.*the output"):
        run("algorithmic", tmp_path / "t", problem="judged:raising", max_iters=40, **QUICK)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"weights": {"halper": 1}}, "of the mixture; did you mean helper"),
        ({"weights": {"helper": 0}}, "give a number above 0"),
        ({"train_max_lengths": {"helper": 2.5}}, "give a whole number above 0"),
        ({"train_max_lengths": {"main": 9}}, "main is the first part"),
    ],
)
def test_a_mixture_names_its_mistakes(arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        mixture({"main": "reverse", "helper": "sort"}, **arguments)


@pytest.mark.parametrize(
    ("allowed", "lengths"),
    [(range(1, 4), [{1, 2, 3}, {1, 2, 3, 4, 5}, {4, 6}]), (range(1, 3), [{1, 2}, {1, 2, 3}, {4}])],
)
def test_each_part_is_announced_and_has_its_own_weight_and_lengths(allowed, lengths, tmp_path):
    source = tiny_recipe("algorithmic", tmp_path / "t", problem="judged:both").batches
    names = source.token_names
    assert " ".join(names) == "0 1 2 w r i <main> <helper> <memory> BOS SEP EOS PAD"
    batch = source.batch(allowed, 2000, dict.fromkeys(source.rng_names, stream(0, "test")))
    seen, counts = {}, Counter()
    for tokens, targets, mask in zip(batch.tokens, batch.targets, batch.is_scored, strict=True):
        part, *words = [names[token] for token in tokens.tolist() if names[token] != "PAD"]
        answer = [names[token] for token in targets[mask].tolist()]
        if part != "<memory>":
            words = words[1 : words.index("SEP")]
            assert answer == [*(words if part == "<helper>" else words[::-1]), "EOS"]
        seen.setdefault(part, set()).add(len(words))
        counts[part] += 1
    assert list(seen.values()) == lengths
    assert list(counts.values()) == pytest.approx([500, 1000, 500], abs=80)


def test_a_mixture_with_a_test_resumes_and_scores_each_part_at_its_own_lengths(tmp_path):
    tests = {"dense": {"problem.memory.test_p_ignore": 0.1, "eval_samples": 6}}
    settings = {"problem": "judged:both", "further_tests": tests}
    whole = run("algorithmic", tmp_path / "w", **settings)
    rest = run("algorithmic", tmp_path / "r", whole.states[15], **settings)
    assert whole.path.read_bytes() == rest.path.read_bytes()
    metrics, details = whole.outcome.metrics, whole.outcome.details
    assert {"em_3x", "helper.em_2x", "memory.reach", "dense.em_3x", "dense.memory.em_1x"} < set(
        metrics
    )
    assert "helper.em_3x" not in metrics
    assert (details["helper.train_lengths"], details["dense.train_lengths"]) == ([1, 5], [1, 3])
    scores = list(whole.study.scores_by_length(whole.params, metrics, details))
    assert [score[::3] for score in scores if score.metric == "dense.memory.em"] == [
        (4, 6),
        (6, 6),
        (8, 6),
    ]
    (answer,) = whole.study.predict(whole.path, ["main 0 1 1"])
    assert answer.expected == "1 1 0"
    assert [problem.name for problem in api.problems("judged:both")][1] == "judged:both (helper)"


@pytest.mark.parametrize(
    ("study", "trained", "test"),
    [
        (
            "algorithmic",
            {"problem": "flip_flop", "train_max_length": 8},
            {"problem.test_p_ignore": 0},
        ),
        ("algorithmic", {"problem": "judged:plain"}, {"test_max_length": 4, "eval_samples": 7}),
        ("sorting", {}, {"test_max_k": 7}),
    ],
)
def test_a_further_test_gives_the_scores_of_the_usual_one_at_its_values(
    study, trained, test, tmp_path
):
    usual, changed, both = (
        run(study, tmp_path / str(index), **trained | changes)
        for index, changes in enumerate([{}, test, {"further_tests": {"other": test}}])
    )
    assert usual.params.key() == both.params.key()
    weights = (torch.load(task.path, weights_only=True)["model"] for task in (usual, both))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    details = both.outcome.details
    assert usual.outcome.metrics.items() <= both.outcome.metrics.items()
    assert both.outcome.metrics["other.gen_em"] == changed.outcome.metrics["gen_em"]
    found = details["other.token_accuracy_by_length"]
    assert found == changed.outcome.details["token_accuracy_by_length"]
    assert found != details["token_accuracy_by_length"]


def test_a_task_skips_the_test_of_another_problem_and_set_adds_one(load):
    spec = """
    study: algorithmic
    grid: {problem: [flip_flop, reverse]}
    stages: [{max_iters: 5}]
    tests: {sparse: {problem.p_ignore: 9.8e-1}}
    """
    loaded = load(spec, "tests.short={test_max_length: 60}")
    tests = [dict(task.of_further_tests()) for task in loaded.tasks]
    assert [list(task_tests) for task_tests in tests] == [["sparse", "short"], ["short"]] * 2
    assert vars(tests[0]["sparse"])["problem.p_ignore"] == 0.98
    assert loaded.spec.content()["tests"]["short"] == {"test_max_length": 60}


@pytest.mark.parametrize(
    ("problem", "tests", "complaint"),
    [
        ("sort", "{a: {n_embd: 8}}", "tests.a.n_embd cannot be set in a test"),
        ("sort", "{a: {problem.vocab: 8}}", "did you mean problem.vocab_size?"),
        ("sort", "{a: {problem.vocab_size: 99}}", "tests.a: its vocabulary differs"),
        ("sort", "{a: {problem: parity}}", "tests.a: its vocabulary differs"),
        ("sort", "{a: {test_max_length: 20}}", "needs 43 positions"),
        ("sort", "{a.b: {eval_samples: 1}}", "must be one word"),
        ("sort", "{eval_samples: 1}", "must be one word, followed by the values"),
        ("judged:both", "{helper: {eval_samples: 1}}", "judged:both has a part with the same name"),
    ],
)
def test_a_test_that_cannot_be_scored_is_refused_at_its_line(problem, tests, complaint, refusal):
    (line,) = refusal(SPEC % problem + f"tests: {tests}")
    assert line.startswith("spec.yaml:3: ")
    assert complaint in line


def test_the_notebook_draws_any_problem_in_its_own_tokens():
    for prompt, answer in notebook.examples("sort", 3, 5, arguments={"vocab_size": 4}):
        assert answer == sorted(prompt)
        assert max(answer) < 4
    ((tokens, targets),) = notebook.examples("judged:both", 4, part="memory")
    assert (tokens[::2], targets) == ([2, 3], [ABSENT, ABSENT, tokens[1], ABSENT])
    with pytest.raises(InputError, match="flip_flop has no length 5"):
        notebook.examples("flip_flop", 5)
    with pytest.raises(InputError, match="did you mean modulus"):
        notebook.examples("modular_addition", 5, arguments={"modulo": 2})
