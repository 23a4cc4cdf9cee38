"""Converting the text of a spec's values to the types of pydantic fields."""

import math
from collections.abc import Iterator
from dataclasses import is_dataclass
from decimal import Decimal, InvalidOperation
from enum import Enum
from functools import cache
from itertools import chain, cycle
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from lengen_hpc.errors import suggestion
from lengen_hpc.formatting import format_value
from lengen_hpc.spec.document import (
    ErrorList,
    Items,
    Node,
    Scalar,
    Section,
    entries_of,
    is_blank,
    items_of,
)
from lengen_hpc.sweep.annotations import (
    choices,
    is_mapping,
    is_sequence,
    item_types,
    list_depth,
    members,
)
from lengen_hpc.sweep.command_line import NUMBER
from lengen_hpc.sweep.components import NamesComponent
from lengen_hpc.sweep.params import UNTYPED

Model = TypeVar("Model", bound=BaseModel)

MAX_DIGITS = 20
MESSAGES = {
    "int_parsing": "is not a whole number",
    "float_parsing": "is not a number",
    "finite_number": "is not a finite number",
    "bool_parsing": "is neither true nor false",
    "greater_than": "must be above {gt}",
    "less_than": "must be below {lt}",
    "less_than_equal": "must be at most {le}",
    "greater_than_equal": "must be at least {ge}",
    "literal_error": "must be {expected}",
    "enum": "must be {expected}",
    "value_error": "{error}",
}


class _Unreadable:
    """The marker for a value that could not be read. None would not do, as it can be valid."""


UNREADABLE = _Unreadable()
_adapters: dict[int, tuple[Any, TypeAdapter[Any]]] = {}


def read_value(
    model: type[BaseModel], field: str, node: Node, label: str, errors: ErrorList
) -> Any:
    """Read one value of `field`. If it is invalid, record an error and return UNREADABLE."""
    if is_untyped(model, field):
        return _argument_value(node)
    return _read(_field_type(model, field), node, label, errors)


def is_untyped(model: type[BaseModel], field: str) -> bool:
    return UNTYPED in model.model_fields[field].metadata


def takes_mapping(model: type[BaseModel], field: str) -> bool:
    annotations = [] if is_untyped(model, field) else members(_field_type(model, field))
    return any(
        is_mapping(annotation) or annotation is Any or is_dataclass(annotation)
        for annotation in annotations
    )


def values_in(model: type[BaseModel], field: str, node: Node) -> list[Node]:
    """Return the separate values that a YAML node gives to the parameter `field`.

    `[1, 2]` is two values for an int parameter, but one value for a list parameter.
    """
    depth = list_depth(_field_type(model, field)) if field in model.model_fields else 0
    return node.items if isinstance(node, Items) and _depth(node) > depth else [node]


def read_model(model: type[Model], node: Node, label: str, errors: ErrorList) -> Model:
    """Read a YAML mapping as a pydantic model, all of whose fields must have defaults.

    An invalid value is recorded in `errors`, and its field keeps the default.
    """
    values = {}
    for key, child in entries_of(node, label or "the file", errors).items():
        path = f"{label}.{key}" if label else key
        if key not in model.model_fields:
            hint = suggestion(key, model.model_fields)
            errors.add(child.origin, f"{path} is not a known key; {hint}")
        elif get_origin(model.model_fields[key].annotation) is list:
            (annotation,) = item_types(model.model_fields[key].annotation)
            items = [_read(annotation, item, path, errors) for item in items_of(child)]
            values[key] = [item for item in items if item is not UNREADABLE]
        elif (value := read_value(model, key, child, path, errors)) is not UNREADABLE:
            values[key] = value
    return model(**values)


@cache
def _field_type(model: type[BaseModel], name: str) -> Any:
    field = model.model_fields[name]
    return Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    # Keyed by identity, since `int | str` equals `str | int`, and not every type is hashable.
    if id(annotation) not in _adapters:
        # Wrapped in a list, since a dataclass or model cannot be given a config directly.
        _adapters[id(annotation)] = (
            annotation,
            TypeAdapter(list[annotation], config=ConfigDict(allow_inf_nan=False)),
        )
    return _adapters[id(annotation)][1]


def _depth(node: Node) -> int:
    return 1 + max(map(_depth, node.items), default=0) if isinstance(node, Items) else 0


def _read(annotation: Any, node: Node, label: str, errors: ErrorList) -> Any:
    """Read a node as the given type. If that fails, record an error and return UNREADABLE."""
    if isinstance(node, Scalar) and not list_depth(annotation):
        return _read_scalar(annotation, node, label, errors)
    if is_blank(node) and _accepts(annotation, None):
        return None
    content = _read_content(members(annotation), node, label, errors)
    try:
        return (
            content if content is UNREADABLE else _adapter(annotation).validate_python([content])[0]
        )
    except ValidationError as error:
        errors.add(node.origin, f"{label} {_message(error.errors()[0], '')}")
        return UNREADABLE


def _accepts(annotation: Any, value: object) -> bool:
    try:
        _adapter(annotation).validate_python([value])
    except ValidationError:
        return False
    return True


