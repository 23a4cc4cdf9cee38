"""The conditions of `--where`: `KEY=VALUE`, or a comparison such as `em_2x>0.9`."""

import math
import operator
import re
from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any, NamedTuple

from lengen_hpc.errors import InputError
from lengen_hpc.spec.blocks import read_where
from lengen_hpc.sweep.params import Params, is_group

ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
CONDITION = re.compile(r"\s*([^=<>!]*?)\s*(>=|<=|!=|==|>|<|=)\s*(.*?)\s*", re.DOTALL)


class Condition(NamedTuple):
    key: str
    sign: str
    value: str

    @classmethod
    def read(cls, text: str) -> "Condition":
        if not ((match := CONDITION.fullmatch(text)) and match[1]):
            raise InputError(
                f"--where {text}: write it as KEY=VALUE, such as --where seed=1, or as a "
                "comparison in quotes, such as --where 'lr>1e-3'"
            )
        return cls(match[1], match[2].replace("==", "="), match[3])

    def __str__(self) -> str:
        return "".join(self)

    def is_on_parameter(self, params_class: type[Params]) -> bool:
        return self.key in params_class.model_fields or is_group(params_class, self.key)

    def on_params(self, study: str, params_class: type[Params]) -> Callable[[Params], bool]:
        """Return a function that tests whether a task's parameters meet the condition."""
        if self.sign in ORDERINGS:
            holds = self.on_numbers()
            return lambda params: (
                self.key not in params.unused() and holds(vars(params).get(self.key))
            )
        is_equal = read_where([f"{self.key}={self.value}"], study, params_class)
        return is_equal if self.sign == "=" else lambda params: not is_equal(params)

    def on_numbers(self) -> Callable[[Any], bool]:
        """Return a function that tests a number against the condition.

        NaN and values that are not numbers never meet the condition.
        """
        words = [self.value] if self.sign in ORDERINGS else self.value.split(",")
        try:
            wanted = list(map(float, words))
        except ValueError:
            raise InputError(f'--where {self}: "{self.value}" is not a number') from None

        def holds(value: Any) -> bool:
            if not isinstance(value, int | float) or math.isnan(value):
                return False
            if self.sign in ORDERINGS:
                return ORDERINGS[self.sign](value, wanted[0])
            return (value in wanted) == (self.sign == "=")

        return holds


def add_where(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="select only the tasks that meet a condition, such as seed=1, seed=1,2, 'lr>1e-3' "
        "or 'gen_em<0.5'; if repeated, every condition must hold",
    )
