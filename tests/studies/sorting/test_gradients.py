import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.training.fast.folded.gradient import folded_gradient
from lengen_hpc.training.gradients import backpropagator, plain_gradient
from lengen_hpc.training.streams import stream
from lengen_hpc.training.trainer import Schedule, Trainer
from models import loss_and_gradients, random_model

ARCHITECTURES = [
    {"n_layers": layers, "use_mlp": mlp, "use_layernorm": norm}
    for layers, mlp, norm in itertools.product([1, 2, 3], [False, True], [False, True])
]
every_architecture = pytest.mark.parametrize(
    "architecture",
    ARCHITECTURES,
    ids=lambda options: "L{}-mlp{:d}-ln{:d}".format(*options.values()),
)


def assert_paths_agree(model, batch, micro_batch_size=None, **tolerances):
    fast = loss_and_gradients(folded_gradient, model, batch, micro_batch_size)
    plain = loss_and_gradients(plain_gradient, model, batch)
    torch.testing.assert_close(fast, plain, **{"rtol": 1e-9, "atol": 1e-11} | tolerances)


@every_architecture
@pytest.mark.parametrize("n_heads", [1, 2, 4])
@pytest.mark.parametrize("vocab_n", [9, 160], ids=["dense as on a GPU", "sparse"])
@pytest.mark.slow
def test_the_fast_path_gives_the_plain_loss_and_every_gradient(architecture, n_heads, vocab_n):
    model = random_model(vocab_size=vocab_n + 1, n_heads=n_heads, **architecture).double()
    for length, below, allow_duplicates in [
        (1, vocab_n, False),
        (9, vocab_n, False),
        (12, 5, True),
    ]:
        batch = Sorting(below, allow_duplicates).draw(length, 7, stream(length, "test"))
        assert_paths_agree(model, batch)
        assert_paths_agree(model, batch, micro_batch_size=3)


@pytest.mark.parametrize("architecture", ARCHITECTURES[:8], ids=str)
def test_in_float32_at_the_published_size_they_differ_only_by_rounding(architecture):
    model = random_model(vocab_size=129, n_embd=128, noise=0.02, **architecture)
    assert_paths_agree(model, Sorting(128).draw(8, 64, stream(0, "test")), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("changes", [{"mlp_ratio": 2}, {"block": "gpt2"}], ids=str)
@pytest.mark.parametrize("n_layers", [1, 2])
def test_the_paths_agree_for_another_mlp_width_or_initialization(changes, n_layers):
    model = random_model(n_layers=n_layers, **changes).double()
    assert_paths_agree(model, Sorting(9).draw(4, 7, stream(0, "test")))


def test_a_batch_too_large_for_the_cache_gives_the_same_in_chunks():
    model = random_model(vocab_size=129, n_layers=1, use_mlp=False).double()
    assert_paths_agree(model, Sorting(128).draw(4, 4001, stream(0, "test")))


def test_the_loss_stays_finite_when_an_answers_probability_rounds_to_zero():
    model = random_model(n_layers=1, use_mlp=False, use_layernorm=False, noise=3)
    batch = Sorting(9).draw(4, 7, stream(0, "test"))
    loss = folded_gradient(model, batch, None)
    assert loss > 200
    torch.testing.assert_close(loss, plain_gradient(model, batch, None))


@pytest.mark.parametrize("size", [1, 5, 8, 99])
def test_micro_batches_give_the_whole_batchs_loss_and_gradient(size):
    model, batch = random_model().double(), Sorting(9).draw(3, 16, stream(0, "test"))
    torch.testing.assert_close(
        loss_and_gradients(plain_gradient, model, batch, size),
        loss_and_gradients(plain_gradient, model, batch),
    )


class Waits(TorchDispatchMode):
    """Collects the operations that would make the CPU wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}:
            self.waits.append(operation)
        return operation(*args, **kwargs or {})


@every_architecture
@pytest.mark.parametrize("fast_path", [False, True])
def test_no_operation_of_a_step_reads_a_value_back(architecture, fast_path):
    model = random_model(**architecture)
    trainer = Trainer(model, Schedule(lr=1e-3, min_lr=0, warmup_iters=0, max_iters=9))
    add_gradient, rng = folded_gradient if fast_path else plain_gradient, stream(0, "test")
    step = backpropagator(model, lambda lengths: Sorting(9).draw(lengths[0], 4, rng), add_gradient)
    with Waits() as mode:
        loss = trainer.advance(lambda: step(range(3, 4)))
        assert mode.waits == []
        loss.item()
    assert len(mode.waits) == 1
