"""Building the columns of a table of runs, and grouping its rows by their values."""

from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import pandas as pd

from lengen_hpc.formatting import format_value, one_line_value

NO_EFFECT = "n/a"


class _Null(str):
    """The text `null`, which a table shows for a parameter whose value is None.

    An empty cell cannot stand for None, since it marks a parameter that has no effect on the run.
    """

    # It sorts after any other value.
    def __lt__(self, other: object) -> bool:
        return False

    def __gt__(self, other: object) -> bool:
        return other != self


NULL = _Null("null")


def cell_numbers(
    table: pd.DataFrame, names: Sequence[str], *, sort: bool = False
) -> "pd.Series[int]":
    """Return a group number for each row. Rows that agree in the columns `names` share a number.

    The groups are numbered in ascending order of a numeric column. A text column keeps its order of
    appearance, or is sorted alphabetically if `sort` is true.
    """
    codes = {
        name: pd.factorize(column, sort=sort or _has_order(column), use_na_sentinel=False)[0]
        for name, column in table[list(names)].items()
    }
    if not codes:
        return pd.Series(0, table.index)
    return pd.DataFrame(codes, table.index).groupby(list(codes)).ngroup()


def independent_columns(
    table: pd.DataFrame, names: Sequence[str], given: Sequence[str] = ()
) -> list[str]:
    """Return the columns `names` without the redundant ones.

    A column is redundant if its values follow from the columns `given` and the columns kept so far.
    For example, `width` is redundant if it is always 64 times `depth`.
    """
    kept = list(dict.fromkeys(given))
    # Columns with empty cells go last, since a label cannot show an empty value.
    for name in sorted(names, key=lambda name: bool(table[name].isna().any())):
        if name in kept:
            continue
        if count_combinations(table, [*kept, name]) > count_combinations(table, kept):
            kept.append(name)
    return [name for name in names if name in kept and name not in given]


def count_combinations(table: pd.DataFrame, names: Sequence[str]) -> int:
    """Count the distinct combinations of these columns' values."""
    return len(table[list(names)].drop_duplicates()) if names else 1


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def value_text(value: Any) -> str:
    """Format a parameter's value from a table. An empty cell (an unused parameter) gives `n/a`."""
    if pd.isna(value):
        return NO_EFFECT
    return one_line_value(value.item() if hasattr(value, "item") else value)


def table_of(rows: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    """Build a DataFrame from rows, without pandas' unwanted conversions of type.

    For example, a column of integers with an empty cell does not turn into floats.
    """
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: _column([row.get(name) for row in rows]) for name in names}
    return pd.DataFrame(columns, index=range(len(rows)))


def _has_order(column: pd.Series) -> bool:
    """Return whether the column holds only numbers, apart from any `null`."""
    if column.dtype != object:
        return is_numeric(column)
    return set(map(type, column.dropna().unique())) - {int, float} == {_Null}


def _column(values: list[Any]) -> "pd.Series[Any]":
    types = set(map(type, values))
    # pandas would take false for 0.
    has_clash = bool in types and not types.isdisjoint({int, float})
    if has_clash or any(issubclass(cls, list | tuple | dict | Enum | Path) for cls in types):
        return pd.Series([None if value is None else format_value(value) for value in values])
    if _Null in types:
        return pd.Series(values, dtype=object)
    if types == {type(None)}:
        return pd.Series(values, dtype=float)
    # With an empty cell among them, pandas would turn whole numbers into floats.
    if types == {int, type(None)} and all(abs(value or 0) < 2**63 for value in values):
        return pd.Series(values, dtype="Int64")
    return pd.Series(values)
