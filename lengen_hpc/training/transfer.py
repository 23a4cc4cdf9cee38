"""Starting a model from the weights of another run: an earlier stage's, or those of `init_from`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lengen_hpc.errors import DamagedFileError, InputError
from lengen_hpc.formatting import first_few
from lengen_hpc.sweep.study import Workspace
from lengen_hpc.training.checkpoints import read_content
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.positions import Learned
from lengen_hpc.training.starting_files import stored_checkpoint

ENCODING, TABLE = "positions.", "positions.weight"


class StartingWeights(NamedTuple):
    state: Mapping[str, Tensor]
    params: Mapping[str, Any]
    """Those that decided them, as far as that is known."""

    @classmethod
    def read(cls, path: Path) -> "StartingWeights":
        """Read a checkpoint of ours, or a bare `state_dict`."""
        content = read_content(path)
        state, params = content.get("model", content), content.get("params")
        if not (isinstance(state, dict) and all(map(torch.is_tensor, state.values()))):
            raise DamagedFileError(f"{path} holds neither a checkpoint nor a state_dict")
        if not all(each.isfinite().all() for each in state.values()):
            raise DamagedFileError(f"{path} holds weights that have diverged")
        return cls(state, params if isinstance(params, dict) else {})


class Start(NamedTuple):
    """Where a task's first weights are."""

    path: Path
    name: str
    """Differs along a chain, so that each run draws other samples than the one before."""


def start_of(params: TrainedParams, workspace: Workspace) -> Start | None:
    """Return None for a task that starts from random weights."""
    # A caller's own workspace need not know of stages.
    previous: Path | None = getattr(workspace, "previous", None)
    if previous is None:
        sha256 = params.init_sha256
        return Start(stored_checkpoint(workspace.inputs, sha256), sha256) if sha256 else None
    if (path := next(previous.glob("Final_*.pt"), None)) is None:
        raise InputError(
            f"the earlier stage, {previous.name}, has no final checkpoint here; "
            "`pull --checkpoints` brings it, and `redo` trains it again"
        )
    return Start(path, f"stage {workspace.stage}")


def load_weights(model: nn.Module, params: TrainedParams, weights: StartingWeights) -> None:
    """Load them, or raise an InputError that names those that do not fit.

    Another position encoding starts afresh. A longer table of positions keeps the rows it had.
    """
    own, given = model.state_dict(), dict(weights.state)
    encoding = getattr(model, "positions", None)
    if weights.params.get("position", params.position) != params.position:
        given = {name: each for name, each in given.items() if not name.startswith(ENCODING)}
        given |= {name: each for name, each in own.items() if name.startswith(ENCODING)}
    elif isinstance(encoding, Learned) and TABLE in given:
        table, rows = own[TABLE], given[TABLE]
        if table.shape[1:] == rows.shape[1:] and len(rows) < len(table):
            given[TABLE] = torch.cat([rows.to(table), table[len(rows) :]])
    misfits = [
        f"{name} ({_shape(given.get(name))} there, {_shape(own.get(name))} here)"
        for name in dict.fromkeys([*own, *given])
        if _shape(given.get(name)) != _shape(own.get(name))
    ]
    if misfits:
        raise InputError(f"the weights to start from do not fit the model: {first_few(misfits)}")
    model.load_state_dict(given)


def _shape(weights: Tensor | None) -> str:
    return "absent" if weights is None else " x ".join(map(str, weights.shape)) or "a number"
