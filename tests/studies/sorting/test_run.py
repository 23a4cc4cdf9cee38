import pytest
import torch

from lengen_hpc import api
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.studies.sorting.study import SortingStudy
from lengen_hpc.training.checkpoints import load_checkpoint
from lengen_hpc.training.gradients import scored_logits
from lengen_hpc.training.streams import stream
from project import TINY_SORTING
from workspaces import SAVED_STEPS, TrainedTask

pytestmark = pytest.mark.filterwarnings("ignore:.*lengths that were trained on")

LEARNABLE = {"n_embd": 32, "batch_size": 32, "max_iters": 400, "regime": "fixed"}
NO_FAST_PATH = [
    *[("fast_path", "off"), ("position", "learned")],
    *[("batch_size", 16), ("vocab_n", 4096), ("n_heads", 8), ("n_embd", 16)],
]
BEYOND_THE_FAST_PATH = {
    **{"position": "learned", "model": "lstm", "block": "geglu", "dropout": 0.1},
    **{"norm_type": "rmsnorm", "qk_norm": "layernorm"},
    **{"attention_scaling": "ssmax", "attention_gate": "head"},
}


class Run(TrainedTask):
    def __init__(self, folder, saved=None, **changes):
        params = SortingParams(**TINY_SORTING | {"train_max_k": 3, "device": "cpu"} | changes)
        super().__init__(SortingStudy(), params, folder, saved)


def test_the_defaults_are_the_published_recipe_and_scale_with_what_is_set():
    published = {
        **{"vocab_n": 128, "n_embd": 128, "n_heads": 1, "max_iters": 40_000, "batch_size": 4096},
        **{"lr": 1e-4, "min_lr": 1e-6, "warmup_iters": 400, "curriculum_iters": 20_000},
        **{"train_min_k": 2, "test_min_k": 17, "test_max_k": 32, "eval_samples": 100},
        **{"eval_every": 250, "position": "none", "allow_duplicates": False, "keep_every": None},
    }
    assert published.items() <= SortingParams().model_dump().items()
    scaled = SortingParams(max_iters=1000, lr=3e-3)
    assert (scaled.warmup_iters, scaled.curriculum_iters, scaled.min_lr) == (10, 500, 3e-5)


def test_the_curriculum_reaches_its_longest_length_halfway_in_even_steps():
    params = SortingParams(regime="curriculum", train_max_k=8)
    longest = {0: 2, 1666: 2, 1667: 3, 10_000: 5, 18_333: 7, 18_334: 8, 39_999: 8}
    for step, k in longest.items():
        assert params.lengths_at(step) == range(2, k + 1)


@pytest.mark.parametrize("position", ["none", "learned"])
@pytest.mark.slow
def test_a_model_learns_to_sort_its_training_length(tmp_path, position):
    run = Run(tmp_path, position=position, **LEARNABLE)
    assert run.outcome.metrics["in_dist_em"] > 0.9


@pytest.mark.parametrize("position", ["sinusoidal", "rope", "alibi", "t5", "kerple", "fire"])
@pytest.mark.slow
def test_a_run_with_randomized_positions_uses_them_and_resumes_exactly(tmp_path, position):
    settings = {"position": position, "randomize_positions": True, "micro_batch_size": 9}
    whole = Run(tmp_path / "whole", **settings)
    assert whole.model.architecture.position == position
    assert Run(tmp_path / "rest", whole.states[15], **settings).has_weights_of(whole)
    assert SortingStudy().score(whole.params, whole) == whole.outcome
    in_order = whole.params.model_copy(update={"randomize_positions": False})
    problems = [SortingStudy().recipe(p, whole).batches for p in (whole.params, in_order)]
    batches = [problem.batch([3], 4, problem.rngs(0, "cpu")) for problem in problems]
    assert torch.equal(batches[0].tokens, batches[1].tokens)
    assert not torch.equal(
        *(scored_logits(whole.model, list(batch.split(2))[1]) for batch in batches)
    )


def test_position_settings_with_no_effect_make_no_new_task_and_impossible_ones_are_refused(
    load, refusal
):
    grid = "position: [none, rope, fire], randomize_positions: [no, yes], fire_threshold: [8, 16]"
    assert len(load(f"study: sorting\ngrid: {{{grid}}}").tasks) == 1 + 2 + 4
    (odd,) = refusal("study: sorting\nparams: {position: rope, n_embd: 6, n_heads: 2}")
    assert "n_embd / n_heads (3) is odd" in odd
    (few,) = refusal(
        "study: sorting\nparams: {position: t5, randomize_positions: yes, max_positions: 40}"
    )
    assert "test_max_k (32) needs 64 positions" in few


