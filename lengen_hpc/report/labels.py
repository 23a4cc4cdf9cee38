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
    """With none given, everything goes by the name that a spec has for it."""

    own: Mapping[str, str] = field(default_factory=dict)
    """The user's, by `normal_key`: a name, a value, or `name=value`."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """The study's, for its parameters and metrics."""
    tests: Collection[str] = ()
    with_lengths: Callable[[str], str | None] = lambda _: None
    """Gives a default label for a metric that names its lengths, if there is one."""
    unnamed: Collection[str] = ()
    """Further parameters whose values go without the parameter's name."""

    def name(self, key: str) -> str:
        """Return a parameter's or a metric's label, as it stands within a sentence."""
        test, _, usual = key.rpartition(".")
        if key not in self.own and test in self.tests:
            label = self.own.get(usual) or self.with_lengths(key) or self.defaults.get(usual, usual)
            return f"{label} ({', '.join(map(self.name, test.split('.')))})"
        return self.own.get(key) or self.with_lengths(key) or self.defaults.get(key, key)

    def names(self, keys: Iterable[str]) -> str:
        return listed(map(self.name, keys))

    def title(self, key: str) -> str:
        """Return it for an axis or a heading. The user's own spelling stays as it is."""
        usual = key.rpartition(".")[2] if key.rpartition(".")[0] in self.tests else key
        label = self.name(key)
        is_ours = usual in self.defaults and self.own.keys().isdisjoint((key, usual))
        return label[:1].upper() + label[1:] if is_ours else label

    def value(self, name: str, value: Any) -> str:
        return self._own_value(name, value) or value_text(value)

    def setting(self, name: str, value: Any) -> str:
        """Describe a parameter's value so that it needs no heading, as in a legend."""
        text, label = value_text(value), self.name(name)
        if own := self._own_value(name, value):
            return own
        if name in self.unnamed:
            return text
        if name in self.defaults and text in ("true", "false", "none"):
            return f"{'with' if text == 'true' else 'without'} {label}"
        return f"{label} = {text}"

    def rows(
        self, table: pd.DataFrame, names: Sequence[str], if_none: str = ONLY_CONFIGURATION
    ) -> list[str]:
        """Describe each row by these columns. Rows that differ never get the same text."""
        cells = table[list(names)].to_numpy(dtype=object)
        texts, plain = (
            [
                ", ".join(
                    each.setting(*it) for it in zip(names, row, strict=True) if pd.notna(it[1])
                )
                or if_none
                for row in cells
            ]
            for each in (self, Labels())
        )
        meanings = pd.Series(plain, texts, object).groupby(level=0).nunique()
        return [
            f"{text} ({own})" if meanings[text] > 1 else text
            for text, own in zip(texts, plain, strict=True)
        ]

    def table(self, table: pd.DataFrame, parameters: Collection[str]) -> pd.DataFrame:
        """Return one of a report's tables for reading, and not for a program."""
        shown = table.copy(deep=False)
        for name in table.columns.intersection(list(parameters)) if self.own else ():
            labelled = {it: self._own_value(name, it) for it in table[name].dropna().unique()}
            if any(labelled.values()):
                shown[name] = (
                    table[name].astype(object).map(lambda it, to=labelled: to.get(it) or it)
                )
        return shown.rename(columns=self._heading)

    @cached_property
    def math(self) -> frozenset[str]:
        """The formulas in the user's labels, with their `$` signs. Any other text stays text."""
        found = (formula for label in self.own.values() for formula in MATH.findall(label))
        return frozenset(filter(_is_math, found))

    def _own_value(self, name: str, value: Any) -> str | None:
        if not self.own or pd.isna(value):
            return None
        text = value_text(value)
        return self.own.get(normal_key(f"{name}={text}")) or self.own.get(normal_key(text))

    def _heading(self, column: object) -> str:
        statistic, _, of = (column := str(column)).partition("_")
        if self.name(column) == column and statistic in STATISTICS and self.name(of) != of:
            return STATISTICS[statistic].format(self.name(of))
        return self.name(column)


@cache
def _is_math(formula: str) -> bool:
    """Only what matplotlib can draw counts, so that a label cannot run other LaTeX."""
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
    given: Mapping[str, str] | Sequence[str], tables: Sequence[pd.DataFrame], names: Iterable[str]
) -> dict[str, str]:
    """Read `--label KEY=TEXT`. A key is one of `names`, or of the tables' columns or values."""
    columns = [(str(name), column) for table in tables for name, column in table.items()]
    values = [(name, value_text(it)) for name, each in columns for it in each.dropna().unique()]
    keys = [*names, *dict(columns), *(it for _, it in values), *map("=".join, values)]
    known = dict.fromkeys(map(normal_key, keys))
    labels = {}
    for each in given:
        pairs = [(each, given[each])] if isinstance(given, Mapping) else _splits(each)
        if not pairs:
            raise InputError(f"--label {each} must look like KEY=TEXT")
        key, text = next((it for it in pairs if normal_key(str(it[0])) in known), pairs[-1])
        if (key := normal_key(str(key))) not in known:
            match = nearest(key, known)
            hint = f"; did you mean {match}?" if match else ""
            raise InputError(f"--label: {key} is no parameter, value or metric of these runs{hint}")
        if complaint := label_error(text):
            raise InputError(f"--label {key} {complaint}")
        labels[key] = text.strip()
    return labels


def _splits(text: str) -> list[tuple[str, str]]:
    """Return each way to read it as KEY=TEXT, the longest key first."""
    return [(text[: it.start()], text[it.end() :]) for it in re.finditer("=", text)][::-1]
