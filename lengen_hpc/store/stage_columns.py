"""The table columns that tell a sweep's stages apart.

The column `stage` holds a task's stage number. Suppose that stage 0 sweeps `lr`, and stage 1
overrides `lr` with one value. Then the column `stage0.lr` shows which `lr` each chain began with.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

from lengen_hpc.sweep.params import UNTYPED, Params
from lengen_hpc.sweep.reserved_names import our_name

STAGE = "stage"


class Link(NamedTuple):
    """One task in a chain of stages. In a list of links, a parent comes before its children."""

    params: Params
    stage: int
    parent: int | None
    in_spec: bool


def stage_columns(
    params_class: type[Params], tasks: Sequence[Link], swept: Sequence[str]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Compute columns such as `stage` and `stage0.lr`.

    Return `{column name: type}`, and a `{column name: value}` dict for each task.
    """
    stage = our_name(STAGE, params_class.model_fields)
    types: dict[str, Any] = {stage: int}
    rows: list[dict[str, Any]] = [{stage: task.stage} for task in tasks]
    used = [_used_values(task.params, swept) for task in tasks]
    for name in swept:
        values = [of_task.get(name) for of_task in used]
        for first, overriding in _overrides(tasks, values):
            column, field = f"{stage}{first}.{name}", params_class.model_fields[name]
            is_untyped = UNTYPED in field.metadata
            types[column] = Annotated[Any, UNTYPED] if is_untyped else field.annotation
            for task, row, value in zip(tasks, rows, values, strict=True):
                if task.parent is not None and task.stage >= overriding:
                    row[column] = rows[task.parent][column]
                else:
                    row[column] = value if task.stage >= first else None
    return types, rows


def _used_values(params: Params, names: Sequence[str]) -> dict[str, Any]:
    unused, values = params.unused(), vars(params)
    return {name: values.get(name) for name in names if name not in unused}


def _overrides(tasks: Sequence[Link], values: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """Yield `(stage that sweeps a parameter, next stage that overrides the parameter)` pairs.

    `values` holds the parameter's value for each task.
    """
    comparable = list(map(tasks[0].params.comparable_value, values))
    by_stage: dict[int, set[object]] = defaultdict(set)
    changing = set()
    for task, value in zip(tasks, comparable, strict=True):
        if task.in_spec:
            by_stage[task.stage].add(value)
            if task.parent is not None and value != comparable[task.parent]:
                changing.add(task.stage)
    for first, overriding in zip([0, *sorted(changing)], sorted(changing), strict=False):
        if len(by_stage[overriding - 1]) > 1:
            yield first, overriding
