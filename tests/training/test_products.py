"""The choice between MKL and oneDNN. The tests force each library, whatever the CPU."""

from contextlib import nullcontext

import pytest
import torch
from torch.nn import functional

from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.training.fast import compiler, products
from lengen_hpc.training.fast.folded.gradient import folded_gradient
from lengen_hpc.training.fast.packed.gradient import packed_gradient
from lengen_hpc.training.gradients import plain_gradient
from lengen_hpc.training.streams import stream
from models import loss_and_gradients, random_model, scattered_batch

PATHS = {
    "folded": (folded_gradient, Sorting(9).draw(4, 100, stream(0, "test"))),
    "packed": (packed_gradient, scattered_batch(0, 60, 30)),
}


@pytest.fixture(params=["MKL", "oneDNN"])
def library(request, monkeypatch):
    monkeypatch.setattr(products, "onednn_is_faster", lambda: request.param == "oneDNN")
    monkeypatch.setattr(compiler, "library", lambda: None)
    return request.param


@pytest.mark.parametrize("many_weights", [products.MANY_WEIGHTS, 1])
@pytest.mark.parametrize("rows", [1, 9, products.ROW_STEP, 2 * products.ROW_STEP + 7, 775])
@pytest.mark.parametrize("bias_dimensions", [0, 1, 2])
def test_linear_has_the_precision_of_float32(
    library, rows, bias_dimensions, many_weights, monkeypatch
):
    monkeypatch.setattr(products, "MANY_WEIGHTS", many_weights)
    monkeypatch.setattr(products, "MULTIPLICATIONS_A_BLOCK", 1)  # 775 rows make two blocks.
    rng = stream(0, "test")
    shapes = [(rows, 64), (80, 64)]
    if bias_dimensions:
        shapes.append((rows, 80)[-bias_dimensions:])
    given = [torch.randn(shape, generator=rng, requires_grad=True) for shape in shapes]
    gradient = torch.randn(rows, 80, generator=rng)
    found = products.linear(*given)
    exact = functional.linear(*(tensor.double() for tensor in given))
    torch.testing.assert_close(
        (found, *torch.autograd.grad(found, given, gradient)),
        (exact.float(), *torch.autograd.grad(exact, given, gradient.double())),
        rtol=0,
        atol=2e-4,  # bf16 would be off by 0.1.
    )


@pytest.mark.parametrize("path", PATHS)
def test_each_path_gives_the_plain_gradient_and_the_same_bits_again(library, path):
    (add_gradient, batch), model = PATHS[path], random_model(n_embd=64, noise=0.1)
    before = torch.backends.mkldnn.matmul.fp32_precision
    found, again = (loss_and_gradients(add_gradient, model, batch) for _ in range(2))
    torch.testing.assert_close(found, again, rtol=0, atol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == before
    exact = loss_and_gradients(plain_gradient, model.double(), batch)
    torch.testing.assert_close(found, exact, rtol=1e-4, atol=3e-6, check_dtype=False)


@pytest.mark.skipif(not products.onednn_is_faster(), reason="needs an AMD CPU with AVX-512")
@pytest.mark.parametrize("path", PATHS)
def test_the_products_do_go_to_the_library_that_is_chosen(library, path, capfd):
    add_gradient, batch = PATHS[path]
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        add_gradient(random_model(n_embd=64), batch, None)
    assert (",matmul," in capfd.readouterr().out) == (library == "oneDNN")


def test_a_library_that_rounds_to_bf16_is_detected():
    assert products.keeps_float32(nullcontext())
    assert not products.keeps_float32(torch.autocast("cpu", torch.bfloat16))


@pytest.mark.parametrize(
    ("features", "expected"),
    [("AuthenticAMD avx512f", True), ("AuthenticAMD avx2", False), ("GenuineIntel avx512f", False)],
)
def test_the_kind_of_cpu_decides(monkeypatch, features, expected):
    monkeypatch.setattr(products, "cpu_features", lambda: frozenset(features.split()))
    assert products.onednn_is_faster() == expected
