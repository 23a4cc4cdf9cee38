"""A problem's further inputs: who gets them, and which are refused."""

import sys
import warnings

import pytest
import torch

from examples import EXAMPLES
from lengen_hpc import api, notebook
from lengen_hpc.errors import InputError, LengenWarning
from lengen_hpc.explain.diagnosis import Subject, diagnose
from lengen_hpc.training.generation import Decoder
from recipes import run, tiny_recipe

MODULE = """
from my_inputs import copy
from my_coupled_rope import CoupledRope
from my_looped import Looped
from torch import nn
from torch.nn.functional import one_hot
from lengen_hpc.problems import SequenceProblem, mixture, problem

def giving(inputs, **settings):
    return problem(10, inputs=inputs, **settings)(lambda n, rng: copy(n, rng))

def levels(prompt, shift=0):
    rows = [(shift + i + 2, 1) for i in range(len(prompt))]
    return {"positions": [(0, 0), *rows, (1, 2), *((first, 2) for first, _ in rows)]}

@problem(3, inputs=levels, check=lambda prompt, output: output[-1:] == prompt[-1:])
def two_levels(n, rng, shift: int = 0):
    return (digits := rng.integers(3, size=n)), digits

told = giving(lambda prompt: {"next_token": [0] * (len(prompt) + 1) + [*prompt, 12]})
told_and_judged = giving(told.problem_settings["inputs"], check=lambda p, output: output == p)
both = mixture({"main": copy, "helper": "reverse"})
ours = mixture({"main": "repeat_copy", "helper": "reverse"})
unlike = mixture({"main": copy, "helper": two_levels})
partly = mixture({"main": copy, "helper": "parity"})
both_told = mixture({"main": told, "helper": told_and_judged})

class Repeats(nn.Module):
    def __init__(self, vocab_size):
        super().__init__()
        self.vocab_size, self.scale = vocab_size, nn.LazyLinear(1)

    def forward(self, tokens, next_token):
        next_token = next_token.where(next_token != 12, self.vocab_size - 2)
        logits = 5.0 * one_hot(next_token, self.vocab_size)
        return logits + self.scale(logits)

class LooksAhead(Looped):
    def forward(self, tokens, loops):
        return super().forward(tokens.flip(1), loops)

class Optional(Looped):
    def forward(self, tokens, positions=None): ...

def looped(vocab_size):
    return Looped(vocab_size)

last = []
@problem(10, inputs=lambda prompt: {"hint": last[-1]})
def remembers(n, rng):
    last.append(int(rng.integers(1000)))
    return copy(n, rng)

class NoPrompts(SequenceProblem):
    vocab_size = 2
    def draw(self, lengths, rng): ...
    def inputs(self, prompt): ...

no_dict = giving(lambda prompt: [0, 1])
ragged = giving(lambda prompt: {"positions": [0, (1, 1)]})
one_position = giving(lambda prompt: {"positions": 3})
halves = giving(lambda prompt: {"positions": [0, 0.5]})
negative = giving(lambda prompt: {"positions": [0, 5 - len(prompt)]})
words = giving(lambda prompt: {"hint": ["a"]})
rows = giving(lambda prompt: {"hint": [(1, 2)]})
infinite = giving(lambda prompt: {"hint": float("inf")})
reserved = giving(lambda prompt: {"start": 1})
changing = giving(lambda prompt: {"hint": 1 if len(prompt) == 1 else [1]})
raising = giving(lambda prompt: {"hint": prompt[1]})
"""
SPEC = "study: algorithmic\nparams: {train_max_length: 4, %s}\n"
QUICK = {"eval_every": 0, "stop_every": 0, "train_max_length": 3, "test_max_length": 5}


