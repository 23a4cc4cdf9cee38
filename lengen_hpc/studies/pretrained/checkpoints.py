"""Saving and loading what a task has added to a pretrained model.

A checkpoint has all weights, a LoRA's weights, or none. In the last two cases it may build on the
checkpoints of earlier stages, which it names by their paths and hashes.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, cast

from lengen_hpc.errors import InputError
from lengen_hpc.store.formats import check_format
from lengen_hpc.store.weights import require_weights
from lengen_hpc.studies.pretrained.language_model import LanguageModel
from lengen_hpc.studies.pretrained.params import PretrainedParams
from lengen_hpc.training.checkpoints import Checkpoint, read_content
from lengen_hpc.training.starting_files import checkpoint_hash

EARLIER = "earlier_checkpoints"


@dataclass(frozen=True, kw_only=True)
class TunedCheckpoint(Checkpoint):
    earlier: Sequence[Mapping[str, str]]
    """The checkpoints to load first, oldest first, as `references` describes them."""

    def content(self) -> dict[str, Any]:
        return super().content() | {EARLIER: list(self.earlier)}


def references(paths: Sequence[Path], folder: Path) -> list[dict[str, str]]:
    """Describe checkpoints for another one in `folder`, so that the sweep can be moved."""
    return [
        {"path": os.path.relpath(path, folder), "sha256": checkpoint_hash(str(path))}
        for path in paths
    ]


def load_tuned(path: Path, params: PretrainedParams) -> Checkpoint:
    """Load a checkpoint's model on the CPU."""
    content = read_checkpoint(path)
    earlier_paths, model = _earlier_paths(path, content), LanguageModel(params)
    for tuned in chain(map(read_checkpoint, earlier_paths), [content] if content["model"] else []):
        if rank := tuned["params"]["lora_rank"]:
            model.add_lora(rank, tuned["params"]["lora_alpha"])
        model.load_state_dict(tuned["model"])
    stored = {key: content[key] for key in ("params", "step", "loss")}
    return Checkpoint(model=cast(Any, model), **stored)


def weight_files(path: Path) -> list[Path]:
    """Return the checkpoints whose weights make up the model at `path`, oldest first."""
    content = read_checkpoint(path)
    return _earlier_paths(path, content) + ([path] if content["model"] else [])


def read_checkpoint(path: Path) -> dict[str, Any]:
    content = read_content(path)
    check_format(path, content.get("format"))
    if EARLIER not in content:
        raise InputError(f"{path} is not a checkpoint of the pretrained study")
    return content


def _earlier_paths(path: Path, content: Mapping[str, Any]) -> list[Path]:
    paths = []
    for reference in content[EARLIER]:
        earlier = Path(os.path.normpath(path.parent / reference["path"]))
        require_weights([earlier.parent], path.name)
        if not earlier.is_file() or checkpoint_hash(str(earlier)) != reference["sha256"]:
            raise InputError(
                f"{path.name} builds on the weights in {earlier}, which are missing or have "
                "changed; fetch them with `pull --checkpoints`, or train again with `redo`"
            )
        paths.append(earlier)
    return paths
