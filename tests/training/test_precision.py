import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.training import devices, precision
from lengen_hpc.training.attention import softmax_attention
from lengen_hpc.training.devices import choose_device
from lengen_hpc.training.fast.folded.gradient import folded_gradient
from lengen_hpc.training.gradients import plain_gradient
from lengen_hpc.training.precision import training_in
from lengen_hpc.training.streams import stream
from lengen_hpc.training.tf32 import without_tf32
from models import loss_and_gradients, random_model
from recipes import SETTINGS, tiny_recipe

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
PATHS = [
    *((study, {}) for study in SETTINGS),
    ("algorithmic", {"fast_path": "off"}),
    ("sorting", {"fast_path": "on", "n_layers": 2, "use_mlp": True}),
    ("sorting", {"fast_path": "on", "n_layers": 1, "use_mlp": False}),
    ("charlm", {"model": "own_parts:Gru", "model.hidden": 6}),
]


@pytest.fixture
def native(monkeypatch):
    monkeypatch.setattr(precision, "has_bf16", lambda _: True)


class Products(TorchDispatchMode):
    """Collects the types of the matrices that are multiplied, in training and in scoring."""

    def __init__(self):
        super().__init__()
        self.types = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm):
            self.types.add(args[-1].dtype)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(("study", "changes"), PATHS, ids=str)
@pytest.mark.parametrize("asked", ["auto", "bf16"])
def test_a_cpu_trains_in_bf16_only_if_asked(study, changes, asked, tmp_path, native):
    recipe = tiny_recipe(study, tmp_path / "task", precision=asked, max_iters=2, **changes)
    training, scoring = Products(), Products()
    trainer, _, backpropagate = recipe.set_up()
    with training_in(asked, CPU), training:
        trainer.advance(lambda: backpropagate(recipe.params.train_lengths))
    with training_in(asked, CPU), scoring, torch.no_grad():
        recipe.evaluate(trainer.model.eval(), is_final=False)
    assert (torch.bfloat16 in training.types) == (asked == "bf16")
    assert torch.bfloat16 not in scoring.types
    assert {weights.dtype for weights in trainer.model.parameters()} == {torch.float32}


def test_the_loop_trains_in_the_precision_that_is_asked_for(tmp_path, native):
    with Products() as products:
        tiny_recipe("sorting", tmp_path / "task", precision="bf16", max_iters=1).train()
    assert torch.bfloat16 in products.types


@pytest.mark.parametrize("add_gradient", [plain_gradient, folded_gradient])
def test_a_gradient_in_bf16_is_near_the_exact_one(add_gradient, native):
    def gradient():
        found = loss_and_gradients(add_gradient, random_model(n_embd=32, noise=0.05), batch)
        return torch.cat([gradient.flatten() for gradient in found.values()][1:])

    batch = Sorting(9).draw(4, 32, stream(0, "test"))
    exact = gradient()
    with training_in("bf16", CPU):
        assert 1e-4 < torch.dist(gradient(), exact) / exact.norm() < 0.03


@pytest.mark.parametrize(("tokens", "uses_onednn"), [(8, False), (64, True)])
def test_only_a_large_head_has_onednn_for_its_gradient_in_bf16(tokens, uses_onednn):
    vectors = torch.randn(3, 2, 1, tokens, 128, generator=stream(0, "test")).bfloat16()
    mixed, seen = softmax_attention(*vectors.requires_grad_(), None, 0.0), []
    mixed.grad_fn.register_prehook(lambda _: seen.append(torch.backends.mkldnn.enabled))
    by_torch = functional.scaled_dot_product_attention(*vectors, is_causal=True)
    torch.testing.assert_close(
        *(torch.autograd.grad(output.square().sum(), vectors) for output in (mixed, by_torch))
    )
    assert seen == [uses_onednn]
    assert torch.backends.mkldnn.enabled


def test_only_a_value_that_is_asked_for_counts_in_the_identity():
    assert "precision" not in SortingParams(precision="auto").identity()
    for asked in ("fp32", "bf16"):
        assert SortingParams(precision=asked).identity()["precision"] == asked


@pytest.mark.parametrize(("asked", "expected"), [("auto", True), ("fp32", False), ("bf16", True)])
def test_a_gpu_trains_in_bf16_unless_told_not_to(asked, expected, native):
    with training_in(asked, CUDA):
        assert precision.uses_bf16(CUDA) == expected


@pytest.mark.parametrize(("asked", "expected"), [("auto", "high"), ("fp32", "highest")])
def test_fp32_on_a_gpu_is_not_tf32(asked, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with without_tf32():  # This restores the settings for the other tests.
        choose_device("cuda")
        assert torch.backends.cudnn.allow_tf32
        tiny_recipe("sorting", tmp_path / "task", device="cuda", precision=asked)
        assert torch.get_float32_matmul_precision() == expected


def test_no_model_on_a_gpu_takes_cudnns_attention(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    torch.backends.cuda.enable_cudnn_sdp(True)
    with without_tf32():
        choose_device("auto")
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("flags", "warnings"), [("avx2 avx512f", 1), ("avx512_bf16", 0), ("amx_bf16", 0), ("bf16", 0)]
)
def test_a_cpu_that_only_emulates_bf16_is_warned_of(
    flags, warnings, tmp_path, monkeypatch, recwarn
):
    (info := tmp_path / "cpuinfo").write_text(f"flags\t: fpu {flags} sse\n")
    monkeypatch.setattr(devices, "CPU_INFO", info)
    monkeypatch.setattr(precision, "cpu_features", devices.cpu_features.__wrapped__)
    monkeypatch.setattr(precision, "has_bf16", precision.has_bf16.__wrapped__)
    with training_in("auto", CPU), training_in("bf16", CPU):
        assert ["only emulates bf16" in str(warning.message) for warning in recwarn] == [
            True
        ] * warnings


def test_a_learned_bias_is_worked_out_in_float32():
    model, seen = random_model(position="fire"), []
    bias = model.positions.bias
    model.positions.bias = lambda *given: seen.append(bias(*given)) or seen[-1]
    with torch.autocast("cpu", dtype=torch.bfloat16):
        model(torch.zeros(1, 9, dtype=torch.long))
    assert torch.equal(seen[0], bias(torch.arange(9), 0))