def test_scores_equal_those_of_greedy_decoding_and_are_averaged_over_lengths(tmp_path):
    run = Run(tmp_path, max_iters=150, test_min_k=4, test_max_k=5)
    batch = Sorting(8).draw(4, 50, stream(run.params.seed, "evaluation at 4"))
    written = batch.tokens[:, :5]
    for _ in range(4):
        written = torch.cat([written, run.model(written)[:, -1:].argmax(-1)], dim=1)
    greedy = (written[:, 5:] == batch.targets).all(dim=1).sum().item() / 50

    exact = {int(k): share for k, share in run.outcome.details["exact_match_by_length"].items()}
    assert 0 < greedy < 1
    assert exact[4] == greedy
    assert run.outcome.metrics["gen_em"] == pytest.approx((exact[4] + exact[5]) / 2)
    assert run.outcome.metrics["in_dist_em"] == pytest.approx((exact[2] + exact[3]) / 2)


@pytest.mark.parametrize("fast_path", ["off", "on"])
def test_a_run_with_choices_trains_and_is_scored_at_those_lengths_alone(tmp_path, fast_path):
    lengths = {"train_k_choices": [2, 5], "train_max_k": 5, "test_min_k": 6, "test_max_k": 6}
    run = Run(tmp_path, max_iters=20, eval_every=1, eval_samples=9, fast_path=fast_path, **lengths)
    assert {row["train_k"] for row in run.rows} == {2, 5}
    scores = {int(k): score for k, score in run.outcome.details["token_accuracy_by_length"].items()}
    assert set(scores) == {2, 5, 6}
    assert run.outcome.metrics["in_dist_token_acc"] == pytest.approx((scores[2] + scores[5]) / 2)


def test_choices_set_the_longest_length_and_leave_the_shortest_unused(load):
    grid = "train_k_choices: [null, [3, 5], [3, 8]], train_min_k: [1, 2]"
    tasks = load(f"study: sorting\ngrid: {{{grid}}}").tasks
    assert [task.length_limits for task in tasks] == [(1, 16), (2, 16), (3, 5), (3, 8)]


@pytest.mark.parametrize(
    ("params", "complaint"),
    [
        ("train_k_choices: [8, 4, 4]", "as in [4, 8]"),
        ("train_k_choices: [4]", "single length, set regime to fixed"),
        ("train_k_choices: []", "needs two lengths or more"),
        ("train_k_choices: [0, 4]", "must be at least 1"),
        ("train_k_choices: [4, 8], regime: curriculum", "needs the regime mix"),
        ("train_k_choices: [4, 8], train_max_k: 9", "must end at train_max_k (9)"),
        ("train_k_choices: [4, 200]", "(200) is above vocab_n"),
        (f"train_k_choices: {[*range(2, 60)]}", "too many lengths for a checkpoint's name"),
        ("use_xavier_init: true", "only `lengen import` sets it"),
    ],
)
def test_impossible_choices_and_an_imported_runs_setting_are_refused(refusal, params, complaint):
    (message,) = refusal(f"study: sorting\nparams: {{{params}}}")
    assert complaint in message


def test_an_lstm_has_a_folder_of_its_own_and_answers_predict(tmp_path):
    run = Run(tmp_path, model="lstm", max_iters=2)
    assert str(SortingStudy().folder(run.params)) == "lstm/dynamic/len_gen_k3"
    (prediction,) = api.predict(next(tmp_path.glob("Final_*.pt")), None, ["5 1 3"])
    assert [len(text.split()) for text in prediction] == [3, 3]


def test_evaluating_and_saving_never_change_the_training(tmp_path):
    quiet = Run(tmp_path / "quiet", eval_every=0)
    busy = Run(tmp_path / "busy", eval_every=15, eval_samples=7, test_max_k=8, keep_every=25)
    assert busy.has_weights_of(quiet)
    assert not Run(tmp_path / "other", seed=1).has_weights_of(quiet)
    assert [[row["step"] for row in run.rows] for run in (quiet, busy)] == [[40], [15, 30, 40]]
    assert [load_checkpoint(path).step for path in busy.folder.glob("Checkpoint_*")] == [25]


