import io
import pickle
from pathlib import Path

import pytest
import torch

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.training.checkpoints import load_checkpoint
from lengen_hpc.training.devices import choose_device
from lengen_hpc.training.resuming import TrainingState
from lengen_hpc.training.trainer import Schedule, Trainer

PUBLISHED = Schedule(lr=1e-4, min_lr=1e-6, warmup_iters=400, max_iters=40_000)


@pytest.mark.parametrize(
    ("step", "rate"),
    [(0, 1e-4 / 401), (399, 4e-2 / 401), (400, 1e-4), (20_200, 5.05e-5), (39_999, 1e-6)],
)
def test_the_rate_follows_the_published_schedule(step, rate):
    assert PUBLISHED.rate(step) == pytest.approx(rate, rel=1e-6)


def test_each_step_takes_its_scheduled_rate_and_decays_no_weight():
    model = torch.nn.Linear(1, 1, bias=False).double()
    trainer, start = Trainer(model, PUBLISHED), model.weight.item()
    for _ in range(3):
        trainer.advance(model.weight.sum().backward)
    # Under a constant gradient, Adam moves by exactly the rate.
    assert start - model.weight.item() == pytest.approx(6e-4 / 401, rel=1e-5)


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
        TrainingState(Trainer(torch.nn.Linear(1, 1), PUBLISHED), {}).load(buffer.getvalue())
    assert not (tmp_path / "ran").exists()
