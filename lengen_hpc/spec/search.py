"""A spec's `search` block."""

from pydantic import BaseModel, Field

from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD


class Search(BaseModel):
    """Asks for the smallest value of `axis` at which the mean `metric` reaches `threshold`."""

    axis: str = ""
    metric: str = ""
    threshold: float = Field(default=DEFAULT_THRESHOLD, gt=0, lt=1)
