"""Checks that a task's starting weights will fit the task's model. `submit` runs these checks.

Starting weights come from an earlier stage of the sweep, or from the file that `init_from` names.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from lengen_hpc.errors import InputError, LengenError
from lengen_hpc.formatting import format_value
from lengen_hpc.sweep.params import Conflict, hashable, is_seed
from lengen_hpc.training.params import TRAINING_FIELDS, TrainedParams

if TYPE_CHECKING:
    from torch import nn

# Starting weights are useless once one of these has changed, even if their shapes still agree.
MODEL_FIELDS = ("model", "n_layers", "n_embd", "n_heads", "mlp_ratio", "corpus_sha256")


class FitCheck:
    """Finds the reasons why a task's starting weights cannot be loaded into its model.

    It compares the parameters first. It builds models only if necessary, because building a model
    imports torch.
    """

    def __init__(self, build_model: Callable[[Any], nn.Module | None]) -> None:
        """`build_model` makes a model from parameters.

        It returns None if the model needs an input file that the sweep has not stored yet.
        """
        self._build_model = build_model
        self._cache: dict[object, list[Conflict]] = {}

    def conflicts(self, params: TrainedParams, previous: TrainedParams | None) -> list[Conflict]:
        source = _shape_params(previous) if previous else params.init_sha256
        key = hashable([_shape_params(params), source])
        if key not in self._cache:
            conflicts = self._with_stage(params, previous) if previous else self._with_file(params)
            self._cache[key] = list(conflicts)
        return self._cache[key]

    def _with_stage(self, params: TrainedParams, previous: TrainedParams) -> Iterator[Conflict]:
        before, after = _shape_params(previous), _shape_params(params)
        changed = tuple(name for name in before | after if before.get(name) != after.get(name))
        if mismatches := list(_model_mismatches(vars(previous), params)):
            for name, message in mismatches:
                yield Conflict((name.removesuffix("_sha256"),), message)
        elif changed and (model := self._build_model(previous)):
            from lengen_hpc.training.transfer import StartingWeights

            weights = StartingWeights(model.state_dict(), to_jsonable_python(previous.identity()))
            for message in self._loading_errors(params, weights):
                yield Conflict(changed, message)

    def _with_file(self, params: TrainedParams) -> Iterator[Conflict]:
        from lengen_hpc.training.transfer import StartingWeights

        fields, source = (params.our_name("init_from"),), str(params.starting_checkpoint)
        try:
            weights = StartingWeights.read(Path(source).expanduser())
        except LengenError as error:
            yield Conflict(fields, str(error))
            return
        messages = [message for _, message in _model_mismatches(weights.params, params)]
        for message in messages or self._loading_errors(params, weights):
            yield Conflict(fields, f"{source}: {message}")

    def _loading_errors(self, params: TrainedParams, weights: Any) -> Iterator[str]:
        from lengen_hpc.training.transfer import load_weights

        try:
            if model := self._build_model(params):
                load_weights(model, params.for_training(), weights, self._build_model)  # type: ignore[arg-type]
        except InputError as error:
            yield str(error)


def trained_with(params: TrainedParams) -> list[TrainedParams]:
    """Return the parameters that the `init_from` checkpoint was trained with, as a list of one.

    The list is empty if the checkpoint does not record its training lengths.
    """
    stored = _stored_params(str(params.starting_checkpoint), params.init_sha256)
    if params.field_names.longest not in stored:
        return []
    return [type(params).model_construct(**stored)]


@lru_cache
def _stored_params(source: str, sha256: str | None) -> Mapping[str, Any]:
    from lengen_hpc.training.transfer import StartingWeights

    try:
        return StartingWeights.read(Path(source).expanduser()).params
    except LengenError:  # `FitCheck` reports it.
        return {}


def _shape_params(params: TrainedParams) -> dict[str, Any]:
    """Return the parameters that may affect the names or shapes of the model's weights."""
    lengths = params.field_names.shortest, params.field_names.longest
    values = params.identity()
    return {
        name: value
        for name, value in values.items()
        if not (name.partition(".")[0] in TRAINING_FIELDS or name in lengths or is_seed(name))
    }


def _model_mismatches(
    before: Mapping[str, Any], params: TrainedParams
) -> Iterator[tuple[str, str]]:
    """Yield a name and an error message for each of MODEL_FIELDS that has changed.

    `before` holds the parameters of the starting weights, and `params` those of the new task.
    """
    after, unused = vars(params), params.unused()
    for name in MODEL_FIELDS:
        if name not in before or name not in after or name in unused or before[name] == after[name]:
            continue
        if name == "corpus_sha256":
            old, new = "another corpus", "this corpus's alphabet"
        else:
            old, new = (f"{name} = {format_value(values[name])}" for values in (before, after))
        message = (
            f"the starting weights were trained with {old}, and cannot fit {new}; keep the earlier "
            "value, or start from other weights"
        )
        yield name, message
