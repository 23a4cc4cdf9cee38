import pytest
import torch

from lengen_hpc.studies.addition.params import AdditionParams
from lengen_hpc.studies.addition.problem import Addition
from lengen_hpc.studies.addition.study import AdditionStudy
from lengen_hpc.training.evaluation import Accuracy, Evaluator
from project import TINY_ADDITION
from workspaces import TrainedTask, Workspace


class Run(TrainedTask):
    def __init__(self, folder, saved=None, **changes):
        super().__init__(AdditionStudy(), AdditionParams(**TINY_ADDITION | changes), folder, saved)


def test_the_defaults_are_the_papers_25_million_weights():
    params = AdditionParams()
    assert round(params.architecture.weights / 1e6) == 25
    assert (params.warmup_iters, params.min_lr, params.position) == (500, 3e-5, "fire")
    assert list(params.conflicts()) == []


@pytest.mark.parametrize(
    "settings",
    [
        {"position": "fire", "random_spaces": 0.2, "micro_batch_size": 3},
        {"position": "abacus"},
        {"position": "coupling", "block": "gelu"},
    ],
    ids=lambda settings: settings["position"],
)
@pytest.mark.slow
def test_an_interrupted_run_ends_bit_for_bit_the_same(tmp_path, settings):
    whole = Run(tmp_path / "whole", eval_every=10, **settings)
    rest = Run(tmp_path / "rest", whole.states[15], eval_every=10, **settings)
    assert rest.has_weights_of(whole)
    assert (rest.rows, rest.outcome) == (whole.rows[1:], whole.outcome)
    assert AdditionStudy().score(whole.params, whole) == whole.outcome
    assert set(whole.rows[0]["exact_match_by_length"]) == {"1", "2", "3"}


def test_the_init_seed_decides_the_weights_alone_and_the_data_seed_the_sums_alone(tmp_path):
    def start(**seeds):
        params = AdditionParams(**TINY_ADDITION | seeds)
        recipe = AdditionStudy().recipe(params, Workspace(tmp_path))
        draws = [torch.rand(3, generator=rng) for rng in recipe.set_up().rngs.values()]
        return recipe.build_model().tokens.weight, torch.cat(draws)

    def is_same(**seeds):
        return [torch.equal(*pair) for pair in zip(start(), start(**seeds), strict=True)]

    assert is_same(init_seed=1) == [False, True]
    assert is_same(data_seed=1) == [True, False]


def test_micro_batches_give_nearly_the_same_run(tmp_path):
    whole, parts = Run(tmp_path / "whole"), Run(tmp_path / "parts", micro_batch_size=3)
    assert parts.outcome.metrics == pytest.approx(whole.outcome.metrics, abs=1e-3)


def test_a_model_learns_and_its_exact_match_is_that_of_greedy_decoding(tmp_path):
    settings = {"position": "coupling", "max_positions": 4, "n_embd": 32, "batch_size": 64}
    lengths = {"train_max_digits": 1, "test_max_digits": 1}
    run = Run(tmp_path, **settings | lengths | {"max_iters": 150, "lr": 0.01})
    problem, model = Addition(run.params), run.model
    (batch,) = problem.test_batches(1, 32)
    written = batch.tokens[:, :5]
    while (length := written.shape[1]) <= batch.tokens.shape[1]:
        logits = model(written, places=batch.positions[:, :length])
        written = torch.cat([written, logits[:, -1:].argmax(-1)], dim=1)
    greedy = (written[:, 1:] == batch.targets).all(dim=1).float().mean()
    assert 0.3 < Evaluator(model).score([batch], Accuracy()).exact_match == greedy < 1
    assert run.outcome.metrics["gen_em"] is None


@pytest.mark.parametrize(("way", "errors"), [("reversed", [0, 0, 1]), ("standard", [1, 0, 0])])
def test_errors_are_counted_by_the_digits_significance(way, errors):
    accuracy, params = Accuracy(), AdditionParams(**TINY_ADDITION, format=way)
    for batch in Addition(params).test_batches(3, 50):
        written = batch.targets + (batch.groups == errors.index(1))
        accuracy.add(torch.nn.functional.one_hot(batch.scored(written)), batch)
    assert (accuracy.exact_match, list(map(accuracy.error_rate, range(3)))) == (0, errors)


def test_a_run_that_diverges_reaches_nothing(tmp_path):
    run = Run(tmp_path, lr=1e30, max_iters=500)
    assert (run.outcome.diverged, run.step) == (True, 100)
    assert run.outcome.metrics == {"reach": 0, "gen_em": 0, "in_dist_em": 0, "loss": None}


def test_settings_that_a_method_replaces_make_no_new_task(load):
    grid = "position: [none, fire, abacus], format: [standard, reversed], index_hints: [yes, no]"
    assert len(load(f"study: addition\ngrid: {{{grid}}}").tasks) == 4 + 4 + 1


@pytest.mark.parametrize(
    ("params", "complaint"),
    [
        ("test_max_digits: 102", "needs 103 index hints, and hint_symbols is 102"),
        ("max_positions: 604", "test_max_digits (100) needs 605 positions"),
        ("position: coupling, max_positions: 102", "needs 103 positions"),
        ("position: abacus, max_positions: 101", "needs 102 positions"),
        ("train_min_digits: 41", "is above train_max_digits (40)"),
    ],
)
def test_a_length_with_no_room_is_refused(refusal, params, complaint):
    (line,) = refusal(f"study: addition\nparams: {{{params}}}")
    assert complaint in line


@pytest.mark.parametrize("position", ["learned", "fire", "abacus", "coupling"])
def test_the_least_room_that_is_accepted_is_enough(tmp_path, position):
    def is_accepted(room):
        params = AdditionParams(**TINY_ADDITION | {"position": position, "max_positions": room})
        return not list(params.conflicts())

    room = next(filter(is_accepted, range(1, 99)))
    assert not Run(tmp_path, position=position, max_positions=room).outcome.diverged
