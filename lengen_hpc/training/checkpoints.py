"""A model on disk, in tensors and plain values alone, so that loading it runs no code."""

import pickle
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.store.atomic import atomic_file
from lengen_hpc.store.formats import FORMAT, check_format
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.transformer import Transformer


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    model: Transformer
    params: dict[str, Any]
    """The parameters that decided the weights."""
    step: int
    loss: float | None
    """Of the last batch; None if the run diverged."""


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    content = {
        "format": FORMAT,
        "architecture": asdict(checkpoint.model.architecture),
        "model": {key: value.cpu() for key, value in checkpoint.model.state_dict().items()},
        "params": checkpoint.params,
        "step": checkpoint.step,
        "loss": checkpoint.loss,
    }
    with atomic_file(path) as file:
        torch.save(content, file)


def load_checkpoint(path: Path, device: torch.device | str = "cpu") -> Checkpoint:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise DamagedFileError(f"{path} is damaged: torch cannot read it") from error
    check_format(path, content.get("format"))
    model = Transformer(Architecture(**content["architecture"]))
    model.load_state_dict(content["model"])
    return Checkpoint(
        model=model.to(device), params=content["params"], step=content["step"], loss=content["loss"]
    )
