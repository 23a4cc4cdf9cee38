"""The allowed values of `table --format` and `--bold`, which the parser imports without pandas."""

from typing import Literal

TableFormat = Literal["text", "csv", "markdown", "latex"]
Bold = Literal["auto", "row", "col", "none"]
"""Whether the best cell of each row or of each column is marked."""
