"""Functions with which a study builds its `report.md`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from lengen_hpc.formatting import format_value, markdown_table, markdown_text
from lengen_hpc.report.runs import Runs


def document(title: str, opening: str, sections: Mapping[str, str]) -> str:
    """Return a Markdown document. `sections` has each heading with its body, as Markdown."""
    parts = [f"## {heading}\n\n{body}" for heading, body in sections.items()]
    return "\n\n".join([f"# {title}", markdown_text(opening), *parts]) + "\n"


def table(columns: Mapping[str, Iterable[object]], if_empty: str = "There are none.") -> str:
    rows = [list(map(str, row)) for row in zip(*columns.values(), strict=True)]
    return markdown_table(list(columns), rows) if rows else if_empty


def bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {markdown_text(sentence)}" for sentence in sentences)


def number(value: Any, form: str) -> str:
    return "undefined" if pd.isna(value) else format(value, form)


def configuration_table(runs: Runs, names: Sequence[str]) -> str:
    """Return a Markdown table that lists the values of `names` and of each swept parameter."""
    taken = {name: runs.table[name].dropna().unique().tolist() for name in (*names, *runs.varying)}
    texts = {name: ", ".join(map(format_value, values)) for name, values in taken.items() if values}
    return table({"Parameter": texts.keys(), "Value": texts.values()})
