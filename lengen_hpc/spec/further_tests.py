"""Reading a spec's `tests`: extra test sets on which each trained model is scored.

A test has a name, and lists the parameters in which it differs from the task's main test.
"""

import re
from typing import Any

from lengen_hpc.spec.blocks import BlockReader, Setting
from lengen_hpc.spec.document import Node, Section, entries_of, is_blank
from lengen_hpc.sweep.params import FURTHER_TESTS
from lengen_hpc.sweep.scores import TEST_NAME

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
        block = reader.read(child, f"tests.{name}")
        tests[name] = {key: row[0] for key, row in block.values().items()}
        for key, (first, *others) in block.settings.items():
            if others:
                errors.add(
                    first.origin, f"tests.{name}.{key} takes one value; add one test per value"
                )
    return {FURTHER_TESTS: [Setting(tests, node.origin)]} if tests else {}
