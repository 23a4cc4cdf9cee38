"""What a report by length says in words: what passes, effects, reach, and where to add seeds.

A configuration is one mix of all the swept parameters but the seeds, in every sentence.
"""

import math
from collections.abc import Iterable, Iterator
from statistics import fmean

from lengen_hpc.formatting import MAX_NAMED, count, first_few
from lengen_hpc.report.advice import Advice, command_for_cells
from lengen_hpc.report.pages.effects import effect_findings
from lengen_hpc.report.pages.tabulated import tabulated
from lengen_hpc.report.statistics import by_cell, share_interval
from lengen_hpc.report.tables.by_length import LengthTables
from lengen_hpc.report.tables.decimals import format_of_column
from lengen_hpc.report.tables.rendering import AT_LEAST
from lengen_hpc.sweep.study import Finding

# A cell is worth more seeds if more than this share of resamples changes its verdict.
NOTABLE_FLIP_PROBABILITY = 0.05


def length_findings(report: LengthTables, own: Iterable[Finding]) -> Iterator[Finding]:
    """Yield them with the most important first, since the end of a run shows only those."""
    yield from _passing(report)
    yield from _untrained(report)
    yield from effect_findings(report)
    yield from _thresholds(report)
    yield from _reach(report)
    yield from own
    yield _seed_count(report)
    # A search decides by itself where more seeds go. A stage or a tuning takes no single cell.
    if not ((spec := report.runs.sweep.spec).search or spec.tune or spec.stages):
        yield from _advice(report)


def _share(report: LengthTables, some: int, verb: str) -> str:
    """Begin a sentence, as in `1 of 12 configurations passes`."""
    total = by_cell(report.table, report.runs.settings).ngroups
    ending = ("es" if verb.endswith("s") else "s") * (some == 1)
    return f"{some} of {count(total, 'configuration')} {verb}{ending}"


def _passing(report: LengthTables) -> Iterator[Finding]:
    if (judged := report.scores.dropna(subset="passes")).empty:
        return
    means = by_cell(judged, report.runs.settings)[report.axis.score].agg(fmean)
    passing = _share(report, int(report.criterion.passes(means).sum()), "pass")
    yield Finding(f"{passing} at the test lengths, with a mean {report.criterion}.")


def _untrained(report: LengthTables) -> Iterator[Finding]:
    """Name the configurations that have not learned even their training lengths."""
    metric = report.runs.trained_metric
    if metric not in report.runs.metrics or report.criterion.is_ratio:
        return
    means = (
        report.table[metric].groupby(report.labels(report.runs.distinguishing), sort=False).mean()
    )
    if not (weak := means[~report.criterion.passes(means)]).empty:
        yield tabulated(
            f"{_share(report, len(weak), 'fail')} even at the training lengths, which says little "
            "about longer ones.",
            ["Configuration", report.runs.labels.title(metric)],
            [[str(name), f"{mean:.3f}"] for name, mean in weak.items()],
        )


def _thresholds(report: LengthTables) -> Iterator[Finding]:
    runs, length = report.runs, str(report.axis.train_length)
    if length not in runs.settings:
        return
    found = sorted(report.thresholds, key=lambda each: each.shortest.length)
    if not (found and math.isfinite(least := found[0].shortest.length)):
        return
    examples = report.table.loc[[each.runs.index[0] for each in found]]
    names = runs.labels.rows(examples, [name for name in runs.settings if name != length])
    rows = [
        [
            name,
            f"{it.length:g}" if math.isfinite(it.length) else "none",
            ", ".join(map(str, it.falls_again_at)),
        ]
        for name, it in zip(names, (each.shortest for each in found), strict=True)
    ]
    columns = 2 + (falls := any(row[2] for row in rows))
    yield tabulated(
        f"Training up to length {least:g} is the least that passes"
        f"{', and some longer training fails again' * falls}.",
        ["Setting", "Least training length that passes", "Fails again at"][:columns],
        [row[:columns] for row in rows],
    )


