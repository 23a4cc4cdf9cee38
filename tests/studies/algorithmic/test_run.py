import pytest
import torch

from finished_runs import summary_metrics
from lengen_hpc.errors import InputError
from lengen_hpc.problems.huang import BinaryMajority
from lengen_hpc.studies.algorithmic.params import AlgorithmicParams
from lengen_hpc.studies.algorithmic.study import AlgorithmicStudy
from lengen_hpc.sweep.components import with_components
from lengen_hpc.training.offsets import with_random_offsets
from lengen_hpc.training.streams import stream
from project import TINY_ALGORITHMIC
from workspaces import TrainedTask, Workspace

STUDY = AlgorithmicStudy()
# With these parameters, a model gets every sample right within 60 steps.
EASY = {"problem": "binary_majority", "max_iters": 200, "stop_every": 20, "batch_size": 32}


def params_of(**changes):
    values = TINY_ALGORITHMIC | changes
    return with_components(AlgorithmicParams, [values])(**values)


def train(folder, saved=None, **changes):
    return TrainedTask(STUDY, params_of(**changes), folder, saved)


@pytest.fixture(scope="module")
def easy(tmp_path_factory):
    return train(tmp_path_factory.mktemp("easy") / "task", **EASY)


def test_the_defaults_are_the_published_recipe(load):
    problems = "[binary_majority, interleaved_majority, sort, parity, binary_addition]"
    tasks = load(f"study: algorithmic\ngrid: {{problem: {problems}}}").tasks
    assert [task.max_positions for task in tasks] == [154, 156, 303, 154, 300]
    assert [task.train_min_length for task in tasks] == [1, 3, 1, 0, 4]
    recipe = {"train_max_length": 50, "max_iters": 30_000, "batch_size": 64, "lr": 0.001}
    recipe |= {"weight_decay": 0.01, "clip_norm": 1, "warmup_iters": 0, "min_lr": 0}
    recipe |= {"stop_every": 3000, "stop_samples": 2000, "position": "learned", "regime": "mix"}
    assert tasks[0].identity().items() >= (recipe | {"random_offset": True}).items()
    assert tasks[0].test_max_length == 150


@pytest.mark.slow
def test_training_gives_the_weights_that_hugging_faces_gpt2_and_trainer_settings_give(tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel, get_linear_schedule_with_warmup

    params = STUDY.pin(params_of(n_layers=2, max_iters=6, weight_decay=0.5, clip_norm=0.3))
    recipe, batches = STUDY.recipe(params, Workspace(tmp_path)), []
    ours, draw = recipe.build_model().double(), recipe.batches.batch
    recipe.build_model = lambda: ours
    recipe.batches.batch = lambda *given: batches.append(draw(*given)) or batches[-1]

    def as_gpt2(model):
        names = {"tokens": "wte", "positions": "wpe", "blocks": "h", "attention.norm": "ln_1"}
        names |= {"mlp.norm": "ln_2", "attention.qkv": "attn.c_attn", "mlp.hidden": "mlp.c_fc"}
        names |= {"attention.output": "attn.c_proj", "mlp.output": "mlp.c_proj", "norm": "ln_f"}
        for key, value in model.state_dict().items():
            for old, new in names.items():
                key = key.replace(old, new)
            yield key, value.T if ".c_" in key and value.dim() == 2 else value

    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": params.max_positions}
    config = GPT2Config(vocab_size=6, attn_pdrop=0, resid_pdrop=0, embd_pdrop=0, **sizes)
    theirs = GPT2LMHeadModel(config).double()
    for key, value in as_gpt2(ours):
        own = theirs.transformer.get_parameter(key).detach()
        assert float(value.std()) == pytest.approx(float(own.std()), rel=0.35), key
        own.copy_(value)
    trainer, _, backpropagate = recipe.set_up()
    groups = [
        {"params": [p for p in theirs.parameters() if p.dim() == dim], "weight_decay": decay}
        for dim, decay in ((2, 0.5), (1, 0))
    ]
    optimizer = torch.optim.AdamW(groups, lr=params.lr)
    schedule = get_linear_schedule_with_warmup(optimizer, 0, params.max_iters)
    for step in range(params.max_iters):
        trainer.advance(lambda: backpropagate(params.train_lengths))
        rng = stream(params.seed, f"offsets at step {step}")
        batch = with_random_offsets(batches[-1], params.max_positions - 1, rng)
        mask = torch.ones_like(batch.tokens)
        logits = theirs(batch.tokens, position_ids=batch.positions, attention_mask=mask).logits
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            batch.scored(logits), batch.scored(batch.targets)
        ).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.3)
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(dict(as_gpt2(ours)), dict(theirs.transformer.state_dict()))


