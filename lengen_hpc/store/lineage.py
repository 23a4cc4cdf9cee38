"""The columns that tell a sweep's stages apart: `stage`, and the values that a stage overrode."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

from lengen_hpc.sweep.columns import Columns
from lengen_hpc.sweep.params import UNTYPED, Params

STAGE = "stage"


class Link(NamedTuple):
    """A task in its chain. A parent comes before its children."""

    params: Params
    stage: int
    parent: int | None
    in_spec: bool


def stage_name(kind: type[Params]) -> str:
    """Return the name of our column, for a study's own class of parameters."""
    return f"run_{STAGE}" if STAGE in kind.model_fields else STAGE


def lineage(
    kind: type[Params], tasks: Sequence[Link], swept: Sequence[str]
) -> tuple[Columns, list[dict[str, Any]]]:
    """Return the columns, and each task's values.

    If stage 2 overrides an `lr` in which the tasks of stage 0 differ, that is kept as `stage0.lr`.
    """
    stage, values = stage_name(kind), [_used(task.params, swept) for task in tasks]
    columns: dict[str, Any] = {stage: int}
    rows: list[dict[str, Any]] = [{stage: task.stage} for task in tasks]
    for name in swept:
        for first, overriding in _overrides(tasks, [each.get(name) for each in values]):
            column, declared = f"{stage}{first}.{name}", kind.model_fields[name]
            is_untyped = UNTYPED in declared.metadata
            columns[column] = Annotated[Any, UNTYPED] if is_untyped else declared.annotation
            for task, row, own in zip(tasks, rows, values, strict=True):
                if task.parent is not None and task.stage >= overriding:
                    row[column] = rows[task.parent].get(column)
                elif task.stage >= first:
                    row[column] = own.get(name)
    return tuple(columns.items()), rows


def _used(params: Params, names: Sequence[str]) -> dict[str, Any]:
    unused, values = params.unused(), vars(params)
    return {name: values.get(name) for name in names if name not in unused}


def _overrides(tasks: Sequence[Link], values: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """Yield each stage from which tasks differ in a value, with the stage that overrides that."""
    forms = list(map(tasks[0].params.comparable_value, values))
    by_stage: dict[int, set[object]] = defaultdict(set)
    changing = set()
    for task, form in zip(tasks, forms, strict=True):
        if task.in_spec:
            by_stage[task.stage].add(form)
            if task.parent is not None and form != forms[task.parent]:
                changing.add(task.stage)
    for first, overriding in zip([0, *sorted(changing)], sorted(changing), strict=False):
        if len(by_stage[overriding - 1]) > 1:
            yield first, overriding
