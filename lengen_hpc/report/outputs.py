"""Writing a sweep's tables, figures and reports: the study's own, or else the defaults."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lengen_hpc.report import defaults
from lengen_hpc.report.files import write_figure, write_table, write_typeset
from lengen_hpc.report.page import render_page
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.search import search_findings, search_tables
from lengen_hpc.store.files import write_text
from lengen_hpc.sweep.study import Finding

PAGE = "report.html"
MARKDOWN_REPORT = "report.md"


def tables_of(runs: Runs) -> dict[str, pd.DataFrame]:
    own = runs.sweep.study.tables(runs)
    tables = defaults.tables(runs) if own is None else own
    return {**search_tables(runs), **tables, "runs": runs.table}


def write_outputs(
    runs: Runs, findings: Sequence[Finding], notes: Sequence[str]
) -> tuple[dict[str, pd.DataFrame], list[Path]]:
    """Write every output. Return the tables by file stem, and the paths of all the files."""
    folder, tables = runs.sweep.folder.analysis, tables_of(runs)
    files = [write_table(table, folder, stem) for stem, table in tables.items()]
    files += [path for stem in tables for path in write_typeset(tables[stem], folder, stem)]
    figures = _write_figures(runs, folder)
    images = [path for path in figures if path.suffix == ".png"]
    texts = {
        MARKDOWN_REPORT: runs.sweep.study.report(runs),
        PAGE: render_page(runs, findings, images, tables, notes),
    }
    for name, text in texts.items():
        if text:
            files.append(folder / name)
            write_text(files[-1], text)
    return tables, files + figures


def findings_of(runs: Runs) -> list[Finding]:
    own = runs.sweep.study.findings(runs)
    return [*search_findings(runs), *(defaults.findings(runs) if own is None else own)]


def _write_figures(runs: Runs, folder: Path) -> list[Path]:
    own = runs.sweep.study.figures(runs)
    figures = defaults.figures(runs) if own is None else own
    if not figures:
        return []
    from lengen_hpc.report.plots import paper_style

    with paper_style():
        return [path for stem, figure in figures for path in write_figure(figure, folder, stem)]
