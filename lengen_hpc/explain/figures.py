"""The figures of `lengen explain`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from lengen_hpc.explain.explanation import Explanation, Head
from lengen_hpc.report.figures.curves import XAxis, curve_figure
from lengen_hpc.report.figures.plots import (
    GUIDE,
    PALETTE,
    PaperFigure,
    add_legend,
    captioned,
    series_styles,
)
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD

WIDTH_INCHES, MAP_INCHES = 4.8, 2.1


def score_figure(explanation: Explanation) -> PaperFigure:
    points = pd.DataFrame(
        {"length": list(explanation.scores), "value": list(explanation.scores.values())}
    )
    single_curve = {"panel": "", "series": ""}
    figure = curve_figure(
        points.assign(**single_curve, run=0),
        XAxis("Length"),
        "Exact match",
        series_styles([""]),
        is_score=True,
        threshold=DEFAULT_THRESHOLD,
        trained=pd.DataFrame([{**single_curve, "lengths": tuple(explanation.trained_lengths)}]),
    )
    figure.axes[0].plot(
        explanation.length, explanation.score, "x", color=PALETTE[3], markersize=8, mew=2
    )
    caption = (
        "Exact match by length. The cross marks the score on fresh samples of length "
        f"{explanation.length}."
    )
    return captioned(figure, caption)


def error_figure(explanation: Explanation) -> PaperFigure:
    figure = PaperFigure(figsize=(WIDTH_INCHES, 2.6), layout="constrained")
    axes, last = figure.add_subplot(), explanation.answer_tokens
    axes.hist(explanation.first_errors, np.arange(0.5, last + 1).tolist(), color=PALETTE[0], lw=0)
    axes.set(xlabel="Token of the answer", ylabel="Samples")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    if explanation.trained_answer_tokens < last:
        label = f"End of the answers at length {explanation.trained_length}"
        add_legend(
            figure, [axes.axvline(explanation.trained_answer_tokens + 0.5, label=label, **GUIDE)]
        )
    caption = f"Position of the first wrong token in an answer, at length {explanation.length}."
    return captioned(figure, caption)


def attention_figure(explanation: Explanation, heads: Sequence[Head]) -> PaperFigure:
    """Draw one layer's attention maps, with one row for each head.

    The left column shows the training length, and the right column the length being explained.
    """
    figure = PaperFigure(
        figsize=(WIDTH_INCHES, MAP_INCHES * len(heads) + 0.6), layout="constrained"
    )
    lengths = explanation.trained_length, explanation.length
    for row, head in zip(figure.subplots(len(heads), 2, squeeze=False), heads, strict=True):
        for axes, length, attended in zip(row, lengths, (head.trained, head.examined), strict=True):
            # Colours follow the square root, since weights are small at long lengths.
            image = axes.imshow(
                attended.weights, norm=PowerNorm(0.5, 0, 1), interpolation="nearest"
            )
            axes.set_title(f"Head {head.head}, length {length}: {attended.entropy:.2f} nats")
            axes.grid(visible=False)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(4, integer=True))
    figure.supxlabel("Key")
    figure.supylabel("Query")
    figure.colorbar(
        image, ax=figure.axes, location="top", shrink=0.6, aspect=30, ticks=[0, 0.1, 0.5, 1]
    )
    sample = "the first wrong sample" if explanation.mistakes else "a sample"
    caption = (
        f"Layer {heads[0].layer}: each head's attention weights on a sample of the training "
        f"length, and on {sample} of length {explanation.length}. The model is fed the right "
        "answer. Each title gives the entropy of the head's attention, averaged over the scored "
        "tokens of several samples."
    )
    return captioned(figure, caption)
