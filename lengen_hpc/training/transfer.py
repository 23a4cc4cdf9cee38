"""Starting a model from the weights of another run: an earlier stage's, or those of `init_from`."""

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
    # We only read, and so need no copy. A caller's own workspace need not know of stages.
    previous: Path | None = getattr(workspace, "parent_folder", None)
    previous = previous or getattr(workspace, "previous", None)
    if previous is None:
        sha256 = params.init_sha256
        return Start(stored_checkpoint(workspace.inputs, sha256), sha256) if sha256 else None
    if (path := next(previous.glob("Final_*.pt"), None)) is None:
        raise InputError(
            f"the earlier stage, {previous.name}, has no final checkpoint here; "
            "`pull --checkpoints` brings it, and `redo` trains it again"
        )
    return Start(path, f"stage {workspace.stage}")


def load_weights(
    model: nn.Module,
    params: TrainedParams,
    weights: StartingWeights,
    build: Build,
) -> list[str]:
    """Load them into a new model, or raise an InputError that names those that do not fit.

    Return a sentence for each part that is not taken as it was saved. `build` makes the untrained
    model of any parameters.
    """
    own, given, notes = model.state_dict(), dict(weights.state), []
    earlier, afresh = dict(weights.params), {}
    if is_new_encoding := earlier.get("position", params.position) != params.position:
        dropped = [name for name in given if name.startswith(ENCODING)]
        given = {name: given[name] for name in given if name not in dropped}
        afresh = {name: own[name] for name in own if name.startswith(ENCODING)}
        without = f", without {first_few(dropped)}" if dropped else ""
        notes.append(f"The position encoding is another, and starts afresh{without}.")
    elif isinstance(getattr(model, "positions", None), Learned) and TABLE in given:
        table, rows = own[TABLE], given[TABLE]
        if table.shape[1:] == rows.shape[1:] and len(rows) < len(table):
            given[TABLE] = torch.cat([rows.to(table), table[len(rows) :]])
            # Or the rows that are added would look like a change of every weight drawn later.
            earlier["max_positions"] = params.max_positions

    if earlier:
        before = params.as_earlier(earlier)
        _check_unsaved_draws(
            params, before.weights_and_data_seeds[0], build, ENCODING if is_new_encoding else None
        )
        given, rebuilt = with_new_settings(given, before, params, build)
        if rebuilt:
            notes.append(f"Built anew for the changed settings: {first_few(rebuilt)}.")
    else:
        notes += _complete_bare_state(given, constant_buffers(params, build))
    given |= afresh
    misfits = [
        f"{name} ({_shape(given.get(name))} there, {_shape(own.get(name))} here)"
        for name in dict.fromkeys([*own, *given])
        if _shape(given.get(name)) != _shape(own.get(name))
    ]
    if misfits:
        raise InputError(f"the weights to start from do not fit the model: {first_few(misfits)}")
    if untied := list(_tied_but_different(model, given)):
        raise InputError(
            f"the model ties {first_few(untied)}, which differ in the weights to start from, so "
            "all but one would be lost; tie them in the earlier run too"
        )
    model.load_state_dict(given)
    return notes


def _check_unsaved_draws(
    params: TrainedParams, earlier_seed: int, build: Build, new_part: str | None
) -> None:
    """Refuse another seed if the weights were trained with a random tensor that they lack."""
    if earlier_seed == params.weights_and_data_seeds[0]:
        return
    drawn = unsaved_draws(build(params), build(params.with_weights_seed(earlier_seed)))
    if lost := [name for name in drawn if not (new_part and name.startswith(new_part))]:
        raise InputError(
            f"{first_few(lost)} is drawn from the seed and is not saved, so another seed would "
            "replace what the weights were trained with; register it as a buffer, or keep the seed"
        )


def _complete_bare_state(given: dict[str, Tensor], constants: State) -> list[str]:
    """A bare `state_dict` does not tell its settings, but its constant buffers may betray them."""
    saved = [name for name in constants if name in given]
    if others := [name for name in saved if not are_close(given[name], constants[name])]:
        raise InputError(
            f"its {first_few(others)} would overrule what the model's settings give; set the "
            "values that it was trained with, or remove those buffers from the file"
        )
    lacking = [name for name in constants if name not in given]
    given |= {name: constants[name] for name in lacking}
    return [f"Built anew, since the file has none: {first_few(lacking)}."] if lacking else []


def _tied_but_different(model: nn.Module, given: State) -> Iterator[str]:
    """Yield each group of names that are one tensor in the model, and several in `given`."""
    names_of: dict[int, list[str]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        names_of.setdefault(tensor.data_ptr() or id(tensor), []).append(name)
    for first, *others in names_of.values():
        if any(not torch.equal(given[first], given[name]) for name in others):
            yield listed([first, *others])


def _shape(weights: Tensor | None) -> str:
    return "absent" if weights is None else " x ".join(map(str, weights.shape)) or "a number"
