"""Which way a metric is better, as the user says with `min:` or `max:`, or as we know of ours."""

import re
from typing import NamedTuple

from lengen_hpc.errors import InputError

LOWER_IS_BETTER = re.compile(r"(^|_)(loss|ppl|longppl)(_|$)")
HIGHER_IS_BETTER = re.compile(r"(^|_)(em|acc|passkey|reach)(_|$)")
# These mean the same in a user's study as in ours.
ALWAYS_OURS = ("em", "reach")
SOUNDS_LIKE_A_LOSS = re.compile(r"loss|err|ppl|perplexity|nll|mse|mae", re.IGNORECASE)


class Goal(NamedTuple):
    metric: str
    sign: int | None
    """1 if more is better, -1 if less is, and None if that is not known."""

    @classmethod
    def read(cls, text: str, *, is_built_in: bool) -> "Goal":
        """Read `METRIC`, `min:METRIC` or `max:METRIC`."""
        prefix, colon, metric = text.partition(":")
        if colon and prefix in ("min", "max"):
            return cls(metric, 1 if prefix == "max" else -1)
        if is_built_in or text in ALWAYS_OURS:
            if LOWER_IS_BETTER.search(text):
                return cls(text, -1)
            if HIGHER_IS_BETTER.search(text):
                return cls(text, 1)
        return cls(text, None)

    def for_choosing(self) -> "Goal":
        """Return the goal of `--best-by`, which is the most unless that is in doubt."""
        if self.sign is None and SOUNDS_LIKE_A_LOSS.search(self.metric):
            raise InputError(
                f"say which way {self.metric} is better: --best-by min:{self.metric}, or "
                f"max:{self.metric}"
            )
        return Goal(self.metric, self.sign or 1)

    @property
    def superlative(self) -> str:
        return "lowest" if self.sign == -1 else "highest"
