"""A recipe may change the model, and that model is the one to be trained, scored and loaded."""

import shutil
import sys

import pytest
import torch
from torch import nn

import lengen_hpc
from changed_models import CHANGES, changed_study
from lengen_hpc import api
from lengen_hpc.errors import InputError, LengenWarning
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.sweep import revise_sweep, write_sweep
from lengen_hpc.studies.addition.study import AdditionStudy
from lengen_hpc.studies.charlm.study import CharlmStudy
from lengen_hpc.studies.sorting.study import SortingStudy
from lengen_hpc.training.batches import Batch
from lengen_hpc.training.checkpoints import read_content
from lengen_hpc.training.fast.folded.gradient import can_fold
from lengen_hpc.training.fast.selector import choose_gradient
from lengen_hpc.training.transformer import Mlp
from lengen_hpc.training.unmodified import is_unmodified
from models import random_model
from project import TINY_ADDITION, TINY_CHARLM, TINY_SORTING, VERSE
from recipes import tiny_recipe
from workspaces import FinishedTask

TOKENS = torch.tensor([[3, 1, 2, 8, 1, 2]])
SORTING = TINY_SORTING | {"train_max_k": 3, "test_min_k": 4, "device": "cpu", "use_mlp": True}
# Large enough for `fast_path: auto` to take the fast path.
FAST = SORTING | {"batch_size": 1024, "max_iters": 2}


def train(study, folder, settings):
    task = FinishedTask(study, study.params_class(**settings), folder)
    (task.final,) = folder.glob("Final_*.pt")
    return task


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("base", [SortingStudy, AdditionStudy, CharlmStudy])
def test_the_model_that_was_trained_is_scored_again_and_loaded(tmp_path, base, change):
    (corpus := tmp_path / "verse.txt").write_text(VERSE)
    settings = {
        SortingStudy: SORTING,
        AdditionStudy: TINY_ADDITION | {"position": "alibi"},
        CharlmStudy: TINY_CHARLM | {"corpus": str(corpus)},
    }[base]
    study = changed_study(base, CHANGES[change])()
    task = train(study, tmp_path / "task", settings | {"max_iters": 3})
    trained = study.built[0].eval()(TOKENS)

    assert study.score(task.params, task) == task.outcome
    assert torch.equal(study.built[-1].eval()(TOKENS), trained)
    assert torch.equal(study.load_model(task.final)(TOKENS), trained)
    with pytest.raises(InputError, match="only the unmodified transformer can be built"):
        base().load_model(task.final)


@pytest.mark.parametrize("change", CHANGES)
def test_no_shortcut_skips_a_change(tmp_path, change):
    def build_model():
        return CHANGES[change](random_model(vocab_size=20)).eval()

    model, only = build_model(), TOKENS > 1
    losses = []
    for name, settings in (("sorting", {"fast_path": "on"}), ("algorithmic", {})):
        recipe = tiny_recipe(name, tmp_path / name, **settings)
        add_gradient = choose_gradient(recipe.params, model, recipe.batches, build_model)
        losses.append(add_gradient(model, Batch(TOKENS, TOKENS, is_scored=only), None))
    assert losses == [nn.functional.cross_entropy(model(TOKENS)[only], TOKENS[only])] * 2


def test_a_patched_class_or_a_changed_buffer_is_a_modification(monkeypatch):
    model = random_model(position="alibi")
    assert is_unmodified(model)
    model.positions.slopes *= 2
    assert not is_unmodified(model)
    monkeypatch.setattr(Mlp, "forward", lambda self, stream: stream)
    assert not is_unmodified(random_model())


def test_the_fast_path_is_for_the_gelu_block_without_positions():
    shapes = [{}, {"mlp_ratio": 2}, {"block": "geglu"}, {"position": "rope"}]
    assert [can_fold(random_model(**shape)) for shape in shapes] == [True, True, False, False]


def test_frozen_weights_are_no_modification_and_train_on_the_plain_path():
    model = random_model()
    model.tokens.requires_grad_(False)
    assert (is_unmodified(model), can_fold(model)) == (True, False)


def test_a_changed_model_goes_through_its_forward_whatever_fast_path_says(tmp_path):
    study = changed_study(SortingStudy, CHANGES["forward hook"])()
    on, off = (train(study, tmp_path / way, FAST | {"fast_path": way}) for way in ("on", "off"))
    assert on.params.faster_path(on_gpu=False) == "folded"
    assert on.outcome.metrics == pytest.approx(off.outcome.metrics, abs=1e-5)


def test_a_recipe_that_only_starts_from_other_weights_keeps_the_usual_checkpoint(tmp_path):
    def start_from_ones(model):
        nn.init.ones_(model.norm.bias)
        return model

    study = changed_study(SortingStudy, start_from_ones)()
    task = train(study, tmp_path / "task", FAST | {"fast_path": "on"})
    assert "architecture" in read_content(task.final)
    assert torch.equal(SortingStudy().load_model(task.final)(TOKENS), study.built[0](TOKENS))


def test_scoring_does_not_change_a_model_that_has_dropout_or_batch_norm(tmp_path):
    study = changed_study(SortingStudy, CHANGES["dropout and batch norm"])()
    tasks = []
    for every in (0, 1):
        torch.manual_seed(0)
        settings = SORTING | {"max_iters": 3, "eval_every": every}
        tasks.append(train(study, tmp_path / str(every), settings))
    assert tasks[0].final.read_bytes() == tasks[1].final.read_bytes()


def test_weights_that_the_study_no_longer_builds_are_refused(tmp_path):
    study = changed_study(SortingStudy, CHANGES["extra parameter"])()
    task = train(study, tmp_path / "task", SORTING | {"max_iters": 1})
    with pytest.raises(InputError, match=r"does not fit.*gain"):
        changed_study(SortingStudy, CHANGES["forward hook"])().score(task.params, task)


@pytest.fixture
def final(tmp_path, load):
    """The checkpoint of a sweep whose model has learned to sort with its logits negated."""
    settings = SORTING | {"n_embd": 32, "batch_size": 32, "max_iters": 150, "regime": "fixed"}
    loaded = load(f"study: changed_models:NegatedSorting\nparams: {settings}")
    sweep = revise_sweep(SweepFolder(tmp_path, "mine"), None, loaded)
    write_sweep(sweep, is_revised=True)
    (folder := sweep.path_of(sweep.tasks[0])).mkdir(parents=True)
    return train(sweep.study, folder, settings).final


def test_a_file_is_loaded_by_its_sweeps_study_and_refused_elsewhere(final, tmp_path, monkeypatch):
    (link := tmp_path / "link.pt").symlink_to(final)
    for source in (("mine", 0), (final, None), (link, None)):
        assert lengen_hpc.load(*source)(TOKENS)[0, 3:].argmax(dim=-1).tolist() == [1, 2, 3]
        assert list(api.predict(*source, ["5 0 3"])) == [("0 3 5", "0 3 5")]

    copy = shutil.copy(final, tmp_path)
    with pytest.raises(InputError, match="Load the checkpoint from its sweep"):
        lengen_hpc.load(copy)
    with pytest.raises(InputError, match="Load the checkpoint from its sweep"):
        api.predict(copy, None, ["5 0 3"])

    monkeypatch.setitem(sys.modules, "changed_models", None)
    with pytest.warns(LengenWarning, match="cannot load the study"), pytest.raises(InputError):
        lengen_hpc.load(final)
