"""The words that tables, figures and findings show for parameters, values and metrics."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import pandas as pd

from lengen_hpc.errors import InputError, nearest, warn
from lengen_hpc.formatting import as_mathtext, listed
from lengen_hpc.report.columns import value_text
from lengen_hpc.spec.labels import label_error, normal_key

ONLY_CONFIGURATION = "all runs"
# As in Pandoc, so that "$5 or $6" is text.
MATH = re.compile(r"\$(?!\s)[^$]*[^$\s\\]\$(?!\d)")
STATISTICS = {
    "mean": "mean {}",
    "median": "median {}",
    "best": "best {}",
    "worst": "worst {}",
    "std": "std of {}",
    "n": "runs with {}",
    "low": "{}, lower bound",
    "high": "{}, upper bound",
    "min": "least {}",
}


@dataclass(frozen=True)
class Labels:
    """The display names of parameters, values and metrics. The default is the name in the spec."""

    own: Mapping[str, str] = field(default_factory=dict)
    """The user's labels, by the `normal_key` of a name, a value, or `name=value`."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """The study's labels for its parameters and metrics."""
    tests: Collection[str] = ()
    """The names of the extra tests, whose metrics are named `TEST.METRIC`."""
    with_lengths: Callable[[str], str | None] = lambda _: None
    """A function that returns a metric's label with its lengths, or None if it has none."""
    unnamed: Collection[str] = ()
    """The parameters whose values a legend shows without the parameter's name."""

    def name(self, key: str) -> str:
        """Return a parameter's or a metric's label, for use in the middle of a sentence."""
        test, _, metric = key.rpartition(".")
        if key not in self.own and test in self.tests:
            label = (
                self.own.get(metric) or self.with_lengths(key) or self.defaults.get(metric, metric)
            )
            return f"{label} ({', '.join(map(self.name, test.split('.')))})"
        return self.own.get(key) or self.with_lengths(key) or self.defaults.get(key, key)

    def names(self, keys: Iterable[str]) -> str:
        return listed(map(self.name, keys))

    def title(self, key: str) -> str:
        """Return a parameter's or a metric's label, for an axis or a heading.

        A label from the study is capitalized. A user's label or a raw name stays as written.
        """
        test, _, metric = key.rpartition(".")
        plain_key = metric if test in self.tests else key
        label = self.name(key)
        is_default = plain_key in self.defaults and self.own.keys().isdisjoint((key, plain_key))
        return label[:1].upper() + label[1:] if is_default else label

    def value(self, name: str, value: Any) -> str:
        """Return the user's label for a parameter's value, or else the value as text."""
        return self._users_label(name, value) or value_text(value)

    def setting(self, name: str, value: Any) -> str:
        """Describe a parameter's value for a legend, as in `depth = 4` or `without QK-norm`."""
        text, label = value_text(value), self.name(name)
        if users_label := self._users_label(name, value):
            return users_label
        if name in self.unnamed:
            return text
        if name in self.defaults and text in ("true", "false", "none"):
            return f"{'with' if text == 'true' else 'without'} {label}"
        return f"{label} = {text}"

    def rows(
        self, table: pd.DataFrame, names: Sequence[str], if_none: str = ONLY_CONFIGURATION
    ) -> list[str]:
        """Describe each row by the columns `names`. Rows that differ never get the same text."""
        rows = table[list(names)].to_numpy(dtype=object)

        def described(labels: Labels, row: Iterable[Any]) -> str:
            pairs = zip(names, row, strict=True)
            settings = (labels.setting(name, value) for name, value in pairs if pd.notna(value))
            return ", ".join(settings) or if_none

        no_labels = Labels()
        texts = [described(self, row) for row in rows]
        plain_texts = [described(no_labels, row) for row in rows]
        meanings = pd.Series(plain_texts, texts, object).groupby(level=0).nunique()
        return [
            f"{text} ({plain})" if meanings[text] > 1 else text
            for text, plain in zip(texts, plain_texts, strict=True)
        ]

    def table(self, table: pd.DataFrame, parameters: Collection[str]) -> pd.DataFrame:
        """Return a copy of a table, with labels in place of column names and parameter values."""
        shown = table.copy(deep=False)
        if self.own:
            for name in table.columns.intersection(list(parameters)):
                shown[name] = self._labelled_column(name, table[name])
        return shown.rename(columns=self._heading)

    @cached_property
    def math(self) -> frozenset[str]:
        """The valid `$...$` formulas in the user's labels, which are typeset as math."""
        formulas = (formula for label in self.own.values() for formula in MATH.findall(label))
        return frozenset(filter(_is_math, formulas))

    def _users_label(self, name: str, value: Any) -> str | None:
        if not self.own or pd.isna(value):
            return None
        text = value_text(value)
        return self.own.get(normal_key(f"{name}={text}")) or self.own.get(normal_key(text))

    def _labelled_column(self, name: str, column: pd.Series) -> pd.Series:
        labels = {value: self._users_label(name, value) for value in column.dropna().unique()}
        if not any(labels.values()):
            return column
        return column.astype(object).map(lambda value: labels.get(value) or value)

    def _heading(self, column: object) -> str:
        """Return a column's heading. For `mean_loss`, that is `mean` and the label of `loss`."""
        name = str(column)
        statistic, _, metric = name.partition("_")
        is_of_test = metric.rpartition(".")[0] in self.tests
        has_own_label = self.name(name) != name and not is_of_test
        if not has_own_label and statistic in STATISTICS and self.name(metric) != metric:
            return STATISTICS[statistic].format(self.name(metric))
        return self.name(name)


