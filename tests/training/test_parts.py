"""`optimizer`, `schedule` and `objective`: ours, and a user's own."""

import pytest
import torch

from lengen_hpc.errors import InputError, LengenWarning
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.sweep import read_sweep, revise_sweep, write_sweep
from lengen_hpc.sweep.loader import load_study
from recipes import SETTINGS, run, study_and_params, tiny_recipe

PARTS = {
    "sgd": {"optimizer": "sgd", "optimizer.momentum": 0.9},
    "betas": {"optimizer.betas": (0.5, 0.6)},
    "wsd": {"schedule": "wsd", "schedule.decay": 0.5, "min_lr": 0},
    "own optimizer": {"optimizer": "own_parts:rmsprop", "optimizer.alpha": 0.5},
    "own schedule": {"schedule": "own_parts:halving"},
    "own objective": {"objective": "own_parts:noisy_z_loss", "objective.weight": 0.3},
}
SPEC = "study: sorting\ngrid:\n  seed: [1]\n"


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("name", SETTINGS)
def test_a_part_changes_the_run_which_resumes_bit_for_bit(tmp_path, name, part):
    settings = PARTS[part] | {"max_iters": 4, "eval_every": 0, "eval_samples": 1}
    whole = run(name, tmp_path / "whole", **settings)
    torch.rand(1)  # Another process would have other global generators.
    resumed = run(name, tmp_path / "rest", whole.states[1], **settings)
    assert whole.path.read_bytes() == resumed.path.read_bytes()
    plain = run(name, tmp_path / "plain", max_iters=4, eval_every=0, eval_samples=1)
    weights = [task.study.load_model(task.path).tokens.weight for task in (whole, plain)]
    assert not torch.equal(*weights)


def test_a_weight_that_steps_skip_resumes_bit_for_bit_with_an_optimizer_of_no_state(tmp_path):
    settings = {"model": "own_parts:Unusual", "optimizer": "sgd", "weight_decay": 0.1}
    whole = run("algorithmic", tmp_path / "whole", **settings)
    resumed = run("algorithmic", tmp_path / "rest", whole.states[1], **settings)
    assert whole.path.read_bytes() == resumed.path.read_bytes()


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("cosine", [1, 0.8828, 0.6, 0.3172]),
        ("linear", [1, 0.8, 0.6, 0.4]),
        ("constant", [1, 1, 1, 1]),
        ("wsd", [1, 1, 1, 0.6]),
        ("own_parts:halving", [1, 1, 0.5, 0.5]),
    ],
)
def test_a_schedule_follows_the_warm_up_and_only_ours_end_at_min_lr(tmp_path, schedule, rates):
    settings = {"lr": 1, "min_lr": 0.2, "warmup_iters": 1, "max_iters": 5, "schedule": schedule}
    settings |= {"schedule.decay": 0.5} if schedule == "wsd" else {}
    task = run("sorting", tmp_path / "t", **settings, optimizer="sgd", clip_norm=1, eval_every=1)
    assert [row["lr"] for row in task.rows] == pytest.approx([0.5, *rates], abs=1e-4)
    assert ("min_lr" in task.params.identity()) == (schedule in ("cosine", "linear", "wsd"))


def test_an_optimizers_groups_keep_the_ratio_of_their_rates(tmp_path):
    recipe = tiny_recipe("sorting", tmp_path, optimizer="own_parts:rmsprop", warmup_iters=3, lr=4)
    trainer, _, backpropagate = recipe.set_up()
    trainer.advance(lambda: backpropagate([2]))
    assert [group["lr"] for group in trainer.optimizer.param_groups] == [1, 2]


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("micro_batch_size", [None, 3])
def test_an_objective_gives_the_loss_that_is_logged(tmp_path, name, micro_batch_size):
    settings = {"max_iters": 1, "micro_batch_size": micro_batch_size}
    own = run(name, tmp_path / "own", objective="own_parts:plus_vocabulary", **settings)
    usual = run(name, tmp_path / "usual", **settings)
    vocab_size = own.study.load_model(own.path).architecture.vocab_size
    assert own.rows[-1]["loss"] == pytest.approx(usual.rows[-1]["loss"] + vocab_size)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("name", ["sorting", "algorithmic"])
def test_no_part_gives_up_the_faster_path(tmp_path, name, part):
    _, params = study_and_params(name, tmp_path, **PARTS[part], fast_path="on")
    can_fold = name == "sorting" and part != "own objective"
    assert params.faster_path(on_gpu=False) == ("folded" if can_fold else "packed")


@pytest.mark.parametrize(
    ("field", "message"),
    [("optimizer", "NoneType"), ("schedule", "gave None"), ("objective", "gave None")],
)
def test_a_part_that_returns_nothing_is_named(tmp_path, field, message):
    with pytest.raises(InputError, match=f"{field}.*{message}"):
        run("sorting", tmp_path / "t", **{field: f"own_parts:no_{field}"})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("optimizer: adam", "adamw"),
        ("optimizer.betas: [0.9, 1]", "below 1"),
        ("optimizer.beta: 0.9", "optimizer.betas"),
        ("optimizer.momentum: 0.9", "not an argument"),
        ("objective: own_parts:halving", "logits, targets, model"),
    ],
)
def test_a_mistake_in_the_spec_is_refused(refusal, line, words):
    assert words in refusal(f"{SPEC}  {line}")[0]


def test_min_lr_is_warned_of_if_the_schedule_ignores_it(load):
    with pytest.warns(LengenWarning, match="min_lr"):
        load(f"{SPEC}params: {{schedule: constant, min_lr: 1}}")


@pytest.mark.parametrize(("name", "beta"), [("sorting", 0.95), ("algorithmic", 0.999)])
def test_sweeping_the_betas_later_keeps_the_tasks_of_the_studys_own(load, tmp_path, name, beta):
    spec = SPEC.replace("sorting", name)
    if name == "algorithmic":
        spec += "  problem: [parity]\n"
    folder = SweepFolder(tmp_path, "spec")
    write_sweep(first := revise_sweep(folder, None, load(spec)), is_revised=True)
    loaded = load(spec, f"optimizer.betas=[[0.9, 0.5], [0.9, {beta}]]", "optimizer=adamw,sgd")
    write_sweep(revise_sweep(folder, read_sweep(folder), loaded), is_revised=True)
    tasks = read_sweep(folder).tasks
    assert tasks[0].params.identity() == first.tasks[0].params.identity()
    assert [(task.params.description().get("optimizer.betas"), task.assumed) for task in tasks] == [
        *(((0.9, beta), {}), ((0.9, 0.5), {}), (None, {}))
    ]


def test_a_checkpoint_of_own_training_parts_loads_and_predicts_without_them(tmp_path):
    path = run("algorithmic", tmp_path / "t", **PARTS["own optimizer"]).path
    assert len(list(load_study("algorithmic").predict(path, ["1 0"]))) == 1
