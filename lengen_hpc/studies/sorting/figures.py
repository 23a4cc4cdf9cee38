"""The five figures of the original sorting study, which this package reproduces.

Each panel shows one model architecture. K is the length of the list to sort.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from lengen_hpc.formatting import count
from lengen_hpc.report.figures.chart import Chart
from lengen_hpc.report.figures.plots import (
    GUIDE,
    PALETTE,
    SCORE_LIMITS,
    PaperFigure,
    add_legend,
    captioned,
    panel_figure,
)
from lengen_hpc.report.labels import Labels
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.statistics import std_bar

COLOURS = dict(zip(("fixed", "mix", "curriculum"), PALETTE, strict=False))
MARKERS = {"fixed": "o", "mix": "s", "curriculum": "^"}
REGIME_LABELS = {"fixed": "Fixed K", "mix": "Mix", "curriculum": "Curriculum"}
CURVES_CAPTION = (
    "Exact match at the test lengths against the longest training length, {}. Points are means "
    "over seeds, and bars show one standard deviation."
)
# Each figure's caption, and the `--where` with which `lengen plot` draws a similar figure.
CAPTIONS = {
    "fig1_main_result": (
        CURVES_CAPTION.format("for each regime, with LayerNorm"),
        "use_layernorm=true",
    ),
    "fig2_layernorm_dynamic": (
        CURVES_CAPTION.format("with and without LayerNorm, trained on several lengths"),
        "regime!=fixed",
    ),
    "fig3_layernorm_fixed": (
        CURVES_CAPTION.format("with and without LayerNorm, trained on one length"),
        "regime=fixed",
    ),
    "fig4_in_dist_vs_ood": (
        "Each run's exact match at the test lengths against its exact match at the training "
        "lengths. Runs at the bottom right have learned to sort, but do not generalize.",
        None,
    ),
    "fig5_layernorm_effect_size": (
        "What LayerNorm adds to the mean exact match at the test lengths, all else equal.",
        None,
    ),
}


def published_figures(finished: Runs, extras: Sequence[str]) -> Iterator[tuple[str, PaperFigure]]:
    """Yield the file stem and the figure for each of the original study's five figures.

    A figure has one panel for each combination of the architecture and the parameters in `extras`.
    """
    keys = ["n_layers", "use_mlp", *extras]
    runs, labels = finished.table.sort_values(keys), finished.labels
    models = runs[keys].drop_duplicates()
    settings = labels.rows(models, extras, "")
    models["panel"] = list(map(_title, models["n_layers"], models["use_mlp"], settings))
    runs = runs.merge(models, on=keys, how="left")
    curves = partial(_curves, labels=labels, threshold=finished.threshold)
    # Other models have no LayerNorm to switch off, so they are drawn in the main style.
    is_transformer = runs["use_layernorm"].notna()
    runs["use_layernorm"] = ~runs["use_layernorm"].isin([False])
    transformers = runs[is_transformer]
    is_fixed = transformers["regime"] == "fixed"
    by_norm = partial(curves, by_norm=True)
    noun = "runs" if is_transformer.all() else "transformers"

    figures = {
        "fig1_main_result": curves(runs[runs["use_layernorm"]], "runs with LayerNorm"),
        "fig2_layernorm_dynamic": by_norm(transformers[~is_fixed], f"{noun} of mix or curriculum"),
        "fig3_layernorm_fixed": by_norm(transformers[is_fixed], f"{noun} at a fixed K"),
        "fig4_in_dist_vs_ood": _in_against_out(runs, labels, by_norm=not transformers.empty),
        "fig5_layernorm_effect_size": _layernorm_effect(transformers, labels),
    }
    # With one training length, the figure by length says more.
    figures["fig1_main_result"].is_answer = "train_max_k" in finished.distinguishing
    for stem, figure in figures.items():
        caption, where = CAPTIONS[stem]
        chart = Chart(x="train_max_k", y=["gen_em"])
        similar = chart.command(finished, where) if where else None
        yield stem, captioned(figure, caption, similar)


def _curves(
    runs: pd.DataFrame, wanted: str, *, labels: Labels, threshold: float, by_norm: bool = False
) -> PaperFigure:
    figure, panels = panel_figure(
        runs, _length_label(labels), _test_label(runs, labels), f"finished {wanted}"
    )
    for axes, panel in panels:
        for style, line in _series(panel):
            sns.lineplot(
                line,
                x="train_max_k",
                y="gen_em",
                errorbar=std_bar,
                err_style="bars",
                err_kws={"capsize": 2, "elinewidth": 0.8, "capthick": 0.8},
                zorder=3,
                ax=axes,
                **style,
            )
        axes.axhline(threshold, **GUIDE)
        axes.set_ylim(SCORE_LIMITS)
        _mark_lengths(axes, runs)
    guide = Line2D([], [], label=str(threshold), **GUIDE)
    add_legend(figure, [*_legend(runs, labels, by_norm=by_norm), guide])
    return figure


def _in_against_out(runs: pd.DataFrame, labels: Labels, *, by_norm: bool) -> PaperFigure:
    x_label = labels.own.get("in_dist_em", "Exact match at the training lengths")
    figure, panels = panel_figure(runs, x_label, _test_label(runs, labels), "finished runs")
    for axes, panel in panels:
        for style, points in _series(panel):
            sns.scatterplot(
                points,
                x="in_dist_em",
                y="gen_em",
                marker=style["marker"],
                facecolor=style["markerfacecolor"],
                edgecolor=style["color"],
                linewidth=0.9,
                alpha=0.75,
                ax=axes,
            )
        axes.axline((0, 0), slope=1, **GUIDE)
        axes.set(xlim=SCORE_LIMITS, ylim=SCORE_LIMITS)
    add_legend(figure, _legend(runs, labels, by_norm=by_norm, linestyle="none"))
    return figure


def _layernorm_effect(runs: pd.DataFrame, labels: Labels) -> PaperFigure:
    cell = ["panel", "regime", "train_max_k"]
    with_norm, without = (
        runs[runs["use_layernorm"] == used].groupby(cell, sort=False)["gen_em"].mean().reset_index()
        for used in (True, False)
    )
    effects = with_norm.merge(without, on=cell, suffixes=("", "_without"))
    effects["effect"] = effects["gen_em"] - effects["gen_em_without"]

    y_label = "Exact match, LayerNorm on \N{MINUS SIGN} off"
    figure, panels = panel_figure(
        effects, _length_label(labels), y_label, "runs that differ in LayerNorm alone"
    )
    regimes = _regimes(effects)
    for axes, panel in panels:
        sns.barplot(
            panel,
            x="train_max_k",
            y="effect",
            order=sorted(set(effects["train_max_k"])),
            hue="regime",
            hue_order=regimes,
            palette=COLOURS,
            saturation=1,
            errorbar=None,
            legend=False,
            ax=axes,
        )
        axes.axhline(0, color="0.2", linewidth=0.8)
        axes.set_ylim(min(0, effects["effect"].min()) + SCORE_LIMITS[0], SCORE_LIMITS[1])
    patches = [
        Patch(color=COLOURS[regime], label=_regime_label(regime, labels)) for regime in regimes
    ]
    add_legend(figure, patches)
    return figure


def _series(panel: pd.DataFrame) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    for regime in _regimes(panel):
        for use_layernorm in (True, False):
            rows = panel[(panel["regime"] == regime) & (panel["use_layernorm"] == use_layernorm)]
            if not rows.empty:
                yield _style(COLOURS[regime], MARKERS[regime], use_layernorm), rows


def _style(colour: object, marker: str, use_layernorm: bool) -> dict[str, Any]:
    return {
        "color": colour,
        "marker": marker,
        "markeredgecolor": colour,
        "markerfacecolor": colour if use_layernorm else "white",
        "linestyle": "-" if use_layernorm else "--",
    }


def _legend(runs: pd.DataFrame, labels: Labels, *, by_norm: bool, **changes: Any) -> list[Line2D]:
    entries = [
        (_regime_label(regime, labels), _style(COLOURS[regime], MARKERS[regime], True))
        for regime in _regimes(runs)
    ]
    if by_norm:
        entries.append(("LayerNorm", _style("0.2", "o", True)))
        entries.append(("No LayerNorm", _style("0.2", "o", False)))
    return [Line2D([], [], label=label, **(style | changes)) for label, style in entries]


def _regimes(rows: pd.DataFrame) -> list[str]:
    return [regime for regime in COLOURS if (rows["regime"] == regime).any()]


def _mark_lengths(axes: Axes, runs: pd.DataFrame) -> None:
    lengths = sorted(set(runs["train_max_k"]))
    axes.set_xticks(lengths[:: 1 + len(lengths) // 12])


def _regime_label(regime: str, labels: Labels) -> str:
    label = labels.value("regime", regime)
    return REGIME_LABELS[regime] if label == regime else label


def _length_label(labels: Labels) -> str:
    return labels.own.get("train_max_k", "Longest training length K")


def _test_label(runs: pd.DataFrame, labels: Labels) -> str:
    shortest, longest = runs["test_min_k"].min(), runs["test_max_k"].max()
    return labels.own.get("gen_em", f"Exact match at K = {shortest}\N{EN DASH}{longest}")


def _title(n_layers: Any, use_mlp: Any, settings: str) -> str:
    if pd.isna(n_layers):
        return settings
    model = f"{count(int(n_layers), 'layer')}, {'with MLP' if use_mlp else 'attention only'}"
    return f"{model}\n{settings}".strip()
