"""Saving and restoring a training loop, so that an interruption does not change its result."""

from __future__ import annotations

import io
import pickle
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch

from lengen_hpc.errors import LengenError, warn
from lengen_hpc.store.formats import FIRST_FORMAT, check_format
from lengen_hpc.store.upgrade import saves as upgrade
from lengen_hpc.training.global_rngs import global_rng_states, restore_global_rngs
from lengen_hpc.training.streams import stream

if TYPE_CHECKING:
    from lengen_hpc.sweep.study import Workspace

# What `weights_only` must allow to load numpy's numbers and numeric arrays.
NUMPY_GLOBALS: list[Any] = [
    *(np.float64().__reduce__()[0], np.empty(0).__reduce__()[0], np.ndarray, np.dtype),
    *{type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]},
]
UNSAVABLE = (pickle.PickleError, AttributeError, TypeError)


class Stateful(Protocol):
    """Anything with a `state_dict`, such as a model, an optimizer or a scheduler."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> object: ...


def resumable_steps(
    workspace: Workspace, count: int, /, **parts: Stateful | torch.Generator
) -> Iterator[int]:
    """Yield the steps from 1 to `count`, skipping those that an earlier attempt has saved.

    The `parts` and the global random generators of torch, numpy and Python are saved periodically
    between steps. After an interruption, they are restored before the first step is yielded.
    """
    yield from TrainingState(parts).steps(workspace, count, workspace.restore())


@dataclass(frozen=True)
class TrainingState:
    """Saves and restores models, optimizers and generators, with the global random state."""

    parts: Mapping[str, Stateful | torch.Generator]

    def steps(self, workspace: Workspace, count: int, saved: bytes | None) -> Iterator[int]:
        """Load the state `saved`, if any, and yield the remaining steps, saving between them."""
        finished = self.load(saved) if saved else 0
        for step in range(finished + 1, count + 1):
            yield step
            workspace.progress(step, count, partial(self.save, step))

    def save(self, step: int) -> bytes:
        parts = {
            name: (part.device.type, part.get_state())
            if isinstance(part, torch.Generator)
            else part.state_dict()
            for name, part in self.parts.items()
        }
        content = {
            "format": FIRST_FORMAT,
            "step": step,
            "parts": parts,
            "random": global_rng_states(),
        }
        try:
            return _encode(content)
        except UNSAVABLE:
            # Otherwise this would show only after the interruption, with all the work lost.
            for name, state in parts.items():
                _refuse_if_unsavable(name, state)
            raise

    def load(self, saved: bytes) -> int:
        """Restore the state from the bytes that `save` returned, and return the saved step."""
        content = _decode(saved, "cpu")
        check_format(Path("the resume checkpoint"), content.get("format"))
        step: int = content["step"]
        for name, part in self.parts.items():
            if not isinstance(part, torch.Generator):
                part.load_state_dict(content["parts"][name])
                continue
            # A generator that the save lacks has not been drawn from.
            device, state = content["parts"].get(name) or (part.device.type, part.get_state())
            if device != part.device.type:
                # CPUs and GPUs have different generators. Starting again would repeat samples.
                warn(
                    f"the random generator {name} was saved on {device} and now runs on "
                    f"{part.device.type}, so it resumes from a new seed"
                )
                state = stream(part.initial_seed(), f"from step {step}", part.device).get_state()
            part.set_state(state)
        restore_global_rngs(upgrade.rng_states(content["random"]))
        return step


def _encode(content: object) -> bytes:
    """Serialize `content`. Raise an error if `torch.load(weights_only=True)` cannot load it."""
    torch.save(content, buffer := io.BytesIO())
    saved = buffer.getvalue()
    _decode(saved, "meta")  # No tensor's data is read for this device.
    return saved


def _decode(saved: bytes, device: str) -> Any:
    # On exit, `safe_globals` removes its entries, even those that the task itself had allowed.
    allowed = torch.serialization.get_safe_globals()
    needed = [value for value in NUMPY_GLOBALS if value not in allowed]
    with torch.serialization.safe_globals(needed):
        return torch.load(io.BytesIO(saved), map_location=device, weights_only=True)


def _refuse_if_unsavable(name: str, state: object) -> None:
    try:
        _encode(state)
    except UNSAVABLE as error:
        culprit = re.search(r"GLOBAL (\S+)|but got <class '(.+?)'", str(error))
        cause = f"it holds a {culprit[1] or culprit[2]}" if culprit else str(error).splitlines()[0]
        raise LengenError(
            f"{name} cannot be saved in a form that loads safely: {cause}. Its state_dict must "
            "hold only tensors, numbers, text, and lists, tuples and dicts of these."
        ) from None
