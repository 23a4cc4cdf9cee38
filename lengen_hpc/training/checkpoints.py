"""Saving and loading trained models.

A checkpoint holds only tensors and plain values, so that loading one runs no code.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from lengen_hpc.errors import DamagedFileError, InputError
from lengen_hpc.store.files import atomic_file
from lengen_hpc.store.formats import FIRST_FORMAT, check_format
from lengen_hpc.training.architecture import Architecture, TransformerOptions
from lengen_hpc.training.transformer import Transformer
from lengen_hpc.training.unmodified import is_unmodified

LFS_POINTER = b"version https://git-lfs"
# A checkpoint has this key instead of "architecture", unless its model is the unmodified
# transformer.
CUSTOM_MODEL = "custom_model"


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    model: Transformer
    params: dict[str, Any]
    """The parameters that the model was trained with."""
    step: int
    loss: float | None
    """The last batch's loss; None if the run diverged, or was imported."""

    def content(self) -> dict[str, Any]:
        model_description: dict[str, Any] = {CUSTOM_MODEL: True}
        if is_unmodified(self.model):
            model_description = {"architecture": asdict(self.model.architecture)}
        return {
            "format": FIRST_FORMAT,
            **model_description,
            "model": {key: value.cpu() for key, value in self.model.state_dict().items()},
            "params": self.params,
            "step": self.step,
            "loss": self.loss,
        }


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    with atomic_file(path) as file:
        torch.save(checkpoint.content(), file)


def read_content(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise DamagedFileError(f"{path} is a Git LFS pointer; `git lfs pull` fetches the file")
        file.seek(0)
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # Bytes that are no checkpoint can raise nearly anything.
            raise DamagedFileError(
                f"{path} cannot be read: it is damaged, or holds objects other than tensors and "
                "plain values"
            ) from error
    if not isinstance(content, dict):
        raise DamagedFileError(f"{path} is not a checkpoint: it does not hold a dictionary")
    return content


def load_checkpoint(
    path: Path,
    device: torch.device | str = "cpu",
    build_model: Callable[[dict[str, Any]], Transformer | None] | None = None,
) -> Checkpoint:
    """Load a checkpoint file, and return it with its model on `device`.

    `build_model` takes the stored parameters, and returns the model to load the weights into. If
    `build_model` is None or returns None, the checkpoint must hold our own `Transformer`, with no
    changes by user code.
    """
    content = read_content(path)
    check_format(path, content.get("format"))
    model = build_model(content["params"]) if build_model else None
    if model is None or is_unmodified(model):
        if content.get(CUSTOM_MODEL):
            raise InputError(
                f"{path} holds a model that was changed by a study's build_model. Without that "
                "code, only the unmodified transformer can be built. Load the checkpoint from its "
                "sweep, with the code that trained it"
            )
        stored = _architecture(**content["architecture"])
        if model and (size := model.architecture.vocab_size) != stored.vocab_size:
            raise InputError(
                f"{path} was trained with a vocabulary of {stored.vocab_size} tokens, and its "
                f"problem now has {size}; restore the problem's vocab_size, or train the task "
                "again with `redo`"
            )
        model = Transformer(stored)
    try:
        model.load_state_dict(content["model"])
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} does not fit the model that its study builds: {cause}") from None
    return Checkpoint(
        model=model.to(device), params=content["params"], step=content["step"], loss=content["loss"]
    )


def _architecture(options: dict[str, Any] | None = None, **shape: Any) -> Architecture:
    return Architecture(**shape, options=TransformerOptions(**options or {}))
