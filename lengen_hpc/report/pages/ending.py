"""What a run prints at its end, in one screen: a table, a few findings, and what to do next."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from lengen_hpc.formatting import command_line, count, printable
from lengen_hpc.report.advice import Advice
from lengen_hpc.report.pages.answer import Answer
from lengen_hpc.report.pages.page import Headline, Overview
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
    first_sentence = partial(_first_sentence, names=_names_with_full_stops(runs))
    headlines = [printable(finding.text) for finding in findings if isinstance(finding, Headline)]
    others = (first_sentence(it) for it in findings if not isinstance(it, Advice | Headline))
    short = [sentence for sentence in others if len(sentence) <= LONGEST_SENTENCE]
    for sentence in [*headlines, *short][:MOST_FINDINGS]:
        yield from _wrapped(f"- {sentence}")
    step = next((each for each in findings if isinstance(each, Advice)), None)
    if missing := (runs.before_tuning or runs).missing:
        lacking = count(len(missing), "missing run")
        step = Advice(f"See the state of the {lacking}.", command_line("status", runs.sweep.name))
    elif not step and answer and not main_table(answer):
        step = Advice("Print the main table, which is too large for here.", answer.command)
    elif not step and verdict:
        step = Advice("See how each pair of methods compares.", verdict.command)
    step = step or Advice("Draw a figure of your own.", command_line("plot", runs.sweep.name))
    is_short = step.command and step.command.count("\n") < 2
    where = " The report has the command." * bool(step.command and not is_short)
    yield from _wrapped(f"Next: {first_sentence(step)}{where}")
    yield from textwrap.indent(step.command or "", "  ").splitlines() if is_short else ()


def _names_with_full_stops(runs: Runs) -> list[str]:
    values = (value for name in runs.settings for value in runs.table[name].dropna().unique())
    names = {*runs.labels.own.values(), *map(str, values), *runs.metrics}
    return sorted((name for name in names if ". " in f"{name} "), key=len, reverse=True)


def _first_sentence(finding: Finding, names: Sequence[str]) -> str:
    """A full stop in one of these names, as in `Smith et al.`, ends no sentence."""
    matches = re.finditer("|".join([*map(re.escape, names), r"(\.) "]), finding.text)
    end = next((match.end(1) for match in matches if match[1]), None)
    return printable(finding.text[:end])


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
