"""Converting between a spec's text, the typed values of pydantic fields, and JSON."""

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
    """The result of reading an invalid value. None will not do, since it can be a valid one."""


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
    kinds = [] if is_untyped(model, field) else members(_field_type(model, field))
    return any(is_mapping(each) or each is Any or is_dataclass(each) for each in kinds)


def values_in(model: type[BaseModel], field: str, node: Node) -> list[Node]:
    """Split a node into values of `field`. A list deeper than the field's type has several."""
    depth = list_depth(_field_type(model, field)) if field in model.model_fields else 0
    return node.items if isinstance(node, Items) and _depth(node) > depth else [node]


def read_model(model: type[Model], node: Node, label: str, errors: ErrorList) -> Model:
    """Read a model whose fields all have defaults, which replace any invalid values."""
    values = {}
    for key, child in entries_of(node, label or "the file", errors).items():
        path = f"{label}.{key}" if label else key
        if key not in model.model_fields:
            hint = suggestion(key, model.model_fields)
            errors.add(child.origin, f"{path} is not a known key; {hint}")
        elif get_origin(model.model_fields[key].annotation) is list:
            (kind,) = item_types(model.model_fields[key].annotation)
            items = [_read(kind, item, path, errors) for item in items_of(child)]
            values[key] = [item for item in items if item is not UNREADABLE]
        elif (value := read_value(model, key, child, path, errors)) is not UNREADABLE:
            values[key] = value
    return model(**values)


@cache
def _field_type(model: type[BaseModel], name: str) -> Any:
    field = model.model_fields[name]
    return Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation


def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Keyed by identity, since `int | str` equals `str | int`, and not every type is hashable.
    if id(kind) not in _adapters:
        # Wrapped in a list, since a dataclass or model cannot be given a config directly.
        _adapters[id(kind)] = kind, TypeAdapter(list[kind], config=ConfigDict(allow_inf_nan=False))
    return _adapters[id(kind)][1]


def _depth(node: Node) -> int:
    return 1 + max(map(_depth, node.items), default=0) if isinstance(node, Items) else 0


def _read(kind: Any, node: Node, label: str, errors: ErrorList) -> Any:
    """Read a value of this type, or return UNREADABLE."""
    if isinstance(node, Scalar) and not list_depth(kind):
        return _read_scalar(kind, node, label, errors)
    if is_blank(node) and _accepts(kind, None):
        return None
    content = _read_content(members(kind), node, label, errors)
    try:
        return content if content is UNREADABLE else _adapter(kind).validate_python([content])[0]
    except ValidationError as error:
        errors.add(node.origin, f"{label} {_message(error.errors()[0], '')}")
        return UNREADABLE


def _accepts(kind: Any, value: object) -> bool:
    try:
        _adapter(kind).validate_python([value])
    except ValidationError:
        return False
    return True


def _read_content(kinds: list[Any], node: Node, label: str, errors: ErrorList) -> Any:
    """Read a list or dict, with each item as its declared type, or return UNREADABLE."""

    def read(kind: Any, child: Node, path: str) -> Any:
        return untyped(child) if kind is Any else _read(kind, child, path, errors)

    if not isinstance(node, Section) and (sequence := next(filter(is_sequence, kinds), None)):
        pairs = zip(cycle(item_types(sequence)), items_of(node))
        items = [read(kind, item, label) for kind, item in pairs]
        return UNREADABLE if UNREADABLE in items else items
    if isinstance(node, Section) and (mapping := next(filter(is_mapping, kinds), None)):
        # Pydantic converts the keys, which JSON stores as text too.
        _, kind = get_args(mapping) or (str, Any)
        entries = {key: read(kind, each, f"{label}.{key}") for key, each in node.entries.items()}
        return UNREADABLE if UNREADABLE in entries.values() else entries
    if isinstance(node, Section) and any(each is Any or is_dataclass(each) for each in kinds):
        return untyped(node)
    errors.add(node.origin, f"{label} takes a single value")
    return UNREADABLE


def untyped(node: Node) -> Any:
    """Read a value of no declared type, as a number, boolean or null if it looks like one."""
    if isinstance(node, Items):
        return list(map(untyped, node.items))
    if isinstance(node, Section):
        return {key: untyped(each) for key, each in node.entries.items()}
    if node.quoted:
        return node.text
    if NUMBER.fullmatch(node.text):
        return float(node.text) if set(node.text) & set(".eE") else int(node.text)
    words = {"true": True, "false": False}
    return None if is_blank(node) else words.get(node.text.lower(), node.text)


def as_typed(node: Node) -> Any:
    """Return a value with each scalar as its text, or as None if it is null."""
    if isinstance(node, Items):
        return list(map(as_typed, node.items))
    if isinstance(node, Section):
        return {key: as_typed(each) for key, each in node.entries.items()}
    return None if is_blank(node) else node.text


def _argument_value(node: Node) -> Any:
    """Read what a command's parameter means, which is the same for `1e-3` and `0.001`."""
    if isinstance(node, Items):
        return list(map(_argument_value, node.items))
    if isinstance(node, Section):
        return format_value(untyped(node))
    value = untyped(Scalar(node.origin, node.text))
    if isinstance(value, float) and not math.isfinite(value):
        return node.text  # Such as the hash 1234e567.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    # Quotes keep the spelling, as of "3.10".
    is_text = node.quoted and (value is None or format_value(value) != node.text)
    return node.text if is_text else value


def _read_scalar(kind: Any, node: Scalar, label: str, errors: ErrorList) -> Any:
    message = "has no value"
    for candidate in chain(_candidates(node), _matching_choices(kind, node)):
        try:
            return _adapter(kind).validate_python([candidate])[0]
        except ValidationError as error:
            if candidate is not None:
                message = f'is "{node.text}", which {_message(error.errors()[0], node.text)}'
    if any(isinstance(mark, NamesComponent) for mark in get_args(kind)):
        message += " (your own is MODULE:NAME)"
    errors.add(node.origin, f"{label} {message}")
    return UNREADABLE


def _matching_choices(kind: Any, node: Scalar) -> Iterator[object]:
    """Yield the Literal or Enum values that the text names or equals."""
    written = untyped(Scalar(node.origin, node.text))
    for choice in choices(kind):
        value = choice.value if isinstance(choice, Enum) else choice
        is_equal = value == written and isinstance(value, bool) == isinstance(written, bool)
        if is_equal or (isinstance(choice, Enum) and choice.name == node.text):
            yield choice
    # In another letter case, if only one choice is then meant.
    spellings = [
        (it, [it.name, it.value] if isinstance(it, Enum) else [it]) for it in choices(kind)
    ]
    alike = [
        it for it, words in spellings if node.text.casefold() in (str(w).casefold() for w in words)
    ]
    if len(alike) == 1:
        yield alike[0]


def _candidates(node: Scalar) -> Iterator[object]:
    """Yield the possible meanings of a scalar, the most likely first."""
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
