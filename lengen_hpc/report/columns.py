"""The columns of a table of runs: building them, and counting the mixes of their values."""

from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import pandas as pd

from lengen_hpc.formatting import format_value

NO_EFFECT = "n/a"


class _Null(str):
    """A parameter's cell where it is null, since an empty one means that it has no effect."""

    # It sorts after any other value.
    def __lt__(self, other: object) -> bool:
        return False

    def __gt__(self, other: object) -> bool:
        return other != self


NULL = _Null("null")


def cell_numbers(
    table: pd.DataFrame, names: Sequence[str], *, sort: bool = False
) -> "pd.Series[int]":
    """Number the mixes of these columns' values: numbers ascend, and text goes as it comes."""
    codes = {
        name: pd.factorize(column, sort=sort or _has_order(column), use_na_sentinel=False)[0]
        for name, column in table[list(names)].items()
    }
    if not codes:
        return pd.Series(0, table.index)
    return pd.DataFrame(codes, table.index).groupby(list(codes)).ngroup()


def not_following(
    table: pd.DataFrame, names: Sequence[str], given: Sequence[str] = ()
) -> list[str]:
    """Return those of the columns `names` that follow neither from `given` nor from each other."""
    kept = list(dict.fromkeys(given))
    # Those with empty cells go last, since a label cannot show an empty value.
    for name in sorted(names, key=lambda name: bool(table[name].isna().any())):
        if name not in kept and count_combinations(table, [*kept, name]) > count_combinations(
            table, kept
        ):
            kept.append(name)
    return [name for name in names if name in kept and name not in given]


def count_combinations(table: pd.DataFrame, names: Sequence[str]) -> int:
    """Count the distinct combinations of these columns' values."""
    return len(table[list(names)].drop_duplicates()) if names else 1


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def value_text(value: Any) -> str:
    """Format a parameter's cell, which is empty where it has no effect."""
    return NO_EFFECT if pd.isna(value) else format_value(getattr(value, "item", lambda: value)())


def table_of(rows: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    """Build a table in which text stays text, and integers stay integers beside empty cells."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: _column([row.get(name) for row in rows]) for name in names}
    return pd.DataFrame(columns, index=range(len(rows)))


def _has_order(column: pd.Series) -> bool:
    """Whether it holds numbers, with or without nulls."""
    if column.dtype != object:
        return is_numeric(column)
    return set(map(type, column.dropna().unique())) - {int, float} == {_Null}


def _column(values: list[Any]) -> "pd.Series[Any]":
    kinds = set(map(type, values))
    # pandas would take false for 0.
    has_clash = bool in kinds and not kinds.isdisjoint({int, float})
    if has_clash or any(issubclass(kind, list | tuple | dict | Enum | Path) for kind in kinds):
        return pd.Series([None if value is None else format_value(value) for value in values])
    if _Null in kinds:
        return pd.Series(values, dtype=object)
    if kinds == {type(None)}:
        return pd.Series(values, dtype=float)
    # With an empty cell among them, pandas would turn whole numbers into floats.
    if kinds == {int, type(None)} and all(abs(value or 0) < 2**63 for value in values):
        return pd.Series(values, dtype="Int64")
    return pd.Series(values)
