"""A problem's further inputs, such as coupled positions: checking them, and forming batches.

A problem's `inputs(prompt)` returns a dict. Each value is one number for the example, or a list
with an entry for each token from BOS on. In a batch, the lists are padded with 0.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lengen_hpc.errors import InputError
from lengen_hpc.problems.sequences import within

POSITIONS = "positions"
"""The input that goes to the position encoding. An entry may be a row, with a number per level."""
RESERVED_NAMES = ("self", "tokens", "start", "places")
"""A model's `forward` has other uses for these arguments."""
TYPES: dict[str, Any] = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float32}

Arrays = dict[str, NDArray[Any]]
"""The inputs by name: those of one example, or of a batch with a row for each example."""


def checked_inputs(returned: object) -> Arrays:
    """Convert what `inputs` returned for one prompt, or raise an InputError that says why not."""
    if not isinstance(returned, Mapping):
        raise InputError(
            f"it returned {returned!r:.60}, and must return a dict, such as "
            '{"positions": [0, 1, 2]}'
        )
    return {name: _checked_input(name, value) for name, value in returned.items()}


def _checked_input(name: object, value: Any) -> NDArray[Any]:
    if not (isinstance(name, str) and name.isidentifier()) or name in RESERVED_NAMES:
        raise InputError(
            f"an input is called {name!r}; give it a name that an argument can have, other than "
            f"{', '.join(RESERVED_NAMES)}"
        )
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.empty(0)
    kind = array.dtype.kind
    if name != POSITIONS:
        if kind not in TYPES or array.ndim > 1 or not array.size:
            problem = "must be one number, or a list with a number for each token"
        elif kind == "f" and not np.isfinite(array).all():
            problem = "must not hold NaN or infinity"
        else:
            return array.astype(TYPES[kind])
    elif array.ndim not in (1, 2) or not array.size:
        problem = "must be a list with a number for each token, or with equally long rows"
    elif kind not in "iu":
        problem = "must hold whole numbers"
    elif array.min() < 0:
        problem = f"has the negative position {array.min()}; positions start at 0"
    else:
        return array.astype(np.int64)
    raise InputError(f"the input {name} is {value!r:.60}, and {problem}")


def layout(inputs: Arrays) -> dict[str, tuple[Any, ...]]:
    """Return what must be the same in the inputs of all examples: the names, types and shapes."""
    return {name: (array.dtype, array.ndim, array.shape[1:]) for name, array in inputs.items()}


def describe_input(array: NDArray[Any] | None) -> str:
    """Describe the type and the shape of one example's input, as in `a list of int`."""
    if array is None:
        return "missing"
    kind = {"b": "bool", "i": "int", "f": "float"}[array.dtype.kind]
    if array.ndim == 2:
        return f"a list of rows of {array.shape[1]}"
    return f"a list of {kind}" if array.ndim else f"one {kind}"


def batched_inputs(examples: Sequence[Arrays]) -> Arrays:
    """Join the inputs of some examples. An input is left out unless all have it, in one layout."""
    first, *others = map(layout, examples)
    shared = [name for name in first if all(other.get(name) == first[name] for other in others)]
    return {name: _stacked([example[name] for example in examples]) for name in shared}


def _stacked(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    if arrays[0].ndim == 0:
        return np.array(arrays)
    entries, is_filled = np.concatenate(arrays), within(np.array(list(map(len, arrays))))
    stacked = np.zeros((*is_filled.shape, *entries.shape[1:]), entries.dtype)
    stacked[is_filled] = entries
    return stacked
