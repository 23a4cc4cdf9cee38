"""Making whatever a task returns or logs fit for JSON."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python


def json_value(value: Any) -> Any:
    """Make a value fit for JSON: tensors become numbers or lists, unknown objects their `repr`."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {str(json_value(key)): json_value(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(json_value, value))
    if hasattr(value, "tolist") and type(plain := value.tolist()) is not type(value):
        return json_value(plain)
    try:
        return to_jsonable_python(value, fallback=repr)
    except ValueError:
        return repr(value)
