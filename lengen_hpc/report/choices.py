"""The sentences that say which values `--best-over` or `tune` has chosen.

The functions share two arguments. `over` lists the parameters whose values were chosen. `shown`
lists the parameters that get a separate choice for each combination of their values.
"""

from collections.abc import Iterator, Sequence

import pandas as pd

from lengen_hpc.formatting import first_few, format_value
from lengen_hpc.report.columns import is_numeric
from lengen_hpc.report.labels import Labels
from lengen_hpc.report.statistics import by_cell

# With only two values, either one is at an edge, so a remark would say nothing.
FEWEST_FOR_AN_EDGE = 3


def choices_text(
    chosen: pd.DataFrame, shown: Sequence[str], over: Sequence[str], labels: Labels
) -> str:
    """Name the most common choice and the exceptions, as in `lr = 1, but lr = 2 for depth = 4`."""
    cells = by_cell(chosen, shown).head(1)
    values = pd.Series(labels.rows(cells, over, "none"), cells.index)
    usual = values.value_counts().index[0]
    exceptions = [
        f"{value} for {first_few(labels.rows(rows, shown))}"
        for value, rows in cells[values != usual].groupby(values, sort=False)
    ]
    return f"{usual}, but {'; and '.join(exceptions)}" if exceptions else str(usual)


def edge_remarks(
    chosen: pd.DataFrame,
    candidates: pd.DataFrame,
    shown: Sequence[str],
    over: Sequence[str],
    labels: Labels,
) -> Iterator[str]:
    """Yield a warning for each chosen value that is the lowest or highest of those tried."""
    cells = by_cell(chosen, shown).head(1)
    # Labelled together, so that a cell has the same name in both tables.
    texts = labels.rows(pd.concat([cells, candidates]), shown)
    cell_names, cell_of_candidate = texts[: len(cells)], pd.Series(texts[len(cells) :])
    for name in over:
        if not is_numeric(candidates[name]):
            continue
        tried = candidates[name].reset_index(drop=True).groupby(cell_of_candidate)
        ranges = tried.agg(["min", "max", "nunique"]).to_dict("index")
        at_edge: dict[tuple[str, float], list[str]] = {}
        for cell, value in zip(cell_names, cells[name].tolist(), strict=True):
            # Nothing lies below a weight decay or a dropout of 0.
            if pd.notna(value) and value and ranges[cell]["nunique"] >= FEWEST_FOR_AN_EDGE:
                for end, key in (("lowest", "min"), ("highest", "max")):
                    if value == ranges[cell][key]:
                        at_edge.setdefault((end, value), []).append(cell)
        for (end, value), names in at_edge.items():
            where = f" for {first_few(names)}" if shown else ""
            yield (
                f"{labels.title(name)} = {format_value(value)} is the {end} value tried{where}, "
                "so the best value may lie outside the range."
            )
