"""Loading the weights of an earlier run into a new model, to continue training from them.

The weights come from an earlier stage of the sweep, or from the file that `init_from` names.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lengen_hpc.errors import DamagedFileError, InputError
from lengen_hpc.formatting import first_few, listed
from lengen_hpc.sweep.study import Workspace
from lengen_hpc.training.checkpoints import read_content
from lengen_hpc.training.derived_tensors import (
    Build,
    State,
    are_close,
    constant_buffers,
    unsaved_draws,
    with_new_settings,
)
from lengen_hpc.training.params import TrainedParams
from lengen_hpc.training.positions import Learned
from lengen_hpc.training.starting_files import stored_checkpoint

ENCODING, TABLE = "positions.", "positions.weight"


class StartingWeights(NamedTuple):
    state: Mapping[str, Tensor]
    params: Mapping[str, Any]
    """The parameters that the weights were trained with. Empty if the file does not record them."""

    @classmethod
    def read(cls, path: Path) -> "StartingWeights":
        """Read weights from one of our checkpoints, or from a file that holds only a state dict."""
        content = read_content(path)
        state, params = content.get("model", content), content.get("params")
        if not (isinstance(state, dict) and all(map(torch.is_tensor, state.values()))):
            raise DamagedFileError(f"{path} holds neither a checkpoint nor a state_dict")
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise DamagedFileError(
                f"{path} holds weights that have diverged: some are NaN or infinite"
            )
        return cls(state, params if isinstance(params, dict) else {})


class Start(NamedTuple):
    """The checkpoint that a task starts from, instead of from random weights."""

    path: Path
    name: str
    """A label that is mixed into the task's seeds, so that the task does not draw the same
    training samples as the run that it continues."""


def start_of(params: TrainedParams, workspace: Workspace) -> Start | None:
    """Return the checkpoint that the task starts from, or None if it starts from random weights."""
    if start := start_from_parent(workspace):
        return start
    sha256 = params.init_sha256
    return Start(stored_checkpoint(workspace.inputs, sha256), sha256) if sha256 else None


def start_from_parent(workspace: Workspace) -> Start | None:
    """Return the final checkpoint of the previous stage, or None in the first stage."""
    # `previous` copies the earlier stage's folder. We only read, so a worker's original will do.
    previous: Path | None = getattr(workspace, "parent_folder", None) or workspace.previous
    if previous is None:
        return None
    if (path := next(previous.glob("Final_*.pt"), None)) is None:
        raise InputError(
            f"the earlier stage, {previous.name}, has no final checkpoint here; "
            "fetch the checkpoint with `pull --checkpoints`, or train that stage again with `redo`"
        )
    return Start(path, f"stage {workspace.stage}")


def load_weights(
    model: nn.Module,
    params: TrainedParams,
    weights: StartingWeights,
    build: Build,
) -> list[str]:
    """Load starting weights into a new model. Raise an InputError if some of them do not fit.

    Return notes for the user about whatever was not loaded unchanged, such as a position encoding
    that was replaced. `build` makes an untrained model from parameters.
    """
    initial, state, notes = model.state_dict(), dict(weights.state), []
    earlier_params, new_encoding = dict(weights.params), {}
    is_new_encoding = earlier_params.get("position", params.position) != params.position
    if is_new_encoding:
        dropped = [name for name in state if name.startswith(ENCODING)]
        state = {name: state[name] for name in state if name not in dropped}
        new_encoding = {name: initial[name] for name in initial if name.startswith(ENCODING)}
        not_loaded = f" Saved tensors not loaded: {first_few(dropped)}." if dropped else ""
        notes.append(f"The position encoding has changed, so it starts untrained.{not_loaded}")
    elif isinstance(getattr(model, "positions", None), Learned) and TABLE in state:
        table, saved_rows = initial[TABLE], state[TABLE]
        if table.shape[1:] == saved_rows.shape[1:] and len(saved_rows) < len(table):
            state[TABLE] = torch.cat([saved_rows.to(table), table[len(saved_rows) :]])
            # The added rows shift the random numbers of all weights that are drawn after them.
            # Those weights must not be taken to depend on `max_positions`.
            earlier_params["max_positions"] = params.max_positions

    if earlier_params:
        before = params.as_earlier(earlier_params)
        ignored_prefix = ENCODING if is_new_encoding else None
        _check_unsaved_draws(params, before.weights_and_data_seeds[0], build, ignored_prefix)
        state, rebuilt = with_new_settings(state, before, params, build)
        if rebuilt:
            notes.append(f"Recomputed these buffers for the new settings: {first_few(rebuilt)}.")
    else:
        notes += _complete_bare_state(state, constant_buffers(params, build))
    state |= new_encoding
    misfits = [
        f"{name} (saved: {_shape(state.get(name))}, model: {_shape(initial.get(name))})"
        for name in dict.fromkeys([*initial, *state])
        if _shape(state.get(name)) != _shape(initial.get(name))
    ]
    if misfits:
        raise InputError(f"the starting weights do not fit the model: {first_few(misfits)}")
    if untied := list(_tied_but_different(model, state)):
        raise InputError(
            f"the model ties {first_few(untied)}, but the starting weights have different values "
            "for these tensors. Only one value could be loaded. Tie them in the earlier run too"
        )
    model.load_state_dict(state)
    return notes


def _check_unsaved_draws(
    params: TrainedParams, earlier_seed: int, build: Build, ignored_prefix: str | None
) -> None:
    """Raise an InputError if the seed has changed, and the model has an unsaved random tensor.

    The new seed would redraw that tensor, although the saved weights were trained to work with it.
    """
    if earlier_seed == params.weights_and_data_seeds[0]:
        return
    lost = unsaved_draws(build(params), build(params.with_weights_seed(earlier_seed)))
    if ignored_prefix:
        lost = [name for name in lost if not name.startswith(ignored_prefix)]
    if lost:
        raise InputError(
            f"the model's tensor {first_few(lost)} is drawn from the seed and is not saved in "
            "checkpoints. With a new seed, it would differ from the tensor that the starting "
            "weights were trained with. Register it as a buffer, or keep the seed"
        )


def _complete_bare_state(state: dict[str, Tensor], constants: State) -> list[str]:
    """Add the model's missing constant buffers to `state`, and return a note that names them.

    `constants` holds the buffers that the model computes from its settings. Raise an InputError if
    `state` has a different value for one of them: the weights were then trained with other
    settings.
    """
    saved = [name for name in constants if name in state]
    if different := [name for name in saved if not are_close(state[name], constants[name])]:
        raise InputError(
            f"the saved buffer {first_few(different)} would overrule the value that the model "
            "computes from its settings; use the settings that the weights were trained with, or "
            "remove that buffer from the file"
        )
    missing = [name for name in constants if name not in state]
    if not missing:
        return []
    state |= {name: constants[name] for name in missing}
    return [f"Recomputed these buffers, which the checkpoint lacks: {first_few(missing)}."]


def _tied_but_different(model: nn.Module, state: State) -> Iterator[str]:
    """Yield the names of each group of tied weights whose values differ in the saved `state`."""
    names_of: dict[int, list[str]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        names_of.setdefault(tensor.data_ptr() or id(tensor), []).append(name)
    for first, *others in names_of.values():
        if any(not torch.equal(state[first], state[name]) for name in others):
            yield listed([first, *others])


def _shape(weights: Tensor | None) -> str:
    if weights is None:
        return "absent"
    return " x ".join(map(str, weights.shape)) or "a scalar"