def _reach(report: LengthTables) -> Iterator[Finding]:
    if (reaches := report.reaches).empty:
        return
    names = report.runs.distinguishing
    if report.axis.test_length:
        # Without the length, the settings that follow from it must tell the curves apart.
        names = [name for name in report.runs.settings if name != report.axis.test_length]
    labels, is_open = report.labels(names)[reaches.index], reaches["fails_at"].isna()
    by_name = reaches["reach"].astype(int).groupby(labels, sort=False)
    ranked = by_name.agg(["median", "min", "max"]).sort_values(
        "median", ascending=False, kind="stable"
    )
    least_open = reaches["reach"][is_open].groupby(labels).min().to_dict()
    form = format_of_column(ranked["median"])

    def printed(name: object, reach: float, form: str = ".0f") -> str:
        """A reach that is the longest test may be longer, and so may a statistic at or above it."""
        return (
            f"{AT_LEAST} {reach:{form}}"
            if reach >= least_open.get(name, math.inf)
            else f"{reach:{form}}"
        )

    best = printed(ranked.index[0], ranked["median"].iloc[0], "g")
    text = (
        f"The best median reach is {best}. Reach is the longest scored length up to which a run "
        f"has {report.criterion}."
    )
    if unbounded := int(is_open.sum()):
        text += (
            f" For {unbounded} of {len(reaches)} it may be longer, since no scored length fails."
        )
    yield tabulated(
        text,
        ["Setting", "Median reach", "Worst seed", "Best seed"],
        [
            [name, printed(name, median, form), printed(name, low), printed(name, high)]
            for name, median, low, high in ranked.itertuples()
        ],
    )


def _seed_count(report: LengthTables) -> Finding:
    """Say what the sweep's usual number of seeds can show."""
    seeds = int(by_cell(report.table, report.runs.settings).size().mode().max())
    if seeds == 1:
        return Finding(
            "Most configurations have one seed, so they have no confidence interval, and a "
            "difference between two of them may be noise."
        )
    lowest_share, _ = share_interval(seeds, seeds)
    return Finding(
        f"Most configurations have {seeds} seeds.{_example_interval(report, seeds)} An interval of "
        f"a mean is too narrow if a seed can fail outright and none has here: even if all {seeds} "
        f"pass, the true pass rate may be as low as {lowest_share:.0%}."
    )


def _example_interval(report: LengthTables, seeds: int) -> str:
    """Give the interval of the best mean of so many seeds, as a sentence after a space."""
    score, cells = report.axis.score, report.intervals_table()
    cells = cells[cells[f"n_{score}"] == seeds]
    if cells.empty:
        return ""
    best = cells.sort_values(f"mean_{score}", ascending=report.criterion.is_ratio).iloc[0]
    mean, low, high = (best[f"{end}_{score}"] for end in ("mean", "low", "high"))
    return (
        f" The best mean {report.runs.labels.name(score)} is {mean:.3f}, and its 95 % interval is "
        f"{low:.3f} to {high:.3f}."
    )


def _advice(report: LengthTables) -> Iterator[Finding]:
    """Name the configurations whose verdict is least certain, with a command to add seeds."""
    cells = [
        (probability, int(each.runs.index[each.lengths == length][0]))
        for each in report.thresholds
        for length, probability in each.shortest.flip_probability.items()
        if probability > NOTABLE_FLIP_PROBABILITY
    ]
    if runs := [run for _, run in sorted(cells, key=lambda cell: -cell[0])]:
        names = report.runs.labels.rows(report.table.loc[runs], report.runs.distinguishing)
        yield Advice(
            f"Add seeds to the {count(len(runs), 'configuration')} whose passing is uncertain. "
            f"Begin with {first_few(names)}.",
            command_for_cells(report.runs, runs[:MAX_NAMED], report.seeds[0]),
        )
