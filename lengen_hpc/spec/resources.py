"""The resources that a task asks for, and parsers for amounts of memory and time."""

import math
import re
from decimal import Decimal
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

MEGABYTES: dict[str, Decimal | int] = {"K": Decimal(1) / 1024, "M": 1, "G": 1024, "T": 1024**2}
SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
NUMBER = r"\d+(?:\.\d+)?"
TIME_FORMS = (
    r"(?P<m>\d+)",
    r"(?P<h>\d+):(?P<m>\d\d?):(?P<s>\d\d?)",
    r"(?P<d>\d+)-(?P<h>\d\d?)(?::(?P<m>\d\d?)(?::(?P<s>\d\d?))?)?",
    rf"(?:(?P<d>{NUMBER})d(?:ays?)?)? ?(?:(?P<h>{NUMBER}) ?h(?:ours?)?)? ?"
    rf"(?:(?P<m>{NUMBER}) ?m(?:in(?:utes?)?)?)?",
)


def parse_memory(text: object) -> str:
    """Convert an amount of memory such as `1.5 GiB` to sbatch's form, such as `1536M`."""
    match = re.fullmatch(rf"({NUMBER}) ?([KMGT])I?B?", str(text).upper())
    megabytes = math.ceil(Decimal(match[1]) * MEGABYTES[match[2]]) if match else 0
    if not megabytes:
        raise ValueError("must be an amount above zero with its unit, such as 16G or 500M")
    return format_memory(megabytes)


def format_memory(megabytes: int) -> str:
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"


def megabytes_of(memory: str) -> int:
    """Convert an amount of memory in sbatch's form, such as `16G`, to megabytes."""
    return int(int(memory[:-1]) * MEGABYTES[memory[-1]])


def parse_minutes(text: object) -> int:
    """Convert a time such as `4:00:00`, `2-12` or `1h30m` to minutes, rounding up."""
    if match := re.fullmatch(r"(\d+):(\d\d?)", str(text)):
        raise ValueError(
            f"SLURM would read as {match[1]} minutes; "
            f"write {text}:00 for hours, or 0:{text} for minutes"
        )
    for form in TIME_FORMS:
        if match := re.fullmatch(form, str(text).lower()):
            parts = match.groupdict("0").items()
            if seconds := sum(Decimal(count) * SECONDS[unit] for unit, count in parts):
                return math.ceil(seconds / 60)
    raise ValueError("must be a time above zero, such as 4:00:00, 2-00:00:00, 4h or 90 (minutes)")


Memory = Annotated[str, BeforeValidator(parse_memory)]
Minutes = Annotated[int, BeforeValidator(parse_minutes)]


class Resources(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    gpus: Annotated[int, Field(ge=0)] | None = None
    """None asks SLURM for no GPU, but lets a local run use any that it finds."""
    cpus: int = Field(default=1, ge=1)
    mem: Memory | None = None
    """None uses the site's default."""
    time: Minutes = 60
    tasks_per_gpu: int = Field(default=1, ge=1)
    """How many tasks share a GPU. Ignored if the tasks ask for no GPU."""

    def changed(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def per_job(self) -> Self:
        """Return a whole job's resources: a task's CPUs and memory times `tasks_per_gpu`."""
        tasks = self.tasks_per_gpu if self.gpus else 1
        mem = self.mem and format_memory(megabytes_of(self.mem) * tasks)
        return self.changed(cpus=self.cpus * tasks, mem=mem, tasks_per_gpu=1)