def _read_content(annotations: list[Any], node: Node, label: str, errors: ErrorList) -> Any:
    """Read a list or dict, converting each item to its declared type.

    If any item is invalid, record an error and return UNREADABLE.
    """

    def read(annotation: Any, child: Node, path: str) -> Any:
        return untyped(child) if annotation is Any else _read(annotation, child, path, errors)

    if not isinstance(node, Section) and (sequence := next(filter(is_sequence, annotations), None)):
        pairs = zip(cycle(item_types(sequence)), items_of(node))
        items = [read(annotation, item, label) for annotation, item in pairs]
        return UNREADABLE if UNREADABLE in items else items
    if isinstance(node, Section) and (mapping := next(filter(is_mapping, annotations), None)):
        # Pydantic converts the keys, which JSON stores as text too.
        _, annotation = get_args(mapping) or (str, Any)
        entries = {
            key: read(annotation, child, f"{label}.{key}") for key, child in node.entries.items()
        }
        return UNREADABLE if UNREADABLE in entries.values() else entries
    if isinstance(node, Section) and any(
        annotation is Any or is_dataclass(annotation) for annotation in annotations
    ):
        return untyped(node)
    errors.add(node.origin, f"{label} takes a single value")
    return UNREADABLE


def untyped(node: Node) -> Any:
    """Read a value of no declared type, as a number, boolean or null if it looks like one."""
    if isinstance(node, Items):
        return list(map(untyped, node.items))
    if isinstance(node, Section):
        return {key: untyped(child) for key, child in node.entries.items()}
    if node.quoted:
        return node.text
    if NUMBER.fullmatch(node.text):
        return float(node.text) if set(node.text) & set(".eE") else int(node.text)
    words = {"true": True, "false": False}
    return None if is_blank(node) else words.get(node.text.lower(), node.text)


def as_typed(node: Node) -> Any:
    """Return a node's content exactly as the user typed it: scalars stay text, and null is None."""
    if isinstance(node, Items):
        return list(map(as_typed, node.items))
    if isinstance(node, Section):
        return {key: as_typed(child) for key, child in node.entries.items()}
    return None if is_blank(node) else node.text


def _argument_value(node: Node) -> Any:
    """Convert the text of a command's parameter to a value, so that `1e-3` equals `0.001`."""
    if isinstance(node, Items):
        return list(map(_argument_value, node.items))
    if isinstance(node, Section):
        return format_value(untyped(node))
    value = untyped(Scalar(node.origin, node.text))
    if isinstance(value, float) and not math.isfinite(value):
        return node.text  # A hash such as 1234e567 looks like a float, but overflows.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    # A quoted value stays text if converting it would change its spelling, as for "3.10".
    is_text = node.quoted and (value is None or format_value(value) != node.text)
    return node.text if is_text else value


def _read_scalar(annotation: Any, node: Scalar, label: str, errors: ErrorList) -> Any:
    message = "has no value"
    for candidate in chain(_candidates(node), _matching_choices(annotation, node)):
        try:
            return _adapter(annotation).validate_python([candidate])[0]
        except ValidationError as error:
            if candidate is not None:
                message = f'is "{node.text}", which {_message(error.errors()[0], node.text)}'
    if any(isinstance(mark, NamesComponent) for mark in get_args(annotation)):
        message += " (to use your own code, write MODULE:NAME)"
    errors.add(node.origin, f"{label} {message}")
    return UNREADABLE


def _matching_choices(annotation: Any, node: Scalar) -> Iterator[object]:
    """Yield the members of a Literal or Enum type that a scalar matches, by value or by name."""
    written = untyped(Scalar(node.origin, node.text))
    for choice in choices(annotation):
        value = choice.value if isinstance(choice, Enum) else choice
        is_equal = value == written and isinstance(value, bool) == isinstance(written, bool)
        if is_equal or (isinstance(choice, Enum) and choice.name == node.text):
            yield choice
    # Letter case is ignored too, as long as only one choice matches.
    matches = []
    for choice in choices(annotation):
        spellings = [choice.name, choice.value] if isinstance(choice, Enum) else [choice]
        if node.text.casefold() in (str(spelling).casefold() for spelling in spellings):
            matches.append(choice)
    if len(matches) == 1:
        yield matches[0]


def _candidates(node: Scalar) -> Iterator[object]:
    """Yield the values that a scalar's text could stand for, the most likely first."""
    if is_blank(node):
        yield None
        if not node.text:
            return
    yield node.text
    if node.text.lower() == "none":
        yield None
    # Pydantic takes 40_000 as a whole number, but not 4e4.
    try:
        number = Decimal(node.text)
    except InvalidOperation:
        return
    is_whole = number.is_finite() and number == number.to_integral_value()
    if "e" in node.text.lower() and is_whole and number.adjusted() < MAX_DIGITS:
        yield str(int(number))


def _message(error: ErrorDetails, text: str) -> str:
    template = MESSAGES.get(error["type"])
    message = template.format(**error.get("ctx", {})) if template else f"fails: {error['msg']}"
    if "," in text and error["type"] != "value_error":
        message += "; a list goes in [brackets], and a number has no comma"
    return message
