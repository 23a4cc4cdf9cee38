"""The base of every study's parameters, and what makes two tasks the same task."""

from collections.abc import Iterator
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_jsonable_python

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
PLAIN_TYPES = frozenset({int, float, bool, str, type(None)})
FURTHER_TESTS = "further_tests"
"""The field in which a trained study's task has the spec's `tests`."""
MODEL_PARTS = ("model", "position")
"""Its parameters whose arguments, such as `model.hidden`, go to the model."""
INHERITED_LENGTHS = "inherited_lengths"
"""The field in which it has the longer lengths that its starting weights were trained on."""


class Role(Enum):
    """What a parameter decides. Mark a field with `Annotated[int, Role.EVALUATION]`."""

    TRAINING = "training"
    """The weights, and so the task's identity. This is the role of an unmarked field."""
    SOURCE = "source"
    """Where an input is. It can be an axis, but the identity holds the hash from `Study.pin`."""
    EVALUATION = "evaluation"
    """The scores alone: a change scores the finished weights again."""
    OPERATION = "operation"
    """Neither: a change leaves finished tasks as they are."""


class Conflict(NamedTuple):
    """Values that are each valid and cannot go together; `fields` has the likeliest cause first."""

    fields: tuple[str, ...]
    message: str


class Params(BaseModel):
    """One task's resolved parameters.

    A field added in a later release needs a default that keeps the old behaviour: stored tasks
    take it when they are read, and so keep their identity.
    """

    __added__: ClassVar[tuple[str, ...]] = ()
    """Each class that we ship, and no other, declares the fields that it gained in that way."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    device: Annotated[Literal["auto", "cpu", "cuda"], Role.OPERATION] = "auto"
    save_every_seconds: Annotated[float, Role.OPERATION] = Field(default=300, ge=0)

    def unused(self) -> set[str]:
        """Return the fields that have no effect, given the others."""
        return set()

    def conflicts(self) -> Iterator[Conflict]:
        """Yield the combinations of values that make this task impossible."""
        return iter(())

    def stray(self) -> Iterator[Conflict]:
        """Yield the unused fields that a spec may set only if another of its tasks uses them."""
        return iter(())

    def at_most(self, low: str, high: str, *also: str) -> Iterator[Conflict]:
        """Yield a conflict if the field `low` is above the field `high`."""
        if getattr(self, low) > getattr(self, high):
            message = f"{low} ({getattr(self, low)}) is above {high} ({getattr(self, high)})"
            yield Conflict((low, high, *also), message)

    def identity(self) -> dict[str, Any]:
        """Return the values that decide the weights."""
        return self._used(Role.TRAINING)

    def description(self) -> dict[str, Any]:
        """Return what tables and listings show: the values in use, and where the inputs are."""
        return self._used(Role.TRAINING, Role.SOURCE)

    def key(self) -> tuple[tuple[str, Any], ...]:
        """Return the identity as a dictionary key."""
        return tuple((name, hashable(value)) for name, value in self.identity().items())

    @staticmethod
    def comparable_value(value: object) -> object:
        """Return a hashable form of a value, which is equal for those that make the same task."""
        return hashable(value)

    def evaluation(self) -> dict[str, Any]:
        """Return the evaluation settings, as a result stores them."""
        names = fields_with(type(self), Role.EVALUATION)
        return dict(to_jsonable_python({name: getattr(self, name) for name in names}))

    def _used(self, *roles: Role) -> dict[str, Any]:
        unused, values = self.unused(), vars(self)
        return {
            name: values[name] for name in fields_with(type(self), *roles) if name not in unused
        }


def hashable(value: object) -> object:
    """Return a hashable form of a parameter's value, which is equal for equal values."""
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, list | tuple):
        return tuple(map(hashable, value))
    if isinstance(value, dict):
        return frozenset((key, hashable(each)) for key, each in value.items())
    if isinstance(value, BaseModel) or is_dataclass(value):
        return hashable(to_jsonable_python(value))
    return frozenset(value) if isinstance(value, set) else value


def is_seed(name: str) -> bool:
    return name == "seed" or name.endswith(("_seed", ".seed"))


def is_group(params_class: type[Params], name: str) -> bool:
    """Whether this is the first part of dotted parameters, as `optim` is of `optim.lr`."""
    known = params_class.model_fields
    return name not in known and any(each.startswith(f"{name}.") for each in known)


def role_of(params_class: type[Params], name: str) -> Role:
    marks = params_class.model_fields[name].metadata
    return next((mark for mark in marks if isinstance(mark, Role)), Role.TRAINING)


@cache
def fields_with(params_class: type[Params], *roles: Role) -> tuple[str, ...]:
    return tuple(name for name in params_class.model_fields if role_of(params_class, name) in roles)


UNTYPED = object()
"""Marks a field that takes whatever is written, as in `Annotated[Any, UNTYPED]`."""
