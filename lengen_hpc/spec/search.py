"""Reading a spec's `search`: finding the smallest value of an axis that reaches a score."""

from pydantic import BaseModel, Field

from lengen_hpc.spec.document import ErrorList, Node, is_blank
from lengen_hpc.spec.grid import Grid
from lengen_hpc.spec.values import read_model
from lengen_hpc.sweep.params import is_seed
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD


class Search(BaseModel):
    """A search for the smallest value of `axis` at which the mean `metric` reaches `threshold`."""

    axis: str = ""
    metric: str = ""
    threshold: float = Field(default=DEFAULT_THRESHOLD, gt=0, lt=1)


def read_search(node: Node, grid: Grid, errors: ErrorList) -> Search | None:
    if is_blank(node):
        return None
    stated = read_model(Search, node, "search", errors).model_dump(exclude_unset=True)
    search = Search(**{**grid.study.search_defaults, **stated})
    values = grid.axes.values().get(search.axis, [])
    if not (search.axis and search.metric):
        errors.add(node.origin, "search needs an axis and a metric, as this study has no defaults")
    elif is_seed(search.axis) or not all(type(value) in (int, float) for value in values):
        message = f"search.axis is {search.axis}, whose values have no order"
        errors.add(node.origin, f"{message}; choose a numeric axis that is not a seed")
    elif not values and search.axis not in grid.axes.unreadable:
        message = f"search.axis is {search.axis}, so grid must list the values to choose from"
        errors.add(node.origin, message)
    return search
