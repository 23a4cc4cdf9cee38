"""Reading `stages`: the tasks that they make, their columns, and what is refused."""

import pytest
import torch

from lengen_hpc.spec.spec import load_stored
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.sweep import read_sweep, revise_sweep, write_sweep
from lengen_hpc.studies.algorithmic.params import AlgorithmicParams
from lengen_hpc.training.building import build_model
from messages import mentions

GRID = """\
study: algorithmic
params: {problem: sort, train_max_length: 10, max_iters: 2000, n_embd: 8}
grid: {position: [none, learned], seed: [1, 2]}
"""
STAGES = """\
stages:
  - {max_iters: 1000}
  - {train_max_length: 20, lr: [1e-4, 3e-4]}
"""
COMMAND = "command: python -c pass {args}\ngrid: {lr: [1, 2]}\n"


@pytest.fixture
def revise(load, tmp_path):
    """Return a helper that writes a spec's manifest, as `submit` does, and reads the sweep back."""

    def revise(text):
        folder = SweepFolder(tmp_path, "spec")
        stored = read_sweep(folder)
        sweep = revise_sweep(folder, stored, load(text))
        write_sweep(sweep, is_revised=not stored or stored.version != sweep.version)
        return read_sweep(folder)

    return revise


def test_a_stage_has_its_parents_stated_values_and_new_defaults(load):
    loaded = load(GRID + STAGES)
    assert loaded.parents == [None] * 4 + [0, 1, 2, 3] + [4, 4, 5, 5, 6, 6, 7, 7]
    last = loaded.tasks[-1]
    assert (last.position, last.seed, last.max_iters, last.lr) == ("learned", 2, 1000, 3e-4)
    assert (last.test_max_length, last.max_positions, last.curriculum_iters) == (60, 123, 500)
    again = load_stored(loaded.spec, [], "spec")
    assert (again.tasks, again.parents) == (loaded.tasks, loaded.parents)
    assert load(GRID + STAGES, "stages=null").tasks == loaded.tasks[:4] == load(GRID).tasks


def test_tasks_keep_their_numbers_as_stages_and_seeds_come_and_go(revise):
    plain, staged = revise(GRID), revise(GRID + STAGES)
    assert [task.stored() for task in staged.tasks[:4]] == [task.stored() for task in plain.tasks]
    assert revise(GRID + STAGES).version == staged.version
    wider = revise((GRID + STAGES).replace("[1, 2]", "[1, 2, 3]"))
    assert [task.stored() for task in wider.tasks[:16]] == [task.stored() for task in staged.tasks]
    assert len(wider.tasks) == 24
    # A changed stage 1 gives new tasks in stage 2, although their own values are unchanged.
    other = revise(
        GRID
        + STAGES.replace("1000}", "1000, weight_decay: 0}").replace("]}", "], weight_decay: 0.01}")
    )
    assert [task.number for task in other.tasks if task.stage == 2] == list(range(28, 36))
    assert other.tasks[-1].params.key() == staged.tasks[-1].params.key()


def test_each_makes_a_stage_for_each_value_in_turn(load):
    stage = "{self_train: true, each: {train_max_length: {from: 11, to: 13}, lr: [3, 2, 1]}}"
    chain = load(f"{GRID}stages: [{stage}]", "position=none", "seed=1").tasks[1:]
    assert [(task.train_max_length, task.lr, task.true_max_length) for task in chain] == [
        *((11, 3, 10), (12, 2, 10), (13, 1, 10))
    ]


def test_a_value_that_only_a_later_stage_uses_still_makes_its_own_task(load):
    text = GRID.replace("position: [none, learned], seed: [1, 2]", "rope_base: [10, 100]")
    loaded = load(text + "stages: [{position: rope}]")
    assert [task.rope_base for task in loaded.tasks[1:]] == [10, 100]
    assert loaded.parents == [None, 0, 0]


def test_an_axis_that_a_stage_overrides_stays_as_a_column(revise):
    sweep = revise(GRID + "stages: [{max_iters: 5}, {position: rope, seed: 7}]")
    assert sweep.settings() == ["stage0.position", "stage", "max_iters", "position"]
    rows = [task.description() for task in sweep.tasks if task.stage == 2]
    assert [(row["stage0.position"], row["stage0.seed"], row["seed"]) for row in rows] == [
        *(("none", 1, 7), ("none", 2, 7), ("learned", 1, 7), ("learned", 2, 7))
    ]
    assert "stage" not in vars(sweep.tasks[-1].params)


def test_a_table_of_positions_does_not_shrink_by_default(load):
    first, shorter = load(
        GRID + "stages: [{train_max_length: 5}]", "position=learned", "seed=1"
    ).tasks
    assert shorter.max_positions == first.max_positions == 63


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ("{}", ["changes nothing"]),
        ("{eval_samples: 5}", ["changes nothing"]),
        ("{rope_base: 5}", ["stage 1 sets rope_base, with no effect"]),
        ("7", ["a stage must look like"]),
        ("{max_iter: 5}", ["did you mean max_iters"]),
        ("{lr: 1, eval_samples: [5, 6]}", ["give it one value"]),
        ("{lr: 1, each: {lr: [1, 2]}}", ["also set in each"]),
        ("{each: {lr: [1, 2], max_iters: [1, 2, 3]}}", ["equally long"]),
        ("{n_embd: 16}", ["n_embd = 8", "cannot fit n_embd = 16"]),
        ("{n_heads: 2}", ["n_heads = 4", "cannot fit n_heads = 2"]),
        ("{model: lstm}", ["cannot fit model = lstm"]),
        ("{problem: parity}", ["tokens.weight (saved: 154 x 8, model: 8 x 8)"]),
        ("{qk_norm: rmsnorm}", ["blocks.0.attention.q_norm.weight (saved: absent, model: 2)"]),
        (
            "{max_positions: 62, test_max_length: 20}",
            ["positions.weight (saved: 63 x 8, model: 62"],
        ),
        ("{init_from: spec.yaml}", ["starts from its parent"]),
        ("{self_train: true}", ["no length to label", "up to 10"]),
        ("{warmup_iters: 3000}", ["stage 1: warmup_iters (3000) is above"]),
    ],
)
def test_a_stage_that_cannot_run_is_refused_with_its_line(refusal, stage, words):
    (line,) = refusal(f"{GRID}stages:\n  - {stage}")
    assert mentions(line, "spec.yaml:5:", *words)


