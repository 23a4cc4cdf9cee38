"""Writing a sweep's tables, figures and reports: the study's own, or else the defaults."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import pandas as pd

from lengen_hpc.report import defaults
from lengen_hpc.report.figures.images import USUAL_FORMATS, write_figure
from lengen_hpc.report.pages.answer import answer_table
from lengen_hpc.report.pages.html import Image
from lengen_hpc.report.pages.page import VERDICT, Headline, Overview, render_page
from lengen_hpc.report.pages.search import search_findings, search_tables
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.tables.by_length import length_tables
from lengen_hpc.report.tables.export import write_table, write_typeset
from lengen_hpc.report.tables.readable import readable_tables
from lengen_hpc.report.tuned import tune_table
from lengen_hpc.report.verdicts.compared import Compared
from lengen_hpc.report.verdicts.leading import leading_verdict
from lengen_hpc.store.files import write_text
from lengen_hpc.sweep.scores import BY_LENGTH
from lengen_hpc.sweep.study import Finding

PAGE = "report.html"
MARKDOWN_REPORT = "report.md"


def tables_of(runs: Runs) -> dict[str, pd.DataFrame]:
    """Return all the tables that become CSV files, by file stem."""
    of_study = runs.sweep.study.tables(runs)
    tables = {**search_tables(runs), **(defaults.tables(runs) if of_study is None else of_study)}
    if BY_LENGTH not in tables and not runs.by_length.empty:
        tables[BY_LENGTH] = length_tables(runs).by_length_table()
    if all_runs := runs.before_tuning:
        return tables | {"tune": tune_table(all_runs), "runs": all_runs.table}
    return tables | {"runs": runs.table}


def write_report(
    runs: Runs, overview: Overview, notes: Sequence[str]
) -> tuple[dict[str, pd.DataFrame], list[Path]]:
    """Write the tables, figures and reports. Return the tables by stem, and all the paths."""
    folder, shown, labels = runs.sweep.folder.analysis, runs.reportable, runs.labels
    reported = tables_of(shown)
    tables = reported if shown is runs else tables_of(runs)
    files = [write_table(table, folder, stem) for stem, table in tables.items()]
    readable = readable_tables(shown, reported)
    for stem, table in readable.items():
        files += write_typeset(table, folder, stem, labels.math, runs.parameter_headings)
    images, figure_files = _write_figures(shown, overview.verdict, folder)
    texts = {
        MARKDOWN_REPORT: runs.sweep.study.report(shown),
        PAGE: render_page(shown, overview, images, readable, notes),
    }
    for name, text in texts.items():
        if text:
            files.append(folder / name)
            write_text(files[-1], text)
    return tables, files + figure_files


def overview_of(runs: Runs) -> Overview:
    """Return the opening of a sweep's report: its verdict, its main table and its findings."""
    runs = runs.reportable
    of_study, verdict = runs.sweep.study.findings(runs), leading_verdict(runs)
    findings: list[Finding] = []
    if verdict:
        findings.append(Headline(verdict.summary, verdict.command))
        if verdict.advice:
            findings.append(verdict.advice)
    findings += map(Finding, runs.remarks)
    findings += search_findings(runs)
    findings += defaults.findings(runs) if of_study is None else filter(None, of_study)
    return Overview(verdict, answer_table(runs), findings)


def _write_figures(
    runs: Runs, verdict: Compared | None, folder: Path
) -> tuple[list[Image], list[Path]]:
    """Write each figure as PNG and PDF. Return the images for `report.html`, and the paths."""
    figures = runs.sweep.study.figures(runs)
    if figures is None:
        figures = defaults.figures(runs)
    if not figures:
        return [], []
    from lengen_hpc.report.figures.plots import PaperFigure, paper_style, typeset_math

    images, paths = [], []
    with paper_style():
        of_verdict = verdict.figure() if verdict and not verdict.advice else PaperFigure()
        for stem, figure in chain([(VERDICT, of_verdict)], figures):
            if figure is not of_verdict:
                typeset_math(figure, runs.labels.math)
            if isinstance(figure, PaperFigure) and not figure.axes:
                # The figure is empty, and the files from an earlier aggregation are out of date.
                for suffix in USUAL_FORMATS:
                    (folder / f"{stem}.{suffix}").unlink(missing_ok=True)
                continue
            paths += write_figure(figure, folder, stem)
            png = (folder / f"{stem}.png").read_bytes()
            images.append(Image.of(figure, stem.replace("_", " "), png))
    return images, paths
