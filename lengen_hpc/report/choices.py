"""Saying which values `--best-over` or a tuning has chosen, and where a better one may lie."""

from collections.abc import Iterator, Sequence

import pandas as pd

from lengen_hpc.formatting import first_few, format_value
from lengen_hpc.report.columns import is_numeric
from lengen_hpc.report.labels import Labels
from lengen_hpc.report.statistics import by_cell

# Of two values, each is at an edge.
FEWEST_FOR_AN_EDGE = 3


def choices_text(
    chosen: pd.DataFrame, shown: Sequence[str], over: Sequence[str], labels: Labels
) -> str:
    """List the commonest choice, and the cells that have another."""
    cells = by_cell(chosen, shown).head(1)
    values = pd.Series(labels.rows(cells, over, "none"), cells.index)
    usual = values.value_counts().index[0]

    def exceptions() -> Iterator[str]:
        for value, rows in cells[values != usual].groupby(values, sort=False):
            yield f"{value} for {first_few(labels.rows(rows, shown))}"

    others = "; and ".join(exceptions())
    return f": {usual}" + (f", but {others}" if others else "")


def edge_remarks(
    chosen: pd.DataFrame,
    candidates: pd.DataFrame,
    shown: Sequence[str],
    over: Sequence[str],
    labels: Labels,
) -> Iterator[str]:
    """Yield a sentence for each choice that is the lowest or the highest of its cell's values."""
    cells = by_cell(chosen, shown).head(1)
    # Together, so that a cell has the same name in both.
    texts = labels.rows(pd.concat([cells, candidates]), shown)
    cell_names, of_candidates = texts[: len(cells)], pd.Series(texts[len(cells) :])
    for name in (each for each in over if is_numeric(candidates[each])):
        tried = candidates[name].reset_index(drop=True).groupby(of_candidates)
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
                "so a better one may lie beyond."
            )