def test_training_uses_every_position_but_the_last_and_tests_start_at_the_first(tmp_path):
    recipe, seen = (
        STUDY.recipe(STUDY.pin(params_of()), Workspace(tmp_path)),
        {True: set(), False: set()},
    )
    model = recipe.build_model()

    def note(module, given, named):
        places = named["places"]
        seen[module.training] |= {None} if places is None else set(places.flatten().tolist())

    model.register_forward_pre_hook(note, with_kwargs=True)
    recipe.build_model = lambda: model
    recipe.train()
    # The last position is that of EOS, which is only predicted.
    assert seen == {True: set(range(recipe.params.max_positions - 1)), False: {None}}


def test_a_run_ends_at_the_first_check_that_it_passes_without_a_shorter_schedule(easy, tmp_path):
    steps = easy.outcome.metrics["steps"]
    assert steps in (20, 40, 60)
    assert easy.outcome.metrics["val_em"] == 1
    assert (easy.steps[-1], easy.rows[-1]["step"]) == ((steps, steps), steps)
    assert easy.rows[-1]["lr"] == pytest.approx(0.01 * (1 - (steps - 1) / 200))
    (path,) = easy.folder.glob("*.pt")
    assert (
        path.name
        == f"Final_algorithmic_binary-majority_d16_H2_L1_poslearned_to3_seed0_iters{steps}.pt"
    )
    assert STUDY.writes_checkpoint(easy.params, path.name)
    assert STUDY.read_checkpoint_name(path.name)["problem"] == "binary_majority"


@pytest.mark.parametrize("name", ["stop_every", "stop_samples"])
def test_zero_never_stops(tmp_path, name):
    assert train(tmp_path / "t", **EASY | {"max_iters": 70, name: 0}).outcome.metrics["steps"] == 70


def test_neither_scoring_nor_an_interruption_changes_where_it_stops_or_its_weights(easy, tmp_path):
    scoring = {"eval_every": 7, "eval_samples": 3, "curve_samples": 2, "test_max_length": 5}
    other = train(tmp_path / "t", easy.states[15], **EASY, **scoring)
    assert other.params.key() == easy.params.key()
    assert other.has_weights_of(easy)
    assert other.outcome.metrics["steps"] == easy.outcome.metrics["steps"]


def test_scoring_again_at_longer_lengths_keeps_the_earlier_scores_and_the_steps(tmp_path):
    task = train(tmp_path / "t", position="rope")
    again = STUDY.score(STUDY.pin(params_of(position="rope", test_max_length=14)), task)
    assert (
        again.details["exact_match_by_length"].items()
        > task.outcome.details["exact_match_by_length"].items()
    )
    assert [name for name in again.metrics if name.startswith("em_")] == [
        f"em_{n}x" for n in range(1, 6)
    ]
    assert again.metrics["steps"] == 20


def test_a_problems_evaluation_argument_changes_the_scores_and_never_the_training(tmp_path):
    flip_flop = {"problem": "flip_flop", "train_max_length": 8, "stop_every": 10}
    usual = train(tmp_path / "usual", **flip_flop)
    dense = train(tmp_path / "dense", **flip_flop, **{"problem.test_p_ignore": 0.1})
    assert dense.params.key() == usual.params.key()
    assert dense.has_weights_of(usual)
    assert dense.outcome.metrics["val_em"] == usual.outcome.metrics["val_em"]
    assert dense.outcome.details != usual.outcome.details


