"""Published files that are not ours to ship, for the tests that check against them."""

import os
from pathlib import Path

import pytest


def published_file(name):
    """Find it anywhere in the folder that LENGEN_TEST_DATA names, or skip the test."""
    folder = os.environ.get("LENGEN_TEST_DATA")
    found = sorted(Path(folder).rglob(name)) if folder else []
    if not found:
        pytest.skip(f"needs LENGEN_TEST_DATA, a folder that holds {name}")
    return found[0]
