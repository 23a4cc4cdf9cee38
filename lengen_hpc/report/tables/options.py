"""The choices of `lengen table`. The command line reads them here, without importing pandas."""

from typing import Literal

TableFormat = Literal["text", "csv", "markdown", "latex"]
Bold = Literal["auto", "row", "col", "none"]
"""Whether the best cell of each row or of each column is marked."""
