"""The one-screen summary of a finished sweep: a table, a few findings, and the next step."""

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

MOST_ROWS, MOST_FINDINGS, MOST_COMMAND_LINES = 10, 3, 3
LONGEST_SENTENCE = 2 * LINE_WIDTH - 10


def main_table(answer: Answer | None) -> list[str]:
    """Return the lines of a sweep's main table and its caption, or [] if it would not fit."""
    if answer is None or len(answer.table.rows) > MOST_ROWS:
        return []
    lines = text_lines(answer.table, with_equal_counts=False)
    if max(map(len, lines)) > LINE_WIDTH:
        return []
    caption = printable(replace(answer.table, remarks=()).full_caption("*"))
    return [*lines, *textwrap.wrap(caption, LINE_WIDTH)]


def brief_findings(runs: Runs, overview: Overview) -> Iterator[str]:
    """Yield terminal lines: the first sentence of the top findings, then what to do next."""
    first_sentence = partial(_first_sentence, names=_names_with_full_stops(runs))
    headlines, others = [], []
    for finding in overview.findings:
        if isinstance(finding, Headline):
            headlines.append(printable(finding.text))
        elif not isinstance(finding, Advice):
            others.append(first_sentence(finding))
    short = [sentence for sentence in others if len(sentence) <= LONGEST_SENTENCE]
    for sentence in [*headlines, *short][:MOST_FINDINGS]:
        yield from _wrapped(f"- {sentence}")
    step = _next_step(runs, overview)
    command_lines = [
        f"  {line}" for text in (step.edit, step.command) for line in (text or "").splitlines()
    ]
    if len(command_lines) > MOST_COMMAND_LINES:
        yield from _wrapped(f"Next: {first_sentence(step)} The report says how.")
    else:
        yield from _wrapped(f"Next: {first_sentence(step)}")
        yield from command_lines


def _next_step(runs: Runs, overview: Overview) -> Advice:
    """Return the most useful thing for the user to do next, with its command."""
    verdict, answer, findings = overview
    if missing := (runs.before_tuning or runs).missing:
        lacking = count(len(missing), "missing run")
        return Advice(f"See the state of the {lacking}.", command_line("status", runs.sweep.name))
    for finding in findings:
        if isinstance(finding, Advice):
            return finding
    if answer and not main_table(answer):
        return Advice("Print the main table, which is too large for this summary.", answer.command)
    if verdict:
        return Advice("See how each pair of methods compares.", verdict.command)
    return Advice("Draw a figure of your own.", command_line("plot", runs.sweep.name))


def _names_with_full_stops(runs: Runs) -> list[str]:
    """Return the labels, values and metric names with a full stop that ends no sentence."""
    values = (value for name in runs.settings for value in runs.table[name].dropna().unique())
    names = {*runs.labels.own.values(), *map(str, values), *runs.metrics}
    return sorted((name for name in names if ". " in f"{name} "), key=len, reverse=True)


def _first_sentence(finding: Finding, names: Sequence[str]) -> str:
    """Return a finding's first sentence, ignoring full stops within `names`, such as `et al.`."""
    matches = re.finditer("|".join([*map(re.escape, names), r"(\.) "]), finding.text)
    end = next((match.end(1) for match in matches if match[1]), None)
    return printable(finding.text[:end])


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
