"""Choosing the comparison of methods with which a sweep's report begins."""

from collections.abc import Sequence

import pandas as pd

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import command_line
from lengen_hpc.report.columns import independent_columns
from lengen_hpc.report.filtering import filtered
from lengen_hpc.report.runs import Runs
from lengen_hpc.report.statistics import by_cell
from lengen_hpc.report.summary import Reduction
from lengen_hpc.report.tables.joined import joined
from lengen_hpc.report.verdicts.compared import Compared
from lengen_hpc.report.verdicts.verdict import verdict_on


def leading_verdict(runs: Runs) -> Compared | None:
    """Compare a sweep's methods for the top of its report. Return None if that is not possible.

    Each method is taken at its last stage and its best learning rate. The methods are compared
    within each combination of the other swept parameters.
    """
    # Runs that each have one length share their model, and a search picks runs by their scores.
    if runs.axis.test_length or runs.sweep.spec.search:
        return None
    if set(runs.method_parameters).isdisjoint(runs.settings):
        return None
    compared, flags = joined(runs, with_lost=True), []
    for stage in runs.stage_columns:
        last_stage = f"{stage}={compared.table[stage].max()}"
        flags += ["--where", last_stage]
        compared = filtered(compared, [last_stage])
    table, names = compared.table, [name for name in runs.settings if name in compared.differing]
    methods = [name for name in names if name in runs.method_parameters]
    of_methods = [name for name in names if name in methods or _is_option(table, name, methods)]
    by = independent_columns(table, of_methods)
    rates = runs.sweep.study.rate_parameters if runs.trained_metric else ()
    best_over = [name for name in independent_columns(table, names, by) if name in rates]
    across = independent_columns(table, names, [*by, *best_over])
    for flag, parameters in (("--by", by), ("--across", across), ("--best-over", best_over)):
        if parameters:
            flags += [flag, ",".join(parameters)]
    try:
        verdict = verdict_on(compared, by, across, None, Reduction(best_over=best_over))
    except InputError:  # Such as a metric with no known direction.
        return None
    return Compared(verdict, command_line("compare", runs.sweep.name, flags))


def _is_option(table: pd.DataFrame, name: str, methods: Sequence[str]) -> bool:
    """Return whether some method does not use the parameter `name`, as an LSTM has no heads."""
    return bool(methods and by_cell(table, methods)[name].count().eq(0).any())
