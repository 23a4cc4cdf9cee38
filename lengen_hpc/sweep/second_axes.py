"""A test with a second axis beside the length, as in `by_depth: {problem.depth: [0, 0.5, 1]}`.

A task scores each value as a test of its own, with a name such as `by_depth@0_5`. Reports join
those tests again.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from lengen_hpc.formatting import format_value

MARK = "@"

Tests = Mapping[str, Mapping[str, Any]]
"""For each test by name, the values in which it differs from the main test."""


class SecondAxis(NamedTuple):
    test: str
    """The test's name in the spec."""
    parameter: str
    values: dict[str, Any]
    """The parameter's values, by the names under which a task scores them."""


def name_at(test: str, value: Any) -> str:
    """Name the test of one value. The name has no dot or comma, since those separate names."""
    return test + MARK + re.sub(r"[^\w-]", "_", format_value(value))


def name_in_spec(test: str) -> str:
    return test.partition(MARK)[0]


def second_axes(tests: Tests) -> list[SecondAxis]:
    """Return the second axes of a task's `further_tests`."""
    groups: dict[str, list[str]] = {}
    for name in tests:
        if MARK in name:
            groups.setdefault(name_in_spec(name), []).append(name)
    axes = []
    for test, names in groups.items():
        first, last = tests[names[0]], tests[names[-1]]
        if parameter := next((key for key in first if first[key] != last.get(key)), None):
            axes.append(
                SecondAxis(test, parameter, {name: tests[name][parameter] for name in names})
            )
    return axes


def as_in_spec(tests: Tests) -> dict[str, dict[str, Any]]:
    """Return a task's `further_tests` as a spec's `tests`, with a list for each second axis."""
    written = {name_in_spec(name): dict(changes) for name, changes in tests.items()}
    for axis in second_axes(tests):
        written[axis.test][axis.parameter] = list(axis.values.values())
    return written
