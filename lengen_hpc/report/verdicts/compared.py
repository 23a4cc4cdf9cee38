"""The result of `compare --by`: a ranking of methods, in each output format."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from lengen_hpc.report.advice import Advice
from lengen_hpc.report.tables.rendering import ShownTable, as_latex, as_markdown, as_text
from lengen_hpc.report.verdicts.advice import advice_on
from lengen_hpc.report.verdicts.data import as_data
from lengen_hpc.report.verdicts.ranking import MethodRanking
from lengen_hpc.report.verdicts.sentences import headline
from lengen_hpc.report.verdicts.tables import verdict_tables

if TYPE_CHECKING:
    from lengen_hpc.report.figures.plots import PaperFigure


@dataclass(frozen=True)
class Compared:
    """A ranking of methods, available as a sentence, tables, JSON data or a figure."""

    verdict: MethodRanking
    command: str | None = None
    """In a report, the `lengen compare` command that prints this verdict."""

    @property
    def summary(self) -> str:
        return headline(self.verdict)

    @property
    def data(self) -> dict[str, Any]:
        advice = self.advice or Advice("")
        return as_data(self.verdict) | {"edit": advice.edit, "command": advice.command}

    @property
    def tables(self) -> list[ShownTable]:
        return verdict_tables(self.verdict)

    @property
    def text(self) -> str:
        return self._rendered(partial(as_text, with_equal_counts=False))

    @property
    def markdown(self) -> str:
        return self._rendered(as_markdown)

    @property
    def latex(self) -> str:
        return self._rendered(as_latex)

    @cached_property
    def advice(self) -> Advice | None:
        """What to do, if no pair of methods can get a verdict."""
        return advice_on(self.verdict)

    def figure(self) -> PaperFigure:
        from lengen_hpc.report.figures.plots import paper_style, typeset_math
        from lengen_hpc.report.verdicts.figure import verdict_figure

        with paper_style():
            figure = verdict_figure(self.verdict)
            typeset_math(figure, self.verdict.runs.labels.math)
        figure.command = f"{self.command} --out verdict.pdf" if self.command else None
        return figure

    def as_format(self, name: str) -> str:
        """Return the verdict as `text`, `markdown`, `latex` or `json`."""
        return json.dumps(self.data, indent=2) + "\n" if name == "json" else getattr(self, name)

    def _rendered(self, render: Callable[[ShownTable], str]) -> str:
        ranking, *others = self.tables
        return "\n".join(map(render, [replace(ranking, caption=self.summary), *others]))
