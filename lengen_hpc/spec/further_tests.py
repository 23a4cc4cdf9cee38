"""Reading a spec's `tests`: extra test sets on which each trained model is scored.

A test has a name, and lists the parameters in which it differs from the task's main test. One
parameter may have several values, which make a second axis beside the length.
"""

import re
from typing import Any

from lengen_hpc.formatting import listed
from lengen_hpc.spec.blocks import BlockReader, Setting, SpecBlock
from lengen_hpc.spec.document import ErrorList, Node, Section, entries_of, is_blank
from lengen_hpc.sweep.params import FURTHER_TESTS
from lengen_hpc.sweep.scores import TEST_NAME
from lengen_hpc.sweep.second_axes import name_at

MOST_VALUES = 100
EXAMPLE = "sparse: {problem.test_p_ignore: 0.98}"


def read_tests(node: Node, reader: BlockReader) -> dict[str, list[Setting]]:
    """Read a spec's `tests`, and return them as the value of the parameter `further_tests`."""
    errors = reader.errors
    if is_blank(node):
        return {}
    if FURTHER_TESTS not in reader.params_class.model_fields:
        errors.add(
            node.origin,
            f'tests cannot be used with "{reader.study_name}"; the `tests` block is only for '
            "studies that use lengen_hpc's own training loop",
        )
        return {}
    tests: dict[str, dict[str, Any]] = {}
    for name, child in entries_of(node, "tests", errors).items():
        if not (re.fullmatch(TEST_NAME, name) and isinstance(child, Section) and child.entries):
            errors.add(
                child.origin,
                f"tests.{name} is not a valid test. Its name must be one word, followed by the "
                f"values that differ from the main test, as in `{EXAMPLE}`",
            )
            continue
        tests |= _tests_of(name, reader.read(child, f"tests.{name}"), errors)
    return {FURTHER_TESTS: [Setting(tests, node.origin)]} if tests else {}


def _tests_of(name: str, block: SpecBlock, errors: ErrorList) -> dict[str, dict[str, Any]]:
    """Return one test, or a test for each value of the block's second axis."""
    rows = block.values()
    changes = {key: row[0] for key, row in rows.items()}
    axes = [key for key, row in rows.items() if len(row) > 1]
    if not axes:
        return {name: changes}
    key, origin = axes[0], block.settings[axes[-1]][0].origin
    tests = {name_at(name, value): changes | {key: value} for value in rows[key]}
    if len(axes) > 1:
        complaint = f"has lists for {listed(axes)}, and can have one; add a test for the other"
    elif len(rows[key]) > MOST_VALUES:
        complaint = f"has {len(rows[key]):,} values of {key}; give at most {MOST_VALUES}"
    elif len(tests) < len(rows[key]):
        complaint = f"has a value of {key} twice, or two that differ only in punctuation"
    else:
        return tests
    errors.add(origin, f"tests.{name} {complaint}")
    return {}
