"""What a report by length says in words: effects, thresholds, reach, and where to add seeds."""

import math
from collections.abc import Iterable, Iterator

from lengen_hpc.formatting import MAX_NAMED, first_few
from lengen_hpc.report.pages.advice import command_for_cells
from lengen_hpc.report.pages.effects import effect_findings
from lengen_hpc.report.runs import labels
from lengen_hpc.report.statistics import by_cell, mean_interval, share_interval
from lengen_hpc.report.tables.by_length import LengthTables, Threshold
from lengen_hpc.sweep.study import Finding

# A cell is worth more seeds if more than this share of resamples changes its verdict.
NOTABLE_FLIP_PROBABILITY = 0.05


def length_findings(report: LengthTables, own: Iterable[Finding]) -> Iterator[Finding]:
    settings = [name for name in report.runs.settings if name != report.axis.train_length]
    named = {labels(each.runs.head(1), settings)[0]: each for each in report.thresholds}
    yield from effect_findings(report)
    if named:
        yield from _thresholds(report, named)
    yield from _reach(report)
    yield from _untrained(report)
    yield from own
    yield _seed_count(report)
    # A search decides by itself where more seeds go. A stage or a tuning takes no single cell.
    if not ((spec := report.runs.sweep.spec).search or spec.tune or spec.stages):
        yield from _advice(report, named)


def _thresholds(report: LengthTables, named: dict[str, Threshold]) -> Iterator[Finding]:
    lengths = {name: each.shortest.length for name, each in named.items()}
    passing = {name: length for name, length in lengths.items() if math.isfinite(length)}
    text = (
        f"Configurations that pass at the test lengths, with a mean {report.criterion}: "
        f"{len(passing)} of {len(named)}."
    )
    if passing and report.axis.train_length in report.runs.settings:
        least = min(passing.values())
        best = first_few(name for name in passing if passing[name] == least)
        text += f" The smallest {report.axis.train_length} that passes is {least:g}, for {best}."
    yield Finding(text)
    falls = [
        f"{name} (at {', '.join(map(str, each.shortest.falls_again_at))})"
        for name, each in named.items()
        if each.shortest.falls_again_at
    ]
    if falls:
        yield Finding(f"A larger {report.axis.train_length} fails again for {first_few(falls)}.")


def _reach(report: LengthTables) -> Iterator[Finding]:
    if (reaches := report.reaches).empty:
        return
    text = f"Reach is the longest scored length up to which a run has {report.criterion}."
    if unbounded := int(reaches["fails_at"].isna().sum()):
        text += (
            f" For {unbounded} of {len(reaches)} it may be longer, since no scored length fails."
        )
    names = report.runs.distinguishing
    if report.axis.test_length:
        # Without the length, the settings that follow from it must tell the curves apart.
        names = [name for name in report.runs.settings if name != report.axis.test_length]
    by_name = reaches["reach"].astype(int).groupby(report.labels(names), sort=False)
    ranked = by_name.agg(["median", "min", "max"]).sort_values(
        "median", ascending=False, kind="stable"
    )
    cells = (
        f"{median:g}" + (f" ({low} to {high})" if low < high else "") + f" for {name}"
        for name, median, low, high in ranked.itertuples()
    )
    yield Finding(f"{text} The median reach over seeds is {first_few(cells)}.")


def _untrained(report: LengthTables) -> Iterator[Finding]:
    """Name the configurations that have not learned even their training lengths."""
    metric = report.runs.trained_metric
    if metric not in report.runs.metrics or report.criterion.is_ratio:
        return
    names = report.labels(report.runs.distinguishing)
    means = report.table[metric].groupby(names).mean()
    if not (weak := means[~report.criterion.passes(means)]).empty:
        yield Finding(
            "These fail even at their training lengths, so they say little about longer ones: "
            f"{first_few(weak.index)}."
        )


def _seed_count(report: LengthTables) -> Finding:
    """Say what the sweep's usual number of seeds can show."""
    seeds = int(by_cell(report.table, report.runs.settings).size().mode().max())
    if seeds == 1:
        return Finding(
            "Most configurations have one seed, so they have no confidence interval, and a "
            "difference between two of them may be noise."
        )
    _, margin = mean_interval(0, math.sqrt(1 - 1 / seeds), seeds)  # For a sample std of 1.
    lowest_share, _ = share_interval(seeds, seeds)
    return Finding(
        f"Most configurations have {seeds} seeds, so Student's interval of a mean is "
        f"± {margin:.1f} standard deviations. That is too narrow if a seed can fail outright and "
        f"none has here: even if all {seeds} pass, the true pass rate may be as low as "
        f"{lowest_share:.0%}."
    )


def _advice(report: LengthTables, named: dict[str, Threshold]) -> Iterator[Finding]:
    """Name the configurations whose verdict is least certain, with a command to add seeds."""
    cells = [
        (probability, int(each.runs.index[each.lengths == length][0]))
        for each in named.values()
        for length, probability in each.shortest.flip_probability.items()
        if probability > NOTABLE_FLIP_PROBABILITY
    ]
    if runs := [run for _, run in sorted(cells, key=lambda cell: -cell[0])]:
        names = labels(report.table.loc[runs], report.runs.distinguishing)
        yield Finding(
            f"It is uncertain whether these pass, so add seeds to them first: {first_few(names)}.",
            command_for_cells(report.runs, runs[:MAX_NAMED], report.seeds[0]),
        )