@pytest.fixture(scope="module", autouse=True)
def modules(tmp_path_factory):
    names = ["my_inputs", "my_coupled_rope", "my_looped"]
    folder = tmp_path_factory.mktemp("inputs")
    for name in names:
        (folder / f"{name}.py").write_text(EXAMPLES[f"{name}.py"])
    (folder / "given.py").write_text(MODULE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(
            "lengen_hpc.studies.algorithmic.study.check_across_processes", lambda *_: None
        )
        yield
    for name in [*names, "given"]:
        sys.modules.pop(name, None)


def batches_of(tmp_path, **changes):
    return tiny_recipe("algorithmic", tmp_path / "t", **QUICK | changes).batches


@pytest.mark.parametrize(
    ("problem", "positions"),
    [
        ("repeat_copy", [0, 2, 3, 4, 1, 2, 3, 4]),
        ("parity_scratchpad", [0, 2, 3, 4, 1, 2, 3, 4]),
        ("reverse", [0, 1, 2, 3, 4, 3, 2, 1]),
        ("given:both", [0, 0, 2, 3, 4, 1, 2, 3, 4]),
    ],
)
def test_tests_get_the_problems_positions_and_training_shifts_them(problem, positions, tmp_path):
    batches = batches_of(tmp_path, problem=problem, position="coupled", max_positions=12)
    assert next(batches.test_batches(3, 2)).positions.tolist() == [positions] * 2
    batch = batches.batch(range(1, 4), 400, batches.rngs(0, "cpu"))
    own = batch.inputs["positions"]
    offsets = (batch.positions - own).amax(dim=1, keepdim=True)
    assert torch.equal(batch.positions, (own + offsets) * (own > 0))
    assert batch.positions.unique().tolist() == list(range(12))


def test_other_encodings_get_the_same_examples_and_no_positions(tmp_path):
    drawn = {}
    for position in ("coupled", "rope"):
        batches = batches_of(tmp_path, problem="reverse", position=position)
        rngs = batches.rngs(0, "cpu")
        *_, drawn[position] = (batches.batch(range(1, 4), 8, rngs) for _ in range(2))
    assert torch.equal(drawn["coupled"].tokens, drawn["rope"].tokens)
    assert (drawn["rope"].positions, drawn["rope"].inputs) == (None, {})


@pytest.mark.parametrize(
    ("problem", "position"),
    [("given:two_levels", "coupled"), ("parity_scratchpad", "given:CoupledRope")],
)
def test_a_judged_problem_trains_resumes_and_decodes_alike_everywhere(
    problem, position, tmp_path, capsys
):
    settings = QUICK | {"problem": problem, "position": position, "eval_samples": 30}
    task = run("algorithmic", tmp_path / "whole", **settings | {"max_iters": 40})
    saved = task.states[15]
    resumed = run("algorithmic", tmp_path / "resumed", saved, **settings | {"max_iters": 40})
    assert resumed.outcome == task.outcome
    model, again = (finished.study.load_model(finished.path) for finished in (task, resumed))
    assert all(map(torch.equal, model.parameters(), again.parameters()))
    assert "does not use" not in capsys.readouterr().out

    scores = task.outcome.details["exact_match_by_length"]
    by_length = notebook.score_by_length(model, problem, range(1, 6), 30)
    assert list(by_length["em"]) == list(scores.values())
    (batch,) = task.study.recipe(task.params, task).batches.test_batches(5, 30)
    cached, uncached = (Decoder(model, use_cache=uses) for uses in (True, False))
    assert torch.equal(cached.answer(batch, batch.judge), uncached.answer(batch, batch.judge))
    assert cached.uses_cache
    prompts = batch.tokens[:, 1:6].tolist()
    answers = list(task.study.predict(task.path, [" ".join(map(str, row)) for row in prompts]))
    assert sum(answer.is_right for answer in answers) / 30 == scores["5"] < 1
    outputs = notebook.generate(model, problem, prompts, max_tokens=12)
    for output, answer in zip(outputs, answers, strict=True):
        assert output is None or " ".join(map(str, output)) == answer.written


@pytest.mark.parametrize("problem", ["given:told", "given:told_and_judged", "given:both_told"])
def test_a_model_gets_each_input_beside_its_own_token(problem, tmp_path, capsys):
    """This model is right only if it gets, at each token, the next one as an input."""
    settings = QUICK | {"problem": problem, "model": "given:Repeats", "micro_batch_size": 3}
    task = run("algorithmic", tmp_path / "first", **settings)
    assert "The model takes next_token." in capsys.readouterr().out
    assert task.outcome.metrics["gen_em"] == task.outcome.metrics["val_em"] == 1
    model = task.study.load_model(task.path)
    assert notebook.generate(model, problem, [[3, 1, 4], [9]]) == [[3, 1, 4], [9]]
    assert next(task.study.predict(task.path, ["3 1 4"])).written == "3 1 4"
    further = {"self_train": True, "true_max_length": 3, "train_max_length": 5}
    stage = run("algorithmic", tmp_path / "next", previous=tmp_path / "first", **settings | further)
    assert stage.outcome.metrics["label_em"] == stage.outcome.metrics["labels_kept"] == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"problem": "given:two_levels", "position": "coupled"},
        {"problem": "given:copy", "model": "given:Looped", "model.n_embd": 8},
    ],
)
def test_explain_passes_the_inputs(changes, tmp_path):
    recipe = tiny_recipe("algorithmic", tmp_path / "t", **QUICK | changes)
    subject = Subject(
        model=recipe.seeded_model().eval(),
        source_at=lambda _: recipe.batches,
        token_names=recipe.batches.token_names,
        trained_lengths=[range(1, 4)],
        scores={3: 0.0, 4: 0.0},
    )
    explanation = diagnose(subject, 4, 50)
    assert len(explanation.mistakes) == 4
    assert explanation.heads


@pytest.mark.filterwarnings("ignore:.*n_embd is not passed")
def test_the_check_for_leaks_passes_the_inputs(tmp_path):
    with pytest.raises(InputError, match="can see later tokens"):
        run("algorithmic", tmp_path / "t", problem="given:copy", model="given:LooksAhead", **QUICK)


