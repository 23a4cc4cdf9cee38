"""Converting the values that a task returns or logs into JSON-serializable ones."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python


def json_value(value: Any) -> Any:
    """Return a JSON-serializable form of a value.

    Tensors and arrays become numbers or lists. An object of an unknown type becomes its `repr`.
    """
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {str(json_value(key)): json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(json_value, value))
    if hasattr(value, "tolist") and type(plain := value.tolist()) is not type(value):
        return json_value(plain)
    try:
        return to_jsonable_python(value, fallback=repr)
    except ValueError:
        return repr(value)


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Return a JSON value with `change` applied to each of its strings, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list | tuple):
        return [with_texts(item, change) for item in value]
    if isinstance(value, dict):
        return {with_texts(key, change): with_texts(item, change) for key, item in value.items()}
    return value
