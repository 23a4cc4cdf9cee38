"""Checking at `submit` the weights that a task starts from: their shapes, and their lengths."""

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

# Other weights mean nothing once one of these has changed, whether or not their shapes agree.
MODEL_FIELDS = ("model", "n_layers", "n_embd", "n_heads", "mlp_ratio", "corpus_sha256")


class FitCheck:
    """Builds the two models only where their parameters leave a doubt, since that needs torch."""

    def __init__(self, build_model: Callable[[Any], nn.Module | None]) -> None:
        """`build_model` gives None for a model that needs inputs which are not stored yet."""
        self._build_model = build_model
        self._known: dict[object, list[Conflict]] = {}

    def conflicts(self, params: TrainedParams, previous: TrainedParams | None) -> list[Conflict]:
        shape = _shape_of(params)
        key = hashable([shape, _shape_of(previous) if previous else params.init_sha256])
        if key not in self._known:
            found = self._of_stage(params, previous) if previous else self._of_file(params)
            self._known[key] = list(found)
        return self._known[key]

    def _of_stage(self, params: TrainedParams, previous: TrainedParams) -> Iterator[Conflict]:
        before, after = _shape_of(previous), _shape_of(params)
        changed = tuple(name for name in before | after if before.get(name) != after.get(name))
        if found := list(_other_model(vars(previous), params)):
            yield from (Conflict((name.removesuffix("_sha256"),), text) for name, text in found)
        elif changed and (model := self._build_model(previous)):
            from lengen_hpc.training.transfer import StartingWeights

            weights = StartingWeights(model.state_dict(), to_jsonable_python(previous.identity()))
            yield from (Conflict(changed, text) for text in self._misfits(params, weights))

    def _of_file(self, params: TrainedParams) -> Iterator[Conflict]:
        from lengen_hpc.training.transfer import StartingWeights

        fields, source = (params.our_name("init_from"),), str(params.starting_checkpoint)
        try:
            weights = StartingWeights.read(Path(source).expanduser())
        except LengenError as error:
            yield Conflict(fields, str(error))
            return
        texts = [text for _, text in _other_model(weights.params, params)]
        for text in texts or self._misfits(params, weights):
            yield Conflict(fields, f"{source}: {text}")

    def _misfits(self, params: TrainedParams, weights: Any) -> Iterator[str]:
        from lengen_hpc.training.transfer import load_weights

        try:
            if model := self._build_model(params):
                load_weights(model, params.for_training(), weights, self._build_model)  # type: ignore[arg-type]
        except InputError as error:
            yield str(error)


def trained_with(params: TrainedParams) -> list[TrainedParams]:
    """Return the run that `init_from` is of, or none if its file does not tell its lengths."""
    stored = _stored_params(str(params.starting_checkpoint), params.init_sha256)
    kind = type(params)
    return [kind.model_construct(**stored)] if kind.field_names.longest in stored else []


@lru_cache
def _stored_params(source: str, sha256: str | None) -> Mapping[str, Any]:
    from lengen_hpc.training.transfer import StartingWeights

    try:
        return StartingWeights.read(Path(source).expanduser()).params
    except LengenError:  # `FitCheck` reports it.
        return {}


def _shape_of(params: TrainedParams) -> dict[str, Any]:
    """Return the values that may decide which weights the model has."""
    lengths = params.field_names.shortest, params.field_names.longest
    values = params.identity()
    return {
        name: value
        for name, value in values.items()
        if not (name.partition(".")[0] in TRAINING_FIELDS or name in lengths or is_seed(name))
    }


def _other_model(before: Mapping[str, Any], params: TrainedParams) -> Iterator[tuple[str, str]]:
    """Yield each parameter that makes this another model, with a message."""
    after, unused = vars(params), params.unused()
    for name in MODEL_FIELDS:
        if name in before and name not in unused and before[name] != after.get(name, before[name]):
            old, new = format_value(before[name]), format_value(after[name])
            change = "another corpus" if name == "corpus_sha256" else f"{name} = {old}"
            wanted = "this one's alphabet" if name == "corpus_sha256" else f"{name} = {new}"
            yield name, f"the weights to start from are for {change}, and cannot fit {wanted}"
