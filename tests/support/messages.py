"""Checking what a message says, without pinning its wording."""

import re


def mentions(text, *words):
    """Whether the text has these words, in this order."""
    return re.search(".*".join(map(re.escape, words)), text, re.DOTALL) is not None


def tables_in(findings):
    """The rows of each finding's table, by the finding's text."""
    return {finding.text: finding.table.rows for finding in findings if hasattr(finding, "table")}
