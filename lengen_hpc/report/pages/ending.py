"""What a run prints at its end, in one screen: a table, a few findings, and what to do next."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace

from lengen_hpc.formatting import command_line, count, printable
from lengen_hpc.report.advice import Advice
from lengen_hpc.report.pages.answer import Answer
from lengen_hpc.report.pages.page import Overview
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.tables.rendering import LINE_WIDTH, text_lines
from lengen_hpc.sweep.study import Finding

MOST_ROWS, MOST_FINDINGS = 10, 3
LONGEST_SENTENCE = 2 * LINE_WIDTH - 10


def main_table(answer: Answer | None) -> list[str]:
    """Return the table and its caption, or nothing if that does not fit."""
    if answer is None or len(answer.table.rows) > MOST_ROWS:
        return []
    lines = text_lines(answer.table, with_equal_counts=False)
    caption = printable(replace(answer.table, remarks=()).full_caption("*"))
    return (
        [*lines, *textwrap.wrap(caption, LINE_WIDTH)] if max(map(len, lines)) <= LINE_WIDTH else []
    )


def brief_findings(runs: Runs, overview: Overview) -> Iterator[str]:
    """Yield the lines of the first few findings, each cut to one sentence, and of the next step."""
    verdict, answer, findings = overview
    sentences = (_first_sentence(it) for it in findings if not isinstance(it, Advice))
    for sentence in [it for it in sentences if len(it) <= LONGEST_SENTENCE][:MOST_FINDINGS]:
        yield from _wrapped(f"- {sentence}")
    step = next((each for each in findings if isinstance(each, Advice)), None)
    if runs.missing:
        lacking = count(len(runs.missing), "missing run")
        step = Advice(f"See the state of the {lacking}.", command_line("status", runs.sweep.name))
    elif not step and answer and not main_table(answer):
        step = Advice("Print the main table, which is too large for here.", answer.command)
    elif not step and verdict:
        step = Advice("See how each pair of methods compares.", verdict.command)
    step = step or Advice("Draw a figure of your own.", command_line("plot", runs.sweep.name))
    is_short = step.command and step.command.count("\n") < 2
    where = " The report has the command." * bool(step.command and not is_short)
    yield from _wrapped(f"Next: {_first_sentence(step)}{where}")
    yield from textwrap.indent(step.command or "", "  ").splitlines() if is_short else ()


def _first_sentence(finding: Finding) -> str:
    return printable("".join(re.split(r"(?<=\.) ", finding.text)[:1]))


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
