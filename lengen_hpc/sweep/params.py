"""`Params`, the base class of every study's parameters, and the identity of a task.

A task's identity is the values of the parameters that decide its trained weights. Two tasks with
the same identity are the same task, which is run only once.
"""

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
"""The field that holds the spec's `tests`, in a study that trains a model."""
MODEL_PARTS = ("model", "position")
"""The parameters whose arguments, such as `model.hidden`, are used to build the model."""
INHERITED_LENGTHS = "inherited_lengths"
"""The field that holds the longer lengths on which a task's starting weights were trained."""


class Role(Enum):
    """What a parameter affects. This decides what must be redone when the value changes.

    Give a field its role as in `Annotated[int, Role.EVALUATION]`.
    """

    TRAINING = "training"
    """Affects the weights, and so the task's identity. This is the role of an unmarked field."""
    SOURCE = "source"
    """Gives an input's path. It may be swept, but the file's hash is what identifies the task."""
    EVALUATION = "evaluation"
    """Affects only the scores. After a change, the finished weights are scored again."""
    OPERATION = "operation"
    """Affects neither weights nor scores. A change leaves finished tasks as they are."""


class Conflict(NamedTuple):
    """An invalid combination of parameter values, with a message for the user.

    `fields` names the parameters involved, starting with the one most likely to be wrong.
    """

    fields: tuple[str, ...]
    message: str


class Params(BaseModel):
    """One task's parameters, with all defaults filled in.

    When a stored task lacks a field, the task is read with the field's default. So when you add a
    field, give it a default that changes no behaviour. Stored tasks then keep their identity.
    """

    __added__: ClassVar[tuple[str, ...]] = ()
    """The fields that are left out of a task's identity while they have their defaults.

    List a new field here, so that adding it does not renumber stored tasks. Every built-in class
    declares this attribute, and a user's class does not.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    device: Annotated[Literal["auto", "cpu", "cuda"], Role.OPERATION] = "auto"
    save_every_seconds: Annotated[float, Role.OPERATION] = Field(default=300, ge=0)

    def unused(self) -> set[str]:
        """Return the names of the fields that have no effect, given this task's other values."""
        return set()

    def conflicts(self) -> Iterator[Conflict]:
        """Yield the combinations of values that make this task impossible."""
        return iter(())

    def stray(self) -> Iterator[Conflict]:
        """Yield a conflict for each field that this task ignores, so that setting it is a mistake.

        A spec that sets such a field is refused, unless another task of the spec uses the field.
        """
        return iter(())

    def at_most(self, low: str, high: str, *also: str) -> Iterator[Conflict]:
        """Yield a conflict if the value of the field `low` exceeds that of the field `high`."""
        if getattr(self, low) > getattr(self, high):
            message = f"{low} ({getattr(self, low)}) is above {high} ({getattr(self, high)})"
            yield Conflict((low, high, *also), message)

    def identity(self) -> dict[str, Any]:
        """Return the values that decide the trained weights, and so identify the task."""
        return self._used(Role.TRAINING)

    def description(self) -> dict[str, Any]:
        """Return the values that tables show for a task: its training parameters and input paths.

        Parameters that have no effect on the task are left out.
        """
        return self._used(Role.TRAINING, Role.SOURCE)

    def key(self) -> tuple[tuple[str, Any], ...]:
        """Return the values that identify the task, in a hashable form."""
        return tuple((name, hashable(value)) for name, value in self.identity().items())

    @staticmethod
    def comparable_value(value: object) -> object:
        """Return a hashable form of a value, for deciding whether two tasks have the same value."""
        return hashable(value)

    def evaluation(self) -> dict[str, Any]:
        """Return the parameters that affect only scoring, as the JSON values in result.json."""
        names = fields_with(type(self), Role.EVALUATION)
        return dict(to_jsonable_python({name: getattr(self, name) for name in names}))

    def _used(self, *roles: Role) -> dict[str, Any]:
        unused, values = self.unused(), vars(self)
        return {
            name: values[name] for name in fields_with(type(self), *roles) if name not in unused
        }


def hashable(value: object) -> object:
    """Return a hashable form of a parameter's value. Equal values give equal forms."""
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, list | tuple):
        return tuple(map(hashable, value))
    if isinstance(value, dict):
        return frozenset((key, hashable(item)) for key, item in value.items())
    if isinstance(value, BaseModel) or is_dataclass(value):
        return hashable(to_jsonable_python(value))
    return frozenset(value) if isinstance(value, set) else value


def is_seed(name: str) -> bool:
    return name == "seed" or name.endswith(("_seed", ".seed"))


def is_group(params_class: type[Params], name: str) -> bool:
    """Return whether `name` is only a prefix of dotted parameters, like `optim` in `optim.lr`."""
    fields = params_class.model_fields
    return name not in fields and any(field.startswith(f"{name}.") for field in fields)


def role_of(params_class: type[Params], name: str) -> Role:
    marks = params_class.model_fields[name].metadata
    return next((mark for mark in marks if isinstance(mark, Role)), Role.TRAINING)


@cache
def fields_with(params_class: type[Params], *roles: Role) -> tuple[str, ...]:
    return tuple(name for name in params_class.model_fields if role_of(params_class, name) in roles)


UNTYPED = object()
"""Marks a field that accepts a value of any type, as in `Annotated[Any, UNTYPED]`."""
