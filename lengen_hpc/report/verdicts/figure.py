"""The figure of a verdict: for each pair of methods, the probability that the first wins."""

from typing import Any

import pandas as pd
from matplotlib.lines import Line2D

from lengen_hpc.report.figures import plots
from lengen_hpc.report.figures.plots import GUIDE, SCORE_LIMITS, PaperFigure
from lengen_hpc.report.verdicts.data import pair_rows
from lengen_hpc.report.verdicts.ranking import MethodRanking
from lengen_hpc.report.verdicts.sentences import headline, remarks

MOST_NAMED_PROBLEMS = 9
ROW_INCHES, WIDTH_INCHES = 0.42, 6
# The share of a row over which its problems are spread, so that equal ones do not hide each other.
DODGE = 0.55
NO_LINE: dict[str, Any] = {"linestyle": "none"}
MEAN: dict[str, Any] = NO_LINE | {"marker": "o", "markersize": 9, "color": "0.1"}
UNNAMED: dict[str, Any] = {"color": "0.6", "marker": "."}
UNCLEAR = MEAN | {"markerfacecolor": "white"}


def verdict_figure(verdict: MethodRanking) -> PaperFigure:
    """Draw a row for each pair of methods. Call this within `plots.paper_style`."""
    pairs = verdict.pairs
    problems = verdict.problems if len(verdict.problems) > 1 else []
    names_problems = len(problems) <= MOST_NAMED_PROBLEMS
    figure = PaperFigure(
        figsize=(WIDTH_INCHES, 1.2 + ROW_INCHES * len(pairs)), layout="constrained"
    )
    axes = figure.add_subplot()
    styles = plots.series_styles(problem.label for problem in problems)
    if not names_problems:
        styles = dict.fromkeys(styles, UNNAMED)
    for row, pair in enumerate(pairs):
        axes.plot(pair.improvement, row, **(UNCLEAR if pair.verdict == "unclear" else MEAN))
        if pair.obstacle:
            axes.text(1 / 2, row, "not comparable", ha="center", va="center", backgroundcolor="w")
        for index, problem in enumerate(problems):
            if problem in pair.by_problem:
                y = row + DODGE * (index / (len(problems) - 1) - 1 / 2)
                axes.plot(pair.by_problem[problem], y, markersize=4, **styles[problem.label])
    axes.axvline(1 / 2, **GUIDE)
    axes.set_yticks(range(len(pairs)), [f"{pair.a.label}  vs  {pair.b.label}" for pair in pairs])
    axes.set_yticks([row + 1 / 2 for row in range(len(pairs))], minor=True)
    axes.grid(visible=False, axis="y")
    axes.grid(which="minor", axis="y")
    axes.set(xlim=SCORE_LIMITS, ylim=(len(pairs) - 1 / 2, -1 / 2))
    axes.set_xlabel("Probability that a run of the first method wins")
    marks = {"Clear": MEAN, "Unclear": UNCLEAR}
    handles = [Line2D([], [], label=label, **style) for label, style in marks.items()]
    if names_problems:
        handles += [Line2D([], [], label=label, **styles[label], **NO_LINE) for label in styles]
    plots.add_legend(figure, handles)

    sentences = [headline(verdict), "A filled dot means that the pair differs significantly."]
    if problems:
        across = verdict.runs.labels.names(verdict.across)
        sentences.append(f"Each small mark shows the probability for one {across}.")
    figure.remarks = remarks(verdict)
    figure.caption = " ".join([*sentences, *figure.remarks])
    figure.numbers, figure.stem = pd.DataFrame(pair_rows(verdict)), "verdict"
    return figure