def test_a_longer_test_never_changes_the_positions_and_is_refused_only_for_learned_ones(
    load, refusal
):
    spec = "study: algorithmic\nparams: {problem: reverse, train_max_length: 10}"
    for position in ("sinusoidal", "rope"):
        usual, longer = (
            load(spec, f"position={position}", f"test_max_length={n}") for n in (30, 99)
        )
        assert usual.tasks[0].key() == longer.tasks[0].key()
    (line,) = refusal(spec, "test_max_length=31")
    assert "needs 65 positions for test_max_length (31), and max_positions is 63" in line
    assert load(spec, "test_max_length=31", "max_positions=65").tasks


@pytest.mark.parametrize(
    ("regime", "first", "last"),
    [("mix", {1, 2, 3}, {1, 2, 3}), ("fixed", {3}, {3}), ("curriculum", {1}, {1, 2, 3})],
)
def test_the_regime_decides_the_lengths_of_a_batchs_examples(tmp_path, regime, first, last):
    recipe = STUDY.recipe(STUDY.pin(params_of(regime=regime, batch_size=32)), Workspace(tmp_path))
    problem, rngs = recipe.batches, recipe.batches.rngs(0, "cpu")
    batches = (problem.batch(recipe.params.lengths_at(step), 32, rngs) for step in (0, 19))
    assert [set((batch.lengths() // 2 - 1).tolist()) for batch in batches] == [first, last]


def test_the_metrics_are_means_over_multiples_of_the_training_length():
    exact_match = {0: 1, 1: 1, 2: 0.97, 3: 0.95, 4: 0.5, 5: 1}
    assert summary_metrics(exact_match, 2) == pytest.approx(
        {"em_1x": 0.99, "em_2x": 0.725, "em_3x": 1, "gen_em": 2.45 / 3, "reach": 3}
    )


def test_a_run_that_diverges_scores_nothing(tmp_path):
    outcome = train(tmp_path / "t", lr=1e30, clip_norm=None, stop_every=5).outcome
    assert outcome.diverged
    assert [outcome.metrics[name] for name in ("em_1x", "em_3x", "val_em", "reach")] == [0] * 4


def predictions(task, *questions):
    return list(STUDY.predict(next(task.folder.glob("Final_*.pt")), questions))


def test_predict_decodes_an_answer_and_knows_the_right_one(easy):
    assert predictions(easy, "1 1 0", "100", "[0, 1, 1]") == [("1", "1"), ("0", "0"), ("1", "1")]


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ("1 2", '"2" is not a symbol of this problem: 0 1'),
        ("1 0", "has no answer"),
        ("", "has no answer"),
        ("1" * 12, "reads 1 to 13 tokens, but the input has 14"),
    ],
)
def test_predict_refuses_what_is_no_prompt_of_the_problem(easy, question, message):
    with pytest.raises(InputError, match=message):
        predictions(easy, question)


def test_a_model_is_not_used_once_its_problem_has_other_symbols(easy, monkeypatch):
    monkeypatch.setattr(BinaryMajority, "vocab_size", 3)
    monkeypatch.setattr(BinaryMajority, "symbols", None)
    for use in (lambda: predictions(easy, "1"), lambda: STUDY.score(easy.params, easy)):
        with pytest.raises(InputError, match=r"6 tokens.* 7;"):
            use()


def test_predict_gives_the_next_token_of_a_problem_without_prompts(tmp_path):
    task = train(tmp_path / "t", problem="flip_flop", train_max_length=4, max_iters=60)
    assert predictions(task, "w 1 r", "w0r") == [("1", None), ("0", None)]


def test_a_spec_without_a_problem_is_told_only_that(refusal):
    (line,) = refusal("study: algorithmic")
    assert line.endswith("problem: Field required")
