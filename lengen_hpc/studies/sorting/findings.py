"""What the sorting study's numbers say, and what its seeds cannot."""

import math
from collections.abc import Iterator
from typing import cast

from lengen_hpc.formatting import MAX_NAMED, count, first_few, task_list
from lengen_hpc.report.advice import command_for_cells
from lengen_hpc.report.runs import Runs, labels
from lengen_hpc.report.statistics import by_cell, mean_interval, over_seeds, share_interval
from lengen_hpc.studies.sorting.confidence import Curve, curves
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.study import Finding
from lengen_hpc.sweep.values import format_value

# The share of resamples above which a cell is worth more seeds.
NOTABLE_DOUBT = 0.05


def sorting_findings(runs: Runs) -> Iterator[Finding]:
    settings = [name for name in runs.settings if name != "train_max_k"]
    named = {labels(each.runs.head(1), settings)[0]: each for each in curves(runs)}
    yield from _thresholds(named, runs.threshold)
    overlapping = [
        task
        for task, _ in runs.finished
        if cast(SortingParams, task.params).tests_on_trained_lengths
    ]
    if overlapping:
        yield Finding(
            f"The test lengths overlap the training lengths in {task_list(overlapping)}, so their "
            "exact match is not all generalization."
        )
    for name in settings:
        yield from _effect(runs, name)
    yield _limits(runs)
    # A search decides by itself where more seeds go.
    if runs.sweep.spec.search is None:
        yield from _needs(runs, named)


def _thresholds(named: dict[str, Curve], threshold: float) -> Iterator[Finding]:
    answers = {name: curve.sureness.answer for name, curve in named.items()}
    passing = {name: k for name, k in answers.items() if math.isfinite(k)}
    text = (
        f"{len(passing)} of {count(len(named), 'configuration')} reach a mean exact match of "
        f"{threshold} at the test lengths."
    )
    if passing:
        least = min(passing.values())
        soonest = first_few(name for name in passing if passing[name] == least)
        text += f" The shortest training length that does is K = {least:g}, for {soonest}."
    yield Finding(text)
    falls = [
        f"{name} (K = {', '.join(map(str, curve.falls_again_at))})"
        for name, curve in named.items()
        if curve.falls_again_at
    ]
    if falls:
        yield Finding(f"After passing, the mean falls below it again for {first_few(falls)}.")


def _effect(runs: Runs, name: str) -> Iterator[Finding]:
    """Over the cells that have every value of this setting, so that like is held against like."""
    others = [other for other in runs.settings if other != name]
    cells = over_seeds(runs.table.dropna(subset=name), runs.settings, "gen_em")
    values = cells[name].nunique()
    matched = cells[by_cell(cells, others)[name].transform("size") == values]
    if values > 1 and not matched.empty:
        means = matched.groupby(name)["mean_gen_em"].mean().sort_values(ascending=False)
        listed = ", ".join(
            f"{mean:.3f} with {format_value(value)}" for value, mean in means.items()
        )
        alike = len(matched) // values
        over = f", on average over {alike} settings of the rest" if alike > 1 else ""
        yield Finding(f"By {name}, exact match is {listed}{over}.")


def _limits(runs: Runs) -> Finding:
    seeds = int(by_cell(runs.table, runs.settings).size().mode().max())
    if seeds == 1:
        return Finding(
            "Most cells have one seed, which gives no interval: it cannot show how much of a "
            "difference between two cells is chance."
        )
    _, margin = mean_interval(0, 1, seeds)
    least_share, _ = share_interval(seeds, seeds)
    return Finding(
        f"Most cells have {seeds} seeds. A 95 % interval of their mean then reaches {margin:.1f} "
        f"standard deviations either way, and is too narrow if a seed only now and then fails. "
        f"Even if all {seeds} pass, that shows no more than that {least_share:.0%} of seeds do."
    )


def _needs(runs: Runs, named: dict[str, Curve]) -> Iterator[Finding]:
    cells = [
        (doubt, f"{name} at K = {k}", curve.runs.index[curve.runs["train_max_k"] == k][0])
        for name, curve in named.items()
        for k, doubt in curve.sureness.doubts.items()
        if doubt > NOTABLE_DOUBT
    ]
    cells.sort(key=lambda cell: -cell[0])
    if cells:
        yield Finding(
            "These cells most need more seeds, as they are the likeliest to move a smallest K: "
            f"{first_few(name for _, name, _ in cells)}.",
            command_for_cells(runs, [int(row) for *_, row in cells[:MAX_NAMED]]),
        )
