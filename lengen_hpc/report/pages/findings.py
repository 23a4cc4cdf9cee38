"""The findings of a sweep that is scored by length: what passes, how far, and where to add seeds.

A configuration is one combination of the swept parameters other than the seeds.
"""

import math
from collections.abc import Hashable, Iterable, Iterator
from statistics import fmean

from lengen_hpc.formatting import MAX_NAMED, count, first_few
from lengen_hpc.report.advice import add_seeds
from lengen_hpc.report.lower_bounds import LowerBounds
from lengen_hpc.report.pages.effects import effect_findings
from lengen_hpc.report.pages.tabulated import tabulated
from lengen_hpc.report.statistics import by_cell, share_interval
from lengen_hpc.report.tables.by_length import LengthTables
from lengen_hpc.report.tables.decimals import format_of_column
from lengen_hpc.report.tables.rendering import with_bound_mark
from lengen_hpc.sweep.study import Finding

# A configuration needs more seeds if more than this share of resamples flips its pass or fail.
NOTABLE_FLIP_PROBABILITY = 0.05


def length_findings(report: LengthTables, own: Iterable[Finding]) -> Iterator[Finding]:
    """Yield the standard findings about scores by length, and the study's `own` findings.

    The most important come first, since the terminal shows only the first few.
    """
    yield from _passing(report)
    yield from _untrained(report)
    yield from effect_findings(report)
    yield from _thresholds(report)
    yield from _reach(report)
    yield from own
    yield _seed_count(report)
    # A search decides by itself where more seeds go. A sweep with stages or tuning cannot add
    # seeds to a single configuration.
    spec = report.runs.sweep.spec
    if not (spec.search or spec.tune or spec.stages):
        yield from _advice(report)


def _out_of_all(report: LengthTables, number: int) -> str:
    """Return a text such as `3 of 12 configurations`."""
    total = by_cell(report.table, report.runs.settings).ngroups
    return f"{number} of {count(total, 'configuration')}"


def _passing(report: LengthTables) -> Iterator[Finding]:
    if (judged := report.scores.dropna(subset="passes")).empty:
        return
    means = by_cell(judged, report.runs.settings)[report.axis.score].agg(fmean)
    passing = int(report.criterion.passes(means).sum())
    verb = "passes" if passing == 1 else "pass"
    yield Finding(
        f"{_out_of_all(report, passing)} {verb} at the test lengths, with a mean "
        f"{report.criterion}."
    )


def _untrained(report: LengthTables) -> Iterator[Finding]:
    """Name the configurations that have not learned even their training lengths."""
    metric = report.runs.trained_metric
    if metric not in report.runs.metrics or report.criterion.is_ratio:
        return
    names = report.labels(report.runs.distinguishing)
    means = report.table[metric].groupby(names, sort=False).mean()
    if not (weak := means[~report.criterion.passes(means)]).empty:
        verb = "fails" if len(weak) == 1 else "fail"
        yield tabulated(
            f"{_out_of_all(report, len(weak))} {verb} even at the training lengths, so the "
            "scores at longer lengths say little.",
            ["Configuration", report.runs.labels.title(metric)],
            [[str(name), f"{mean:.3f}"] for name, mean in weak.items()],
        )


def _thresholds(report: LengthTables) -> Iterator[Finding]:
    """Report the shortest training length that passes, if the training length is swept."""
    runs, length = report.runs, str(report.axis.train_length)
    if length not in runs.settings:
        return
    thresholds = sorted(report.thresholds, key=lambda threshold: threshold.shortest.length)
    if not thresholds or math.isinf(thresholds[0].shortest.length):
        return
    examples = report.table.loc[[threshold.runs.index[0] for threshold in thresholds]]
    names = runs.labels.rows(examples, [name for name in runs.settings if name != length])
    answers = [threshold.shortest for threshold in thresholds]
    text = f"The shortest training length that passes is {answers[0].length:g}"
    header = ["Setting", "Least training length that passes"]
    rows = [
        [name, f"{answer.length:g}" if math.isfinite(answer.length) else "none"]
        for name, answer in zip(names, answers, strict=True)
    ]
    if any(answer.falls_again_at for answer in answers):
        text += ", but some longer training lengths fail"
        header.append("Fails again at")
        for row, answer in zip(rows, answers, strict=True):
            row.append(", ".join(map(str, answer.falls_again_at)))
    yield tabulated(f"{text}.", header, rows)


