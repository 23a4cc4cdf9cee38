import io
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.training.checkpoints import load_checkpoint
from lengen_hpc.training.devices import choose_device
from lengen_hpc.training.eager import eager
from lengen_hpc.training.resuming import TrainingState, resumable_steps
from lengen_hpc.training.trainer import Schedule, Trainer
from workspaces import Workspace

PUBLISHED = Schedule(lr=1e-4, min_lr=1e-6, warmup_iters=400, max_iters=40_000)


@pytest.mark.parametrize(
    ("step", "rate"),
    [(0, 1e-4 / 401), (399, 4e-2 / 401), (400, 1e-4), (20_200, 5.05e-5), (39_999, 1e-6)],
)
def test_the_rate_follows_the_published_schedule(step, rate):
    assert PUBLISHED.rate(step) == pytest.approx(rate, rel=1e-6)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_an_eager_optimizer_takes_the_steps_of_torchs_own(kind):
    def trained(kind):
        weights = torch.arange(3.0, requires_grad=True)
        optimizer = kind([weights], lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            weights.square().sum().backward()
            optimizer.step()
        return weights, optimizer.state_dict()["state"]

    torch.testing.assert_close(trained(eager(kind)), trained(kind), rtol=0, atol=0)


@pytest.mark.slow
def test_training_and_resuming_do_not_import_torchs_compiler():
    code = """
import sys, torch
import lengen_hpc.training.recipe
from lengen_hpc.training.trainer import Schedule, Trainer
schedule = Schedule(lr=1, min_lr=0, warmup_iters=0, max_iters=2)
trainer = Trainer(torch.nn.Linear(1, 1), schedule, clip_norm=1)
trainer.advance(lambda: trainer.model(torch.ones(1)).backward())
trainer.load_state_dict(trainer.state_dict())
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_each_step_takes_its_scheduled_rate_and_decays_no_weight():
    model = torch.nn.Linear(1, 1, bias=False).double()
    trainer, start = Trainer(model, PUBLISHED), model.weight.item()
    for _ in range(3):
        trainer.advance(model.weight.sum().backward)
    # Under a constant gradient, Adam moves by exactly the rate.
    assert start - model.weight.item() == pytest.approx(6e-4 / 401, rel=1e-5)


def test_matrices_decay_and_biases_do_not():
    model = torch.nn.Linear(1, 1).double()
    before = [weights.item() for weights in model.parameters()]
    trainer = Trainer(model, Schedule(lr=0.1, min_lr=0.1, warmup_iters=0, max_iters=9), 0.5)
    trainer.advance((0 * model(torch.ones(1).double())).sum().backward)
    assert [model.weight.item(), model.bias.item()] == pytest.approx([0.95 * before[0], before[1]])


def test_the_gradient_is_clipped_to_its_norm():
    model = torch.nn.Linear(1, 1)
    Trainer(model, PUBLISHED, clip_norm=1).advance(
        (3 * model.weight + 4 * model.bias).sum().backward
    )
    assert [model.weight.grad.item(), model.bias.grad.item()] == pytest.approx([0.6, 0.8])


def test_resumable_steps_restore_their_parts_and_every_global_generator(tmp_path):
    def run(workspace, seed):
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(seed)
        model, own = torch.nn.Linear(1, 1), torch.Generator().manual_seed(seed)
        optimizer, seen = torch.optim.Adam(model.parameters()), []
        for step in resumable_steps(workspace, 4, model=model, optimizer=optimizer, own=own):
            noise = (
                random.random() + np.random.rand() + torch.rand(1) + torch.rand(1, generator=own)
            )
            optimizer.zero_grad()
            model(noise).backward()
            optimizer.step()
            seen.append((step, model.weight.item(), noise.item()))
        return seen

    whole = run(first := Workspace(tmp_path), seed=1)
    assert [step for step, *_ in whole] == [1, 2, 3, 4]
    assert run(Workspace(tmp_path, first.states[1]), seed=2) == whole[1:]


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_a_checkpoint_runs_no_code(tmp_path):
    torch.save({"format": 1, "model": Payload(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(DamagedFileError, match=r"model\.pt"):
        load_checkpoint(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_an_error():
    assert choose_device("auto").type == "cpu"
    with pytest.raises(RuntimeError, match="torch sees no GPU"):
        choose_device("cuda")


def test_a_resume_checkpoint_runs_no_code(tmp_path):
    torch.save({"format": 1, "model": Payload(tmp_path / "ran")}, buffer := io.BytesIO())
    with pytest.raises(pickle.UnpicklingError):
        TrainingState({}).load(buffer.getvalue())
    assert not (tmp_path / "ran").exists()
