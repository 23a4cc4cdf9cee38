"""A spec's `tests`: further test sets, each given by the parameters in which it differs."""

import re
from typing import Any

from lengen_hpc.spec.blocks import BlockReader, Setting
from lengen_hpc.spec.document import Node, Section, entries_of, is_blank
from lengen_hpc.sweep.params import FURTHER_TESTS
from lengen_hpc.sweep.scores import TEST_NAME

EXAMPLE = "sparse: {problem.test_p_ignore: 0.98}"


def read_tests(node: Node, reader: BlockReader) -> dict[str, list[Setting]]:
    """Return the setting that gives every task these tests, as `params` would have it."""
    errors, tests = reader.errors, dict[str, dict[str, Any]]()
    if is_blank(node):
        return {}
    if FURTHER_TESTS not in reader.params_class.model_fields:
        errors.add(
            node.origin,
            f'tests is for studies that train our models, and not "{reader.study_name}"',
        )
        return {}
    for name, child in entries_of(node, "tests", errors).items():
        if not (re.fullmatch(TEST_NAME, name) and isinstance(child, Section) and child.entries):
            message = f"tests.{name} must be one word and the values that differ, as in `{EXAMPLE}`"
            errors.add(child.origin, message)
            continue
        block = reader.read(child, f"tests.{name}")
        tests[name] = {key: row[0] for key, row in block.values().items()}
        for key, (first, *others) in block.settings.items():
            if others:
                errors.add(
                    first.origin, f"tests.{name}.{key} takes one value; name a test for each"
                )
    return {FURTHER_TESTS: [Setting(tests, node.origin)]} if tests else {}
