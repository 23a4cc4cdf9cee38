"""`clean --weights` frees the disk, keeps the results, and is remembered."""

import shlex
from pathlib import Path

import pytest

import lengen_hpc
from finished_runs import made_up_revision
from lengen_hpc import api
from lengen_hpc.errors import InputError
from lengen_hpc.spec.spec import load_content
from lengen_hpc.store.weights import removed_weights

TRAINED = {"study": "algorithmic", "params": {"problem": "sort"}, "grid": {"seed": [1]}}
STAGES = [{"max_iters": 5}, {"max_iters": 6}]


def sweep_with_weights(root, finished=3, content=TRAINED | {"stages": STAGES}):
    runs = made_up_revision(
        root,
        load_content(content, [], "s"),
        lambda params: params.stage < finished and ({"y": 1}, {}),
    )
    for task, _ in runs.finished:
        for name in ("Final_x.pt", "Checkpoint_x.pt"):
            (runs.sweep.path_of(task) / name).write_text("weights")
    return runs.sweep


def removable(root, *where):
    return list(api.clean("s", weights=True, where=where, root=root).files)


def test_weights_stay_while_a_stage_has_still_to_run_from_them(tmp_path):
    sweep_with_weights(tmp_path, finished=2)
    assert removable(tmp_path) == [0]
    listed = api.clean("s", weights=True, root=tmp_path)
    # A new stage makes the list out of date.
    sweep_with_weights(tmp_path, 1, TRAINED | {"stages": [{"max_iters": 7}]})
    listed.remove()
    assert len(list(tmp_path.rglob("task_0000/*.pt"))) == 2


def test_weights_stay_while_a_stage_that_stays_links_to_them(tmp_path):
    sweep = sweep_with_weights(tmp_path)
    (sweep.path_of(sweep.tasks[1]) / "base.pt").symlink_to("../task_0000/Final_x.pt")
    assert removable(tmp_path, "stage=0") == []
    assert removable(tmp_path, "stage=1") == [1]
    assert removable(tmp_path, "stage=0,1") == [0, 1]


def test_a_lora_keeps_the_weights_that_it_was_added_to(tmp_path):
    pytest.importorskip("peft")
    params = {"model": "some/model", "revision": "a" * 40, "problem": "count", "max_iters": 5}
    stages = [{"lora_rank": 2}, {"lora_rank": None}]
    content = {"study": "pretrained", "params": params | {"train_max_length": 3}, "stages": stages}
    sweep_with_weights(tmp_path, content=content)
    assert removable(tmp_path, "stage=0") == []
    assert removable(tmp_path, "stage=0,1") == [0, 1]


def test_whatever_needs_removed_weights_says_so_and_changes_nothing(tmp_path):
    sweep = sweep_with_weights(tmp_path)
    api.clean("s", weights=True, root=tmp_path).remove()
    before = sorted(tmp_path.rglob("*"))
    where = {"root": tmp_path, "local": True}
    final = sweep.path_of(sweep.tasks[0]) / "Final_x.pt"
    needs = [
        (lambda: lengen_hpc.load("s", 1, root=tmp_path), "0-1"),
        (lambda: lengen_hpc.load(final), "0"),
        (lambda: api.explain("s", 0, root=tmp_path), "0"),
        (lambda: api.redo("s", [2], **where), "0-1"),
        (lambda: api.submit("s", overrides=["eval_samples=7"], dry_run=True, **where), "0-2"),
        (lambda: api.submit("s", overrides=["stages=[{lr: 1}]"], dry_run=True, **where), "0"),
        (lambda: api.submit("s", name="t", overrides=[f"init_from={final}"], **where), "0"),
    ]
    for need, tasks in needs:
        with pytest.raises(InputError, match=rf"removed by `clean --weights`.*redo s {tasks}$"):
            need()
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("survivors", range(6))
def test_killed_at_any_file_it_leaves_the_results_and_no_loss_unrecorded(
    tmp_path, monkeypatch, survivors
):
    sweep = sweep_with_weights(tmp_path)
    results = {path: path.read_bytes() for path in tmp_path.rglob("result.json")}
    unlink, removed = Path.unlink, []

    def dying(path, **options):
        if path.suffix == ".pt" and len(removed) == survivors:
            raise KeyboardInterrupt
        removed.extend([path] if path.suffix == ".pt" else [])
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Path, "unlink", dying)
        api.clean("s", weights=True, root=tmp_path).remove()
    for folder in map(sweep.path_of, sweep.tasks):
        assert (removed_weights(folder) is None) == (len(list(folder.glob("*.pt"))) == 2)
    api.clean("s", weights=True, root=tmp_path).remove()
    assert not list(tmp_path.rglob("*.pt"))
    assert all(len(removed_weights(sweep.path_of(task)).files) == 2 for task in sweep.tasks)
    assert {path: path.read_bytes() for path in results} == results


@pytest.mark.slow
def test_a_commands_weights_are_listed_removed_and_trained_again_as_advised(script):
    script.run("submit", "run.yaml")
    losses, weights = script.column("loss", "run"), script.folder(0, "run") / "output/model.pt"
    assert "With --weights" in script.run("clean", "run").stderr
    assert script.run("clean", "run", "--weights").stdout.count("model.pt") == 4
    assert weights.exists()
    script.run("clean", "run", "--weights", "--where", "lr=1", "--yes")
    assert [path.name for path in weights.parent.iterdir()] == ["predictions.txt"]
    assert len(list(script.path.glob("checkpoints/run/*/output/model.pt"))) == 2
    assert "removed by `clean --weights`" in script.run("decode", 0).stdout

    script.run("submit", "run.yaml")
    refusal = script.run("redo", "run", 2, status=2).stderr
    script.run(*shlex.split(refusal.partition("again: lengen ")[2]), 2)
    assert weights.exists()
    assert script.column("loss", "run") == losses