def test_a_stage_adds_rows_to_the_table_of_each_level(tmp_path):
    settings = QUICK | {"problem": "given:two_levels", "position": "coupled"}
    first = run("algorithmic", tmp_path / "first", **settings)
    longer = settings | {"train_max_length": 5}
    recipe = tiny_recipe("algorithmic", tmp_path / "next", previous=tmp_path / "first", **longer)
    old = first.study.load_model(first.path).positions.weight
    new = recipe.set_up().trainer.model.positions.weight
    assert (len(old), len(new)) == (11, 17)
    assert torch.equal(new[:11], old)


@pytest.mark.parametrize(("position", "decays"), [("learned", True), ("coupled", False)])
def test_the_table_of_coupled_positions_does_not_decay(position, decays, tmp_path):
    recipe = tiny_recipe("algorithmic", tmp_path, **QUICK, problem="reverse", position=position)
    trainer = recipe.set_up().trainer
    with_decay, _ = trainer.optimizer.param_groups
    table = trainer.model.positions.weight
    assert any(weights is table for weights in with_decay["params"]) == decays


def test_problems_shows_the_inputs_under_their_tokens(project):
    shown = project.run("problems", "reverse", "--length", "2").stdout.splitlines()
    assert shown[-2].split()[:2] == ["tokens:", "BOS"]
    assert shown[-1] == "  positions:   0 1 2   3 2 1"
    (described,) = api.problems("given:two_levels", length=1, overrides=["problem.shift=4"])
    assert described.inputs == {"positions": [[0, 0], [6, 1], [1, 2], [6, 2]]}


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        ("no_dict", r"returned \[0, 1\], and must return a dict"),
        ("ragged", "or with equally long rows"),
        ("one_position", "positions is 3, and must be a list"),
        ("halves", "must hold whole numbers"),
        ("negative", "negative position -7"),
        ("words", "must be one number, or a list"),
        ("rows", "must be one number, or a list"),
        ("infinite", "must not hold NaN or infinity"),
        ("reserved", "an input is called 'start'"),
        ("changing", "hint is a list of int, but it was one int"),
        ("raising", r"IndexError.*given.py, line"),
        ("remembers", "two calls gave different inputs"),
    ],
)
def test_a_bad_input_is_refused_with_its_prompt(problem, message, load):
    with pytest.raises(InputError, match=message) as error:
        load(SPEC % f"problem: given:{problem}")
    assert 'the prompt "' in str(error.value)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ("problem: given:NoPrompts", "a method called inputs"),
        ("problem: sort, position: coupled", "gives no positions.*repeat_copy, reverse"),
        ("problem: given:partly, position: coupled", r"\(helper\).* gives no positions"),
        ("problem: given:unlike, position: coupled", "a list of rows of 2 in given:unlike"),
        ("problem: reverse, model: given:Looped", "takes the input loops, which the problem rev"),
        ("problem: given:both, model: given:looped", r"loops, which the problem given:both \(help"),
        ("problem: reverse, position: given:CoupledRope, randomize_positions: true", "randomized"),
        (
            "problem: reverse, position: coupled, max_positions: 13",
            r'needs 14 positions for test_max_length \(12\).*position 13 for the prompt "[01 ]+"',
        ),
    ],
)
def test_a_task_that_would_lack_or_overflow_its_inputs_is_refused(params, message, load):
    with pytest.raises(InputError, match=message):
        load(SPEC % params)


@pytest.mark.parametrize("study", ["sorting", "addition"])
def test_a_study_without_positions_refuses_coupled(study, load):
    with pytest.raises(InputError, match=r"only the algorithmic study|are called coupling"):
        load(f"study: {study}\nparams: {{position: coupled}}")


@pytest.mark.parametrize(
    ("grid", "unused"),
    [
        ("position: [rope, none]", ["positions", "loops"]),
        ("position: [rope, coupled]", ["loops"]),
        ("model: [given:looped]", ["positions"]),
        ("position: [given:CoupledRope], model: [transformer, given:Looped]", []),
    ],
)
def test_an_input_that_no_task_uses_gets_a_warning(grid, unused, load):
    with warnings.catch_warnings(record=True, action="always") as caught:
        load(SPEC % "problem: given:copy" + f"grid: {{{grid}}}")
        load(SPEC % "problem: reverse")
        load(SPEC % "problem: given:ours")
    assert [str(warning.message).split()[6] for warning in caught] == unused


def test_an_optional_argument_called_positions_gets_a_warning_on_a_built_in_problem(load):
    with pytest.warns(LengenWarning, match="gets the coupled positions of reverse"):
        load(SPEC % "problem: reverse, model: given:Optional")


def test_a_model_of_the_addition_study_gets_the_digits_positions_unshifted(tmp_path):
    batches = tiny_recipe("addition", tmp_path / "t", position="coupling").batches
    batch = batches.batch(range(1, 2), 50, batches.rngs(0, "cpu"))
    assert batch.inputs["positions"].unique(dim=0).tolist() == [[0, 2, 1, 2, 1, 2, 3]]
    assert batch.positions.max() > 3
