"""A finished task's record, and the names of the files beside it."""

from pathlib import Path
from typing import Any

from pydantic import Field

from lengen_hpc.store.records import Record
from lengen_hpc.sweep.params import Params

RESULT = "result.json"
METRICS = "metrics.jsonl"
LOG = "log.txt"
NO_NUMBER = "Returned no number, so no table has a score (result.json has the rest, as `details`)"


class Result(Record):
    """A task is done when this exists. It leaves out what is large, and not in the tables."""

    task: str
    metrics: dict[str, float | int | None]
    diverged: bool = False
    evaluation: dict[str, Any]
    """The settings that it was scored with."""
    submission: int
    seconds: float
    """How long the attempts that made it took; scoring it again leaves this as it was."""
    hardware: str | None = None
    """What they were given, if all had the same. Only seconds on equal hardware are compared."""
    disk_bytes: int | None = None
    """Of its folder when it ended, without the resume checkpoints."""
    code: list[str] = Field(default_factory=list)
    """The versions that trained or scored it, oldest first."""

    @property
    def has_no_number(self) -> bool:
        return not self.diverged and all(value is None for value in self.metrics.values())

    def is_current(self, params: Params) -> bool:
        """Whether the task's present evaluation settings would give these scores."""
        wanted = params.evaluation()
        if wanted == self.evaluation:
            return True
        # A setting that the result lacks came with a later release, whose default changes nothing.
        defaults = type(params).model_fields
        return all(self.evaluation.get(key, defaults[key].default) == wanted[key] for key in wanted)


class FullResult(Result):
    """All that the file holds."""

    params: dict[str, Any]
    details: dict[str, Any]


def read_result(*folder: Path | str) -> Result | None:
    """The task's folder may come in parts: joining Paths takes longer than reading the file."""
    return Result.read("/".join([*map(str, folder), RESULT]))
