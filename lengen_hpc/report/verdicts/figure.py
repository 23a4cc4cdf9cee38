"""The figure of a verdict: each pair's probability of improvement, and each problem's own."""

from typing import Any

import pandas as pd
from matplotlib.lines import Line2D

from lengen_hpc.report.figures import plots
from lengen_hpc.report.figures.plots import GUIDE, SCORE_LIMITS, PaperFigure
from lengen_hpc.report.verdicts.tables import headline, pair_rows, remarks
from lengen_hpc.report.verdicts.verdict import MethodRanking

MOST_NAMED_PROBLEMS = 9
ROW_INCHES, WIDTH_INCHES = 0.42, 6
# The share of a row over which its problems are spread, so that equal ones do not hide each other.
DODGE = 0.55
NO_LINE: dict[str, Any] = {"linestyle": "none"}
MEAN: dict[str, Any] = NO_LINE | {"marker": "o", "markersize": 9, "color": "0.1"}
UNNAMED: dict[str, Any] = {"color": "0.6", "marker": "."}
UNCLEAR = MEAN | {"markerfacecolor": "white"}


def verdict_figure(verdict: MethodRanking) -> PaperFigure:
    """Draw it within `plots.paper_style`."""
    pairs, problems = verdict.pairs, verdict.problems if verdict.problems[1:] else []
    figure = PaperFigure(
        figsize=(WIDTH_INCHES, 1.2 + ROW_INCHES * len(pairs)), layout="constrained"
    )
    axes, styles = figure.add_subplot(), plots.series_styles(it.label for it in problems)
    if problems[MOST_NAMED_PROBLEMS:]:
        styles = dict.fromkeys(styles, UNNAMED)
    for row, pair in enumerate(pairs):
        axes.plot(pair.improvement, row, **(UNCLEAR if pair.verdict == "unclear" else MEAN))
        if pair.obstacle:
            axes.text(1 / 2, row, "not comparable", ha="center", va="center", backgroundcolor="w")
        for index, problem in enumerate(problems):
            if problem in pair.by_problem:
                place = row + DODGE * (index / (len(problems) - 1) - 1 / 2)
                axes.plot(pair.by_problem[problem], place, markersize=4, **styles[problem.label])
    axes.axvline(1 / 2, **GUIDE)
    axes.set_yticks(range(len(pairs)), [f"{it.a.label}  vs  {it.b.label}" for it in pairs])
    axes.set_yticks([row + 1 / 2 for row in range(len(pairs))], minor=True)
    axes.grid(visible=False, axis="y")
    axes.grid(which="minor", axis="y")
    axes.set(xlim=SCORE_LIMITS, ylim=(len(pairs) - 1 / 2, -1 / 2))
    axes.set_xlabel("Probability that a run of the first beats one of the second")
    named: dict[str, Any] = (
        {} if problems[MOST_NAMED_PROBLEMS:] else {it: styles[it] | NO_LINE for it in styles}
    )
    marks = {"Clear": MEAN, "Unclear": UNCLEAR}
    handles = [Line2D([], [], label=it, **style) for it, style in (*marks.items(), *named.items())]
    plots.add_legend(figure, handles)

    sentences = [headline(verdict), "A large dot is filled if its pair has a verdict."]
    if problems:
        sentences.append(f"Small marks are each {verdict.runs.labels.names(verdict.across)} alone.")
    figure.remarks = remarks(verdict)
    figure.caption = " ".join([*sentences, *figure.remarks])
    figure.numbers, figure.stem = pd.DataFrame(pair_rows(verdict)), "verdict"
    return figure
