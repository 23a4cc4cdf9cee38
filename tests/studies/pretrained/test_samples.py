"""Text problems, their shots, and the three problems whose length is in tokens."""

import re

import numpy as np
import pytest

from lengen_hpc import api
from lengen_hpc.problems.catalog import PROBLEMS, TEXT_PROBLEMS
from lengen_hpc.problems.sequences import AnswerProblem

pytestmark = pytest.mark.slow
CONTEXT = {"train_max_length": 400, "test_lengths": [400]}


@pytest.mark.parametrize("seed", range(5))
def test_no_test_example_is_a_shot_even_where_few_prompts_exist(samples_of, seed):
    samples = samples_of(problem="text_problems:coin_flips", shots=6, seed=seed)
    shots = {shot.prompt for shot in samples.shots}
    tested = {sample.example.prompt for length in (1, 2, 3) for sample in samples.test(length, 40)}
    assert len(shots) == 6
    assert shots.isdisjoint(tested)


def test_shots_repeat_a_test_example_only_if_no_other_exists(samples_of):
    samples = samples_of(problem="text_problems:coin_flips", shots=3, train_max_length=1)
    assert len(samples.shots) == 3
    assert len({sample.example.prompt for sample in samples.test(1, 20)}) == 2


def test_shots_depend_on_the_seed_and_the_tests_do_not_depend_on_the_shots(samples_of):
    plain, shown = samples_of(), samples_of(shots=2, eval_samples=99, test_lengths=[7])
    assert shown.shots == samples_of(shots=2).shots != samples_of(shots=2, seed=1).shots
    assert [s.example for s in plain.test(5, 9)] == [s.example for s in shown.test(5, 9)]
    other_seed = {sample.example for sample in samples_of(seed=1).test(9, 20)}
    assert other_seed.isdisjoint(sample.example for sample in plain.test(9, 20))


def test_in_a_chat_the_shots_are_turns_and_an_answer_ends_its_turn(samples_of):
    samples = samples_of(shots=1, chat=True)
    (shot,), (sample,) = samples.shots, samples.test(2, 1)
    assert sample.text == (
        f"<turn>user\n{shot.prompt}</turn>\n<turn>assistant\n{shot.answer.strip()}</turn>\n"
        f"<turn>user\n{sample.example.prompt}</turn>\n<turn>assistant\n"
    )
    completion = samples.format.tokenizer.decode(sample.answer)
    assert completion == f"{sample.example.answer.strip()}</turn>"


def test_a_problem_that_names_the_tokenizer_gets_the_models(samples_of):
    samples = samples_of(problem="text_problems:measured", **{"problem.word": "qzx"})
    assert next(samples.test(2, 1)).example.answer == " 4"


@pytest.mark.parametrize(
    "name", [name for name in PROBLEMS if issubclass(PROBLEMS[name], AnswerProblem)]
)
def test_every_built_in_problem_with_a_prompt_works_as_text(samples_of, name):
    problem = PROBLEMS[name]()
    length = problem.lengths(1, 12)[-1]
    samples = samples_of(problem=name, shots=2, train_max_length=12, test_lengths=[length])
    symbols = {*problem.token_names()[: problem.vocab_size], "(empty)"}
    for sample in samples.test(length, 20):
        prompt, answer = sample.example
        typed = prompt.removeprefix("Input: ").removesuffix("\nOutput:")
        assert {*typed.split(), *answer.split()} <= symbols
        assert samples.tested.question(typed) == (prompt, answer.strip())


@pytest.mark.parametrize("name", TEXT_PROBLEMS)
def test_a_context_has_the_length_in_tokens_and_its_check_knows_the_answer(samples_of, name):
    samples = samples_of(problem=name, **CONTEXT)
    problem = samples.tested
    for length in (problem.min_length, 333, 2000):
        one, other = samples.test(length, 2)
        assert all(length - 5 <= len(sample.prompt) <= length for sample in (one, other))
        prompt, answer = one.example
        assert problem.accepts(prompt, f"It is{answer.lower()}, I think.")
        assert not problem.accepts(prompt, other.example.answer.strip())
        assert not problem.accepts(prompt, answer.strip()[:-1])


def test_depth_moves_the_same_needle_through_the_context(samples_of):
    answers = set()
    for depth in (0, 0.5, 1):
        samples = samples_of(problem="needle", **CONTEXT, **{"problem.depth": depth})
        prompt, answer = next(samples.test(4000, 1)).example
        assert prompt.index(answer) / len(prompt) == pytest.approx(depth, abs=0.02)
        answers.add(answer)
    assert len(answers) == 1


def test_another_key_s_code_and_another_chain_s_variable_are_wrong(samples_of):
    keys, rng = samples_of(problem="many_keys", **CONTEXT).tested, np.random.default_rng(0)
    prompt, answer = keys.example(30_000, rng)
    codes = set(re.findall(r"\d+", prompt))
    assert [code for code in codes if keys.accepts(prompt, code)] == [answer.strip()]
    chains = samples_of(problem="variable_tracking", **CONTEXT, **{"problem.chains": 2}).tested
    prompt, answer = chains.example(600, rng)
    assert chains.accepts(prompt, " ".join(reversed(answer.split(","))))
    assert not chains.accepts(prompt, " ".join(re.findall(r"Let (\w+)", prompt)))


def test_a_text_problem_is_described_without_a_model():
    own, needle = api.problems("text_problems:measured", "needle", length=60)
    assert (own.vocab_size, own.answer, own.parameters) == (None, " 1", {"problem.word": "red"})
    assert len(needle.prompt.split()) == 60