def test_a_stage_may_change_the_problem_and_the_encoding(load):
    assert len(load(GRID + "stages: [{problem: unique_copy, position: [t5, learned]}]").tasks) == 12


def test_a_value_that_switches_its_own_parameter_off_has_an_effect(load, recwarn):
    assert len(load(GRID + "stages: [{stop_every: 0}]").tasks) == 8
    load(GRID, "stop_every=0")
    assert not recwarn


def test_a_cycle_is_refused_with_its_line(refusal):
    own = "checkpoints/spec/task_0000/Final.pt"
    (line,) = refusal(GRID.replace("n_embd: 8", f"init_from: {own}"))
    assert mentions(line, "spec.yaml:2:", "is not a file", "use `stages`")
    (line,) = refusal(COMMAND + "params: {init: '{previous}/a.pt'}\nstages: [{lr: 3}]")
    assert mentions(line, "spec.yaml:3:", "no earlier stage")
    assert mentions("\n".join(refusal(GRID + "stages: &again [*again]")), "spec.yaml:4")


def test_self_training_needs_a_trained_model_and_prompts(refusal):
    (line,) = refusal(GRID.replace("n_embd: 8", "self_train: true"))
    assert mentions(line, "spec.yaml:2:", "needs a trained model")
    flip_flop = (
        GRID.replace("sort", "flip_flop") + "stages: [{self_train: true, train_max_length: 12}]"
    )
    assert mentions(refusal(flip_flop)[0], "spec.yaml:4:", "needs prompts")


def test_init_from_counts_by_its_content_and_must_fit(load, refusal, tmp_path):
    def key(name):
        return load(GRID, f"init_from={name}", "position=none", "seed=1").tasks[0].key()

    for name, seed in (("a.pt", 0), ("other.pt", 1)):
        params = AlgorithmicParams(problem="sort", position="none", n_embd=8, seed=seed)
        torch.save(build_model(params, 154).state_dict(), tmp_path / name)
    (tmp_path / "copy.pt").write_bytes((tmp_path / "a.pt").read_bytes())
    assert key("a.pt") == key("copy.pt") != key("other.pt")
    chain = load(GRID + STAGES, "init_from=a.pt", "position=none", "seed=1").tasks
    assert [task.init_from for task in chain] == ["a.pt", None, None, None]
    (line,) = refusal(GRID, "init_from=a.pt", "position=none", "n_layers=1")
    assert mentions(line, "a.pt", "blocks.1.attention.norm.weight (saved: 8, model: absent)")
    assert "cannot be read" in refusal(GRID, "init_from=spec.yaml")[0]


@pytest.mark.parametrize(
    ("command", "stage", "first", "second"),
    [
        ("run {args}", "{init: '{previous}/a.pt'}", "--lr=1", "--lr=1 --init=/before/a.pt"),
        ("run {args}", "{init: {previous}}", "--lr=1", "--lr=1 --init=/before"),
        ("run --from {previous}/a.pt {lr}", "{lr: 2}", "1", "--from /before/a.pt 2"),
        ("run -v --from={previous} {lr}", "{lr: 2}", "-v 1", "-v --from=/before 2"),
        (
            "run {args}",
            "{previous: 5, a: '{run_previous}'}",
            "--lr=1",
            "--lr=1 --previous=5 --a=/before",
        ),
        ("run {args} {previous}", "{stage: tuning}", "--lr=1", "--lr=1 --stage=tuning /before"),
    ],
)
def test_a_command_gets_the_earlier_stages_folder(load, command, stage, first, second):
    tasks = load(f"command: {command}\nparams: {{lr: 1}}\nstages: [{stage}]").tasks
    assert tasks[0].arguments("/out")[1:] == first.split()
    assert tasks[1].arguments("/out", "/before")[1:] == second.split()


@pytest.mark.parametrize(
    "spec",
    [
        "command: run {lr} {dir}\nparams: {lr: 1}\nstages: [{lr: 2}]",
        "command: run {lr} {dir}\nresume_args: '{previous}'\nparams: {lr: 1}\nstages: [{lr: 2}]",
        "command: run {args}\nstages: [{init: '{previous}/a.pt'}, {init: base.pt}]",
    ],
)
def test_a_commands_stage_that_would_get_nothing_from_its_parent_is_refused(refusal, spec):
    (line,) = refusal(spec)
    assert "would get nothing from the stage before" in line


def test_a_commands_own_stage_and_each_keep_their_meaning(revise):
    sweep = revise(
        "command: run {args} {previous}\ngrid: {lr: [1, 2]}\nparams: {stage: a, each: 1}\n"
        "stages: [{each: 2, run_each: {lr: [3, 4]}}]"
    )
    last = sweep.tasks[-1].description()
    assert (last["stage"], last["run_stage"], last["each"], last["lr"]) == ("a", 2, 2, 4)
    assert last["run_stage0.lr"] == 2