@cache
def _is_math(formula: str) -> bool:
    """Return whether matplotlib can draw a `$...$` formula, and warn if it cannot."""
    # No other formula reaches a LaTeX file, so that a label cannot run arbitrary LaTeX.
    from matplotlib.mathtext import MathTextParser

    try:
        if re.search(r"(?<!\\)[%#&]", formula):
            raise ValueError
        MathTextParser("path").parse(as_mathtext(formula))
    except ValueError:
        warn(f"Warning: {formula} is not math that matplotlib can draw, so it is shown as text.")
        return False
    return True


def asked_labels(
    asked: Mapping[str, str] | Sequence[str], tables: Sequence[pd.DataFrame], names: Iterable[str]
) -> dict[str, str]:
    """Parse the flags `--label KEY=TEXT`, or check a dict of labels. Return the labels by key.

    A key must be one of `names`, or a column, a value or a `column=value` of the tables.
    """
    columns = [(str(name), column) for table in tables for name, column in table.items()]
    values = [
        (name, value_text(value)) for name, column in columns for value in column.dropna().unique()
    ]
    keys = [*names, *dict(columns), *(text for _, text in values), *map("=".join, values)]
    valid = dict.fromkeys(map(normal_key, keys))
    labels = {}
    for entry in asked:
        readings = [(str(entry), asked[entry])] if isinstance(asked, Mapping) else _splits(entry)
        if not readings:
            raise InputError(f"--label {entry} must look like KEY=TEXT")
        readings = [(normal_key(key), text) for key, text in readings]
        key, text = next(((key, text) for key, text in readings if key in valid), readings[-1])
        if key not in valid:
            match = nearest(key, valid)
            hint = f"; did you mean {match}?" if match else ""
            raise InputError(
                f"--label: {key} is not a parameter, value or metric of these runs{hint}"
            )
        if complaint := label_error(text):
            raise InputError(f"--label {key} {complaint}")
        labels[key] = text.strip()
    return labels


def _splits(text: str) -> list[tuple[str, str]]:
    """Return each way to split a text into KEY and TEXT at an `=`, the longest key first."""
    return [(text[: sign.start()], text[sign.end() :]) for sign in re.finditer("=", text)][::-1]
