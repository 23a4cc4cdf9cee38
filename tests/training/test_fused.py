"""The compiled loops of `fused.c`, against torch's."""

import itertools
import math

import pytest
import torch

from lengen_hpc.snapshot.frozen import package_files
from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.training.fast import compiler, gelu
from lengen_hpc.training.fast.folded import fused
from lengen_hpc.training.fast.folded.gradient import folded_gradient
from lengen_hpc.training.fast.packed import attention
from lengen_hpc.training.fast.packed.gradient import packed_gradient
from lengen_hpc.training.gradients import plain_gradient
from lengen_hpc.training.streams import stream
from models import loss_and_gradients, random_model, scattered_batch

pytestmark = pytest.mark.slow
EVERY_LOOP = {"mix", "attend", "gelu", "rms_norm", "cross_entropy"}


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Fuse even the smallest tensors, and collect the names of the loops that run."""
    if compiler.library() is None:
        pytest.skip("needs a C compiler")
    names = set()
    monkeypatch.setattr(compiler, "FEWEST_ELEMENTS", 0)
    for module in (fused, gelu, attention):
        monkeypatch.setattr(
            module, "call", lambda name, *rest: names.add(name) or compiler.call(name, *rest)
        )
    return names


def model_and_batch(length=5, **changes):
    model = random_model(**{"vocab_size": 13, "n_embd": 32, "noise": 0.1} | changes)
    return model, Sorting(12, allow_duplicates=True).draw(length, 7, stream(0, "test"))


@pytest.mark.parametrize(
    ("n_layers", "use_mlp", "use_layernorm", "n_heads"),
    list(itertools.product([1, 2, 3], [False, True], [False, True], [1, 2])),
)
def test_they_give_the_plain_loss_and_every_gradient(n_layers, use_mlp, use_layernorm, n_heads):
    shape = {"n_layers": n_layers, "use_mlp": use_mlp, "use_layernorm": use_layernorm}
    for length in (1, 4, 7):
        model, batch = model_and_batch(length, n_heads=n_heads, **shape)
        fast = loss_and_gradients(folded_gradient, model, batch, 4)
        fast = {name: gradient.double() for name, gradient in fast.items()}
        exact = loss_and_gradients(plain_gradient, model.double(), batch)
        torch.testing.assert_close(fast, exact, rtol=1e-4, atol=3e-6)


def test_a_model_with_two_layers_uses_every_loop_and_one_that_is_all_tables_none(calls):
    folded_gradient(*model_and_batch(n_layers=1, use_mlp=False), None)
    assert not calls
    folded_gradient(*model_and_batch(), None)
    assert {name.removesuffix("_backward") for name in calls} == EVERY_LOOP


@pytest.mark.parametrize("n_layers", [1, 2])
@pytest.mark.parametrize(
    ("changes", "longest", "is_fused"),
    [
        ({"n_heads": 1}, 1, True),
        ({"n_heads": 1}, 40, True),
        ({"n_heads": 2, "position": "rope", "block": "geglu"}, 40, True),
        ({"n_heads": 2}, attention.MOST_KEYS, True),
        ({"n_heads": 2}, attention.MOST_KEYS + 1, False),
        ({"n_heads": 2, "position": "alibi"}, 40, False),
        ({"n_heads": 4}, 40, True),
        ({"n_heads": 4, "position": "rope"}, 130, True),
        ({"n_heads": 8}, 40, False),
    ],
    ids=str,
)
def test_the_packed_path_gives_them_too(calls, n_layers, changes, longest, is_fused):
    model = random_model(n_embd=64, n_layers=n_layers, noise=0.1, **changes)
    batch = scattered_batch(0, 5, longest)
    batch.is_scored[0, -1] = True
    fast = loss_and_gradients(packed_gradient, model, batch)
    assert ("attend_packed_backward" in calls) == is_fused
    exact = loss_and_gradients(plain_gradient, model.double(), batch)
    torch.testing.assert_close(fast, exact, rtol=1e-4, atol=3e-6, check_dtype=False)


def test_the_gelu_holds_far_from_zero():
    x = torch.tensor([-1e4, -90, -12, -3, 0, 1e-20, 3, 1e4]).repeat(1, 4).requires_grad_()
    ours = gelu.FusedGelu.apply(x.clone(), torch.zeros(32))
    theirs = torch.nn.functional.gelu(x, approximate="tanh")
    slopes = [torch.autograd.grad(output.sum(), x)[0] for output in (ours, theirs)]
    torch.testing.assert_close((ours, slopes[0]), (theirs, slopes[1]))


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_weight_that_has_diverged_shows_in_the_loss(value):
    for name in ("0.attention.qkv", "0.mlp.hidden", "1.attention.qkv", "1.mlp.output"):
        model, batch = model_and_batch()
        model.get_parameter(f"blocks.{name}.weight").data[0, 0] = value
        assert not folded_gradient(model, batch, None).isfinite(), name


def test_a_loop_gives_the_same_bits_with_any_number_of_threads():
    def gradients(threads):
        rng = stream(0, "test")
        weights, table = (
            torch.randn(shape, generator=rng, requires_grad=True) for shape in [(90, 5), (9, 96)]
        )
        own, keys = (torch.randint(9, (30, n), generator=rng) for n in (3, 4))
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            mixed = fused.mix(weights, table, own, keys)
            return torch.autograd.grad(mixed, (weights, table), mixed)
        finally:
            torch.set_num_threads(before)

    torch.testing.assert_close(gradients(1), gradients(5), rtol=0, atol=0)


def test_an_index_beyond_a_table_is_an_error_and_reads_no_memory():
    with pytest.raises(IndexError, match="from 0 to 4 do not fit 4"):
        fused.cross_entropy_(torch.zeros(2, 4), torch.tensor([0, 4]))


@pytest.mark.parametrize("command", ["no-such-compiler", "false"])
def test_a_node_with_no_compiler_warns_and_trains(command, calls, monkeypatch):
    expected = loss_and_gradients(folded_gradient, *model_and_batch())
    calls.clear()
    monkeypatch.setenv("CC", command)
    with pytest.warns(Warning, match=f"slower without a C compiler.*{command} does not work"):
        library = compiler.library.__wrapped__()
    monkeypatch.setattr(compiler, "library", lambda: library)
    torch.testing.assert_close(loss_and_gradients(folded_gradient, *model_and_batch()), expected)
    assert not calls


def test_a_folder_from_which_nothing_can_be_loaded_is_not_blamed_on_the_compiler(monkeypatch):
    monkeypatch.setenv("CC", "true")
    with pytest.warns(Warning, match="cannot be loaded.*noexec, set TMPDIR"):
        assert compiler.library.__wrapped__() is None


def test_a_sweeps_snapshot_has_the_source():
    assert package_files()["lengen_hpc/training/fast/fused.c"] == compiler.SOURCE.read_bytes()
