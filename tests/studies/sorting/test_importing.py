import itertools

import pytest
import torch

import lengen_hpc
from finished_runs import made_up_runs
from lengen_hpc import api
from lengen_hpc.api.imports import import_tree
from lengen_hpc.errors import InputError, LengenWarning
from lengen_hpc.spec.spec import load_content
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.sweep import revise_sweep, write_sweep
from originals import logits, newer, original, save

TOKENS = torch.tensor([7, 3, 39, 40, 3, 7])


@pytest.fixture
def adopt(tmp_path):
    return lambda: import_tree(tmp_path / "old", SweepFolder(tmp_path / "root", "imported"), [])


def contents(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def test_every_kind_of_original_gives_its_own_logits(tmp_path):
    for layers, mlp, norm, positions in itertools.product([1, 2], *[[False, True]] * 3):
        content = original(layers, mlp, norm, positions, prefix="_orig_mod." * (layers - 1))
        model = lengen_hpc.load(save(content, tmp_path))
        torch.testing.assert_close(
            model(TOKENS[None])[0], logits(content, TOKENS), rtol=1e-4, atol=1e-4
        )


@pytest.mark.parametrize("norm_type", ["layernorm", "rmsnorm", "none"])
@pytest.mark.parametrize("qk_norm", [(), ("qkn",), ("qkn", "qkrms")], ids=str)
@pytest.mark.parametrize("gate", [(), ("gate",), ("gateelem",)], ids=str)
def test_every_option_of_the_newer_script_gives_its_own_logits(tmp_path, norm_type, qk_norm, gate):
    shape = {"layers": 2, "mlp": not gate, "positions": bool(qk_norm), "prefix": "_orig_mod."}
    content = newer(*qk_norm, *gate, norm_type=norm_type, **shape)
    model = lengen_hpc.load(save(content, tmp_path))
    torch.testing.assert_close(
        model(TOKENS[None])[0], logits(content, TOKENS), rtol=1e-4, atol=1e-4
    )


def test_the_weights_decide_the_options_whatever_the_settings_say(tmp_path, adopt):
    weights = newer("qkn", "gateelem", norm_type="rmsnorm")["model"]
    save(newer("gate") | {"model": weights}, tmp_path / "old")
    expected = {"norm_type": "rmsnorm", "qk_norm": "layernorm", "attention_gate": "element"}
    assert expected.items() <= adopt().loaded.tasks[0].identity().items()


@pytest.mark.parametrize("norm_type", ["layernorm", "none"])
def test_a_newer_file_without_options_is_the_task_of_an_old_one(tmp_path, adopt, norm_type):
    save(original(norm=norm_type != "none"), tmp_path / "old")
    path = save(newer(norm_type=norm_type, use_xavier_init=False), tmp_path / "old")
    loaded = adopt().loaded
    assert len(loaded.spec.include) == len(loaded.tasks) == 1
    assert loaded.study.writes_checkpoint(loaded.tasks[0], path.name)


@pytest.mark.parametrize(
    ("choices", "regime", "lengths"),
    [([5], "fixed", [5]), ([5, 5], "fixed", [5]), ([6, 3, 6], "mix", [3, 6]), ([], "mix", None)],
)
def test_a_files_choices_decide_its_lengths_whatever_its_limits_say(
    tmp_path, adopt, choices, regime, lengths
):
    path = save(newer(train_k_choices=choices), tmp_path / "old")
    loaded = adopt().loaded
    (task,) = loaded.tasks
    assert (task.regime, list(task.train_lengths)) == (regime, lengths or [*range(2, 9)])
    assert loaded.study.writes_checkpoint(task, path.name)


def test_runs_with_other_choices_or_initialization_are_not_averaged_together(tmp_path, adopt):
    kinds = [{}, {"use_xavier_init": True}, *({"train_k_choices": [k, 8]} for k in (2, 4))]
    for noise, settings in enumerate([*kinds, {"use_xavier_init": False}]):
        save(newer(noise=noise, **settings), tmp_path / "old" / str(noise))
    loaded = adopt().loaded
    runs = made_up_runs(tmp_path / "root", loaded, lambda _: ({"gen_em": 1.0}, {}))
    tables = loaded.study.tables(runs)
    assert sorted(tables["summary"]["n_runs"]) == [1, 1, 1, 2]
    assert len(tables["min_k_thresholds"]) == len(tables["min_k_confidence"]) == 4


def test_importing_again_changes_nothing_but_entries_that_misdescribe_their_weights(
    tmp_path, adopt
):
    save(newer(train_k_choices=[2, 8]), tmp_path / "old")
    folder, loaded = SweepFolder(tmp_path / "root", "imported"), adopt().loaded
    (entry,) = loaded.spec.include
    without_choices = {key: entry[key] for key in entry if key != "train_k_choices"}
    from_another_tree = without_choices | {"imported": ["a" * 64]}
    content = {"study": "sorting", "include": [without_choices, from_another_tree]}
    sweep = revise_sweep(folder, None, load_content(content, [], "imported"))
    write_sweep(sweep, is_revised=True)

    sweep = revise_sweep(folder, sweep, adopt().loaded)
    write_sweep(sweep, is_revised=True)
    assert sweep.spec.include == [from_another_tree, entry]
    before = contents(folder.path)
    assert revise_sweep(folder, sweep, adopt().loaded).version == sweep.version
    assert contents(folder.path) == before


def test_the_file_decides_the_parameters_whatever_its_folder_says(tmp_path, adopt):
    settings = {"learning_rate": 3e-4, "effective_batch_size": 64, "warmup_iters": 200}
    content = original(mlp=False, train_min_k=8, seed=7, **settings)
    save(content, tmp_path / "old/without_layernorm/dynamic/len_gen_no_ln_k4/task_0000")
    expected = {"n_layers": 1, "use_mlp": False, "use_layernorm": True, "regime": "fixed"}
    expected |= {"train_max_k": 8, "seed": 7, "lr": 3e-4, "batch_size": 64, "vocab_n": 40}
    assert expected.items() <= adopt().loaded.tasks[0].identity().items()


def test_a_copy_counts_once_and_other_weights_with_the_same_seed_count_too(tmp_path, adopt):
    for folder, noise in {"a": 0, "copy of a": 0, "b": 1}.items():
        save(original(noise=noise), tmp_path / "old" / folder)
    assert len(adopt().loaded.tasks) == 2


def spoil(how):
    def spoiled(folder):
        content = original()
        how(content)
        return save(content, folder)

    return spoiled


def overwrite(change):
    def overwritten(folder):
        path = save(original(), folder)
        path.write_bytes(change(path.read_bytes()))
        return path

    return overwritten


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (overwrite(lambda _: b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (overwrite(lambda content: content[:999]), "it is damaged"),
        (overwrite(lambda _: b""), "it is damaged"),
        (overwrite(lambda _: b"hello"), "it is damaged"),
        (spoil(lambda c: c.update(extra=ValueError)), "cannot be read"),
        (spoil(lambda c: c.pop("iters_done")), "is not in the format of the original"),
        (spoil(lambda c: c["model"].pop("transformer.h.0.ln_1.bias")), "Missing key"),
        (spoil(lambda c: c["model"].update({"lm_head.weight": torch.ones(41, 8)})), "output head"),
        (spoil(lambda c: c["model_config"].update(n_heads=3)), "must divide"),
        (spoil(lambda c: c.update(iters_done=50)), "was saved during training, at step 50"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_skipped(tmp_path, adopt, make, cause):
    save(original(), tmp_path / "old/good")
    bad = make(tmp_path / "old/bad")
    with pytest.warns(LengenWarning, match=f"Skipped: {bad}.*{cause}"):
        imported = adopt()
    assert (len(imported.loaded.tasks), imported.skipped) == (1, [bad])


def test_a_tree_with_nothing_to_import_or_that_holds_the_root_is_refused(tmp_path, adopt):
    with pytest.raises(InputError, match="is not a folder"):
        adopt()
    (tmp_path / "old").mkdir()
    with pytest.raises(InputError, match=r"holds no \.pt file"):
        adopt()
    with pytest.raises(InputError, match="another --root"):
        api.import_runs(tmp_path, root=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.slow
def test_a_tree_is_scored_grows_is_scored_again_and_is_never_changed(project, tmp_path):
    project.preload_torch()
    first = original()
    save(first, tmp_path / "old/task_0000")
    save(original(noise=1), tmp_path / "old/task_0001").write_text("version https://git-lfs")
    before = contents(tmp_path / "old")
    reply = project.run("import", tmp_path / "old", "--set", "eval_samples=5", "--workers", 1)
    assert "is a Git LFS pointer" in reply.stderr
    assert contents(tmp_path / "old") == before

    save(original(noise=1), tmp_path / "more")
    again = project.run("import", tmp_path / "more", "--set", "test_max_k=35", "--workers", 1)
    assert "To score again, without training: 1 (task 0)" in again.stderr
    assert [row["n_runs"] for row in project.table("imported", "summary")] == ["2"]
    runs = lengen_hpc.load("imported", root=project.path)
    assert runs[["test_max_k", "eval_samples", "diverged"]].to_numpy().tolist() == [[35, 5, 0]] * 2
    model = lengen_hpc.load("imported", 0, root=project.path)
    torch.testing.assert_close(model(TOKENS[None])[0], logits(first, TOKENS))

    written = TOKENS[:4]
    for _ in range(3):
        written = torch.cat([written, logits(first, written)[-1:].argmax(dim=1)])
    reply = project.run("predict", "imported", 0, "7,3", 39)
    assert reply.stdout.replace("SEP", "40").split() == [str(n) for n in written[4:].tolist()]
    assert "That is wrong; it should be 3 7 39" in reply.stderr


@pytest.mark.parametrize(
    ("question", "complaint"),
    [
        ("3 40", '"40" is not a whole number from 0 to 39'),
        ("3 -1", '"-1" is not'),
        ("2.5", '"2.5" is not'),
        ("[]", '"[]" is not'),
        (" ".join(map(str, range(33))), "has positions for 32 numbers, but the list has 33"),
    ],
)
def test_a_list_that_the_model_cannot_read_is_refused(tmp_path, question, complaint):
    with pytest.raises(InputError) as error:
        list(api.predict(save(original(positions=True), tmp_path), None, [question]))
    assert complaint in str(error.value)
