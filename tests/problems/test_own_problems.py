"""Reading a spec tries the user's problem, and reports each mistake in it as one message."""

import sys
import textwrap

import numpy as np
import pytest

from lengen_hpc import api
from lengen_hpc.errors import InputError
from lengen_hpc.problems.catalog import PROBLEMS, TEXT_PROBLEMS, named_parts
from lengen_hpc.studies.algorithmic.problem import Algorithmic
from lengen_hpc.training.streams import stream

HEAD = """
import itertools, random
import numpy as np
from lengen_hpc.problems import ABSENT, Examples, PromptProblem, SequenceProblem, problem
OWN_RNG = np.random.default_rng(0)
"""
SPEC = "study: algorithmic\nparams: {problem: mine:custom, train_max_length: 4}"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda text: (tmp_path / "mine.py").write_text(HEAD + textwrap.dedent(text))
    sys.modules.pop("mine", None)


def function(returned, settings="vocab_size=5", arguments=""):
    return f"@problem({settings})\ndef custom(n, rng{arguments}):\n    return {returned}\n"


def sequence_class(returned):
    return f"""
    class custom(SequenceProblem):
        vocab_size = 5
        def draw(self, lengths, rng):
            rows = np.where(np.arange(lengths.max()) < lengths[:, None], 1, ABSENT)
            return Examples({returned})
    """


def test_a_prompt_and_its_answer_are_laid_out_with_only_the_answer_and_eos_scored(write, load):
    write(function("[n] * n, range(n - 1)", "vocab_size=13"))
    (params,) = load(SPEC).tasks
    examples = named_parts(params)[0].problem.draw(np.array([1, 3]), np.random.default_rng(0))
    bos, sep, eos, no = 13, 14, 15, -1
    assert examples.tokens.tolist() == [[bos, 1, sep, no, no, no, no], [bos, 3, 3, 3, sep, 0, 1]]
    assert examples.targets.tolist() == [[no, no, eos, no, no, no, no], [no] * 4 + [0, 1, eos]]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (function("[5], [0]"), "prompt has the token 5"),
        (function("[0], [n]"), "at length 12: the problem's answer has the token 12"),
        (function("[0], [-1]"), "answer has the token -1"),
        (function("[0], 1"), "answer has the shape ()"),
        (function("np.zeros((n, 2), int), [0]"), "prompt has the shape (1, 2)"),
        (function("rng.random(n), [0]"), "must hold integers"),
        (function("'ab', [0]"), "prompt is 'ab'"),
        (function("rng.integers(5, size=2)"), "must return (prompt, answer)"),
        (
            function("[0], [1 // (n - 12) % 5]"),
            "zero (mine.py, line 8)",
        ),
        (function("np.random.randint(5, size=n), [0]"), "does not come from `rng`"),
        (function("[int(random.random() < 1e-9)], [0]"), "does not come from `rng`"),
        (function("np.random.default_rng().integers(5, size=n), [0]"), "does not come from `rng`"),
        (function("OWN_RNG.integers(5, size=n), [0]"), "does not come from `rng`"),
        (function("[0], [0]", "vocab_size=0"), "problem's vocab_size is 0"),
        (function("[0], [0]", "vocab_size=2, symbols='aa'"), "must be 2 different words"),
        (function("[0], [0]", "vocab_size=2, min_length=6, step=2"), "has no length from 0 to 4"),
        (function("[0], [0]", "vocab_size=2, max_length=9"), "up to 9, and test_max_length is 12"),
        (function("[0], [0]", "vocab_size=2, max_length=7.5"), "problem's max_length is 7.5"),
        (function("rng.permutation(4)[:n], [0]"), "8 tokens at length 12"),
        ("def custom(n, rng): ...", "must be a function under `@problem(vocab_size=...)`"),
        ("@problem\ndef custom(n, rng): ...", "write `@problem(vocab_size=N)`"),
        (sequence_class("rows, rows[:, 1:]"), "both must have the same"),
        (sequence_class("rows, 0 * rows + ABSENT"), "an example has no target"),
        (sequence_class("rows, 0 * rows"), "tokens has ABSENT"),
        (sequence_class("rows, np.where(rows > 0, 9, rows)"), "targets include 9"),
    ],
)
def test_a_mistake_is_one_message_for_all_the_tasks(write, refusal, code, message):
    write(code)
    (line,) = refusal(f"{SPEC}\ngrid: {{seed: [1, 2], position: [none, rope]}}")
    assert line.startswith("spec.yaml:2: ")
    assert message in line


@pytest.mark.slow
@pytest.mark.parametrize(
    "code", ["np.random.permutation(8)", "[int(digit) for digit in set('01234567')]", "range(8)"]
)
def test_a_problem_must_be_the_same_in_every_process(write, load, tmp_path, monkeypatch, code):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    write(f"CODE = {code}\n" + function("[0] * n, CODE", "vocab_size=8"))
    loaded = load(SPEC)
    if code == "range(8)":
        assert loaded.study.prepare(loaded.tasks, tmp_path) == {}
    else:
        with pytest.raises(InputError, match="differs from process to process"):
            loaded.study.prepare(loaded.tasks, tmp_path)


def test_a_rare_mistake_is_caught_in_the_job_and_not_trained_on(write, load):
    write(function("[5 * (n == 2)] * n, [0]"))
    problem, rngs = (
        Algorithmic(load(SPEC).tasks[0]),
        dict.fromkeys(["examples", "positions"], stream(0, "")),
    )
    with pytest.raises(InputError, match="prompt has the token 5"):
        problem.batch(range(1, 5), 64, rngs)


def test_only_the_lengths_that_exist_are_trained_on_and_scored(write, load):
    write(function("[0] * n, []", "vocab_size=1, min_length=3, step=4"))
    (params,) = load(SPEC, "train_max_length=12", "train_min_length=4").tasks
    problem, rngs = Algorithmic(params), dict.fromkeys(["examples", "positions"], stream(0, ""))
    assert set(problem.batch(params.train_lengths, 64, rngs).lengths().tolist()) == {7 + 2, 11 + 2}
    assert problem.existing(params.scored_lengths) == range(7, 37, 4)


def test_a_problem_that_ends_before_three_times_the_training_length_still_gets_positions(
    write, load
):
    write(function("rng.choice(5, n, replace=False), []"))
    (params,) = load(SPEC, "test_max_length=5").tasks
    assert params.max_positions == 3 * (4 + 3)


def test_a_functions_typed_arguments_are_parameters(write, load):
    write(function("[0] * n, [token]", arguments=", token: int = 1"))
    tasks = load(SPEC, "problem.token=2,3").tasks
    drawn = [
        named_parts(task)[0].problem.draw(np.array([1]), np.random.default_rng(0)) for task in tasks
    ]
    assert [examples.tokens[0, -1] for examples in drawn] == [2, 3]


def test_problems_describes_every_built_in_one_and_the_users_own(write):
    assert [description.name for description in api.problems()] == [*PROBLEMS, *TEXT_PROBLEMS]
    write(function("[0] * n, [token]", "vocab_size=2, symbols='ab'", ", token: int = 0"))
    (own,) = api.problems("mine:custom", length=3, overrides=["problem.token=1"])
    assert (own.prompt, own.answer, own.parameters) == ("a a a", "b", {"problem.token": 1})
    with pytest.raises(InputError, match="did you mean parity"):
        api.problems("partiy")
    with pytest.raises(InputError, match="has no length 5; it has 4, 6, 8"):
        api.problems("flip_flop", length=5)