def _reach(report: LengthTables) -> Iterator[Finding]:
    """Report the median, worst and best reach.

    A run's reach is the longest length up to which all its scores pass.
    """
    if (reaches := report.reaches).empty:
        return
    names = report.runs.distinguishing
    if report.axis.test_length:
        # Without the length, the settings that follow from it must tell the curves apart.
        names = [name for name in report.runs.settings if name != report.axis.test_length]
    labels, is_capped = report.labels(names)[reaches.index], reaches["fails_at"].isna()
    by_label = reaches["reach"].astype(int).groupby(labels, sort=False)
    ranked = by_label.agg(["median", "min", "max"])
    ranked = ranked.sort_values("median", ascending=False, kind="stable")
    bounds = LowerBounds(reaches["reach"].astype(float).where(is_capped), labels)

    def printed(label: Hashable, reach: float, form: str = ".0f") -> str:
        return with_bound_mark(format(reach, form), bounds.marks_quantile(label, reach))

    best = printed(ranked.index[0], ranked["median"].iloc[0], "g")
    text = (
        f"The best median reach is {best}. Reach is the longest scored length up to which a run "
        f"has {report.criterion}."
    )
    if capped := int(is_capped.sum()):
        text += (
            f" For {capped} of {len(reaches)} models the true reach may be longer, since they "
            "pass at every scored length."
        )
    form = format_of_column(ranked["median"])
    yield tabulated(
        text,
        ["Setting", "Median reach", "Worst seed", "Best seed"],
        [
            [label, printed(label, median, form), printed(label, low), printed(label, high)]
            for label, median, low, high in ranked.itertuples()
        ],
    )


def _seed_count(report: LengthTables) -> Finding:
    """Say how many seeds most configurations have, and how uncertain that leaves their means."""
    seeds = int(by_cell(report.table, report.runs.settings).size().mode().max())
    if seeds == 1:
        return Finding(
            "Most configurations have one seed, so they have no confidence interval, and a "
            "difference between two of them may be noise."
        )
    lowest_share, _ = share_interval(seeds, seeds)
    sentences = [
        f"Most configurations have {seeds} seeds.",
        _example_interval(report, seeds),
        f"A few seeds can miss rare failures, which makes an interval too narrow: even if all "
        f"{seeds} pass, the true pass rate may be as low as {lowest_share:.0%}.",
    ]
    return Finding(" ".join(filter(None, sentences)))


def _example_interval(report: LengthTables, seeds: int) -> str:
    """Return a sentence that gives the best mean score and its 95 % interval.

    Only the configurations with exactly `seeds` scores count. If there is none, return "".
    """
    score, cells = report.axis.score, report.intervals_table()
    cells = cells[cells[f"n_{score}"] == seeds]
    if cells.empty:
        return ""
    best = cells.sort_values(f"mean_{score}", ascending=report.criterion.is_ratio).iloc[0]
    mean, low, high = (best[f"{end}_{score}"] for end in ("mean", "low", "high"))
    return (
        f"The best mean {report.runs.labels.name(score)} is {mean:.3f}, and its 95 % interval is "
        f"{low:.3f} to {high:.3f}."
    )


def _advice(report: LengthTables) -> Iterator[Finding]:
    """Advise more seeds for the configurations where the seed may decide between pass and fail."""
    uncertain = [
        (probability, int(threshold.runs.index[threshold.lengths == length][0]))
        for threshold in report.thresholds
        for length, probability in threshold.shortest.flip_probability.items()
        if probability > NOTABLE_FLIP_PROBABILITY
    ]
    rows = [row for _, row in sorted(uncertain, key=lambda pair: -pair[0])]
    if not rows:
        return
    runs = report.runs
    names = runs.labels.rows(report.table.loc[rows], runs.distinguishing)
    examples = [runs.rows[row].task for row in rows[:MAX_NAMED]]
    text = (
        f"Add seeds to the {count(len(rows), 'configuration')} that could either pass or fail. "
        f"Begin with {first_few(names)}."
    )
    yield add_seeds(text, runs.sweep, report.seeds[0], examples=examples)