def test_scoring_again_equals_a_fresh_run_at_the_new_settings(tmp_path):
    old, fresh = Run(tmp_path / "old"), Run(tmp_path / "fresh", test_max_k=7)
    assert SortingStudy().score(fresh.params, old) == fresh.outcome
    for name, by_length in old.outcome.details.items():
        assert by_length.items() < fresh.outcome.details[name].items()
    assert [path.name for path in old.folder.iterdir()] == [next(fresh.folder.iterdir()).name]


@pytest.mark.parametrize(
    ("regime", "way"),
    [
        ("curriculum", {"fast_path": "off", "n_layers": 2, "use_mlp": True}),
        ("mix", {"fast_path": "on", "n_layers": 2, "use_mlp": True}),
        ("fixed", {"fast_path": "on", "vocab_n": 64, "micro_batch_size": 6}),
    ],
    ids=["plain", "fast", "fast, all in sparse tables"],
)
@pytest.mark.slow
def test_a_run_restored_at_any_step_ends_bit_for_bit_the_same(tmp_path, regime, way):
    settings = {"regime": regime, "eval_every": 15} | way
    whole = Run(tmp_path / "whole", **settings)
    for step in SAVED_STEPS:
        rest = Run(tmp_path / str(step), whole.states[step], **settings)
        assert rest.has_weights_of(whole)
        assert rest.rows == [row for row in whole.rows if row["step"] > step]


def test_a_run_in_micro_batches_is_the_same_task_and_ends_nearly_the_same(tmp_path):
    whole, parts = Run(tmp_path / "whole"), Run(tmp_path / "parts", micro_batch_size=3)
    assert parts.params.key() == whole.params.key()
    assert parts.outcome.metrics == pytest.approx(whole.outcome.metrics, abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "on_cpu", "on_gpu"),
    [
        ({}, True, False),
        ({"n_layers": 1, "use_mlp": False, "regime": "mix", "train_max_k": 4}, True, False),
        ({"fast_path": "on", "batch_size": 2}, True, True),
        ({"mlp_ratio": 2, "block": "gpt2"}, True, False),
        *[({"fast_path": "on", k: v}, False, False) for k, v in BEYOND_THE_FAST_PATH.items()],
        *[({name: value}, False, False) for name, value in NO_FAST_PATH],
    ],
)
def test_the_fast_path_is_chosen_where_it_holds_and_pays(changes, on_cpu, on_gpu):
    params = SortingParams(**changes)
    paths = [params.faster_path(on_gpu=has_gpu) for has_gpu in (False, True)]
    assert [path == "folded" for path in paths] == [on_cpu, on_gpu]
    # Where a CPU cannot fold, it takes another faster path. A GPU takes the plain one.
    assert [bool(path) for path in paths] == [params.fast_path != "off", on_gpu]


def test_a_run_is_the_same_task_on_either_path_and_may_change_over(tmp_path):
    plain = Run(tmp_path / "plain", fast_path="off")
    fast = Run(tmp_path / "fast", plain.states[15], fast_path="on")
    assert fast.params.key() == plain.params.key()
    assert not fast.has_weights_of(plain)
    assert fast.outcome.metrics == pytest.approx(plain.outcome.metrics, abs=1e-4)


def test_less_gpu_memory_halves_the_micro_batch_down_to_one_sample():
    params, sizes = SortingParams(batch_size=10, micro_batch_size=64), []
    while params := SortingStudy().with_less_gpu_memory(params):
        sizes.append(params.micro_batch_size)
    assert sizes == [5, 3, 2, 1]


@pytest.mark.parametrize(("every", "fast_path"), [(0, "off"), (7, "off"), (7, "on")])
def test_a_run_that_turns_nan_stops_and_scores_zero(tmp_path, every, fast_path):
    settings = {"eval_every": every, "keep_every": every, "fast_path": fast_path, "vocab_n": 32}
    run = Run(tmp_path, lr=1e12, use_layernorm=False, max_iters=5000, **settings)
    assert (run.outcome.diverged, run.step) == (True, 100)
    assert set(run.outcome.metrics.values()) == {0, None}
    assert SortingStudy().score(run.params, run) == run.outcome
