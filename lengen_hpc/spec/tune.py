"""A spec's `tune` block."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel, Field

from lengen_hpc.errors import suggestion
from lengen_hpc.formatting import listed
from lengen_hpc.spec.blocks import SpecBlock
from lengen_hpc.spec.document import ErrorList, Node, Section, is_blank
from lengen_hpc.spec.grid import Grid
from lengen_hpc.spec.values import read_model
from lengen_hpc.sweep.comparability import Measurement, differences, measurement_of
from lengen_hpc.sweep.metrics import DIRECTIONS, split_goal
from lengen_hpc.sweep.params import Params, is_seed

RANDOM = "random"
"""In `over`, this stands for all the parameters that the spec's `random` draws."""


class Tune(BaseModel):
    """Asks for the best values of `over`, by successive halving along the axis `budget`."""

    over: list[str] = Field(default_factory=list)
    budget: str = ""
    by: str = ""
    """`min:METRIC` or `max:METRIC`."""
    factor: int = Field(default=3, ge=2)

    @property
    def names(self) -> list[str]:
        """The parameters in which the tasks of one configuration differ, seeds aside."""
        return [*self.over, self.budget]


def read_tune(node: Node, grid: Grid, tasks: Sequence[Params], errors: ErrorList) -> Tune | None:
    """`tasks` are those of stage 0."""
    if is_blank(node):
        return None
    tune = read_model(Tune, node, "tune", errors)
    if not tasks or not isinstance(node, Section) or grid.axes.unreadable:
        return None  # There is an error already.
    axes = {key: SpecBlock(node.origin, {key: row}) for key, row in grid.axes.settings.items()}
    # An axis of bundles, such as the random draws, moves several parameters.
    moved = {key: list(axis.origins()) for key, axis in axes.items()}
    if RANDOM not in moved:  # A parameter of that name keeps its meaning.
        drawn = [name for key in moved if key.startswith(f"{RANDOM} ") for name in moved[key]]
        moved |= {RANDOM: drawn} if drawn else {}
    tune.over = list(dict.fromkeys(name for it in tune.over for name in moved.get(it, [it])))
    tune.by = _with_direction(tune.by, grid, tasks[0])
    for key, message in list(_mistakes(tune, grid, moved)) or _unlike(tune, grid, tasks):
        errors.add(node.entries.get(key, node).origin, message)
    return tune


def _unlike(tune: Tune, grid: Grid, tasks: Sequence[Params]) -> Iterator[tuple[str, str]]:
    """Yield a mistake if the candidates of a round would be tested differently."""
    metric = split_goal(tune.by)[1]
    swept = {name for block in (grid.axes, *grid.include) for name in block.origins()}
    others = [name for name in swept if name not in tune.over]
    rounds: dict[object, list[list[Measurement]]] = {}
    for params in tasks:
        key = tuple(params.comparable_value(vars(params).get(name)) for name in others)
        rounds.setdefault(key, []).append([measurement_of(grid.study, params, metric)])
    found = (differences(candidates, tune.over) for candidates in rounds.values())
    if aspects := next(filter(None, found), None):
        advice = "choose by another metric, or give them all the same test"
        yield "by", f"{metric} cannot rank candidates that differ in {listed(aspects)}; {advice}"


def _with_direction(goal: str, grid: Grid, example: Params) -> str:
    """Fill in the study's metric if none is given, and the direction that it declares."""
    direction, metric = split_goal(goal or grid.study.tuning_metric(example) or "")
    declared = {each.name: each.better for each in grid.study.declared_metrics(example)}
    direction = direction or DIRECTIONS.get(declared.get(metric))
    return f"{direction}:{metric}" if direction else metric


def _mistakes(tune: Tune, grid: Grid, moved: dict[str, list[str]]) -> Iterator[tuple[str, str]]:
    """Yield each mistake with the key of the block that it is about."""
    swept = list(dict.fromkeys(name for names in moved.values() for name in names))
    if not tune.over:
        yield "over", "tune needs the parameters to choose, as in `over: [lr]`"
    for name in tune.over:
        if name == RANDOM and name not in swept:
            yield "over", "tune.over has random, and the spec has no `random` block"
        elif name not in swept:
            hint = suggestion(name, swept)
            yield "over", f"tune.over has {name}, which grid and random do not sweep; {hint}"
        elif is_seed(name) or name in grid.study.replicates:
            yield "over", f"tune.over has {name}, and the best seed would flatter the result"
        elif name == tune.budget:
            yield "over", f"tune.over has {name}, which is also the budget"
    for names in dict.fromkeys(
        tuple(axis) for axis in moved.values() if set(axis) & set(tune.over)
    ):
        if others := [name for name in names if name not in tune.over]:
            yield "over", f"tune.over also needs {listed(others)}, as they change together"

    budgets = grid.axes.values().get(tune.budget, [])
    if not tune.budget:
        yield "budget", "tune needs the axis that sets a run's cost, as in `budget: max_iters`"
    elif len(budgets) < 2 or not all(type(each) in (int, float) for each in budgets):
        advice = "give it two numbers or more in grid, as in [300, 900, 2700]"
        yield "budget", f"tune.budget is {tune.budget}, which is no axis of numbers; {advice}"
    elif is_seed(tune.budget):
        yield "budget", f"tune.budget is {tune.budget}, whose values have no order"

    direction, metric = split_goal(tune.by)
    if not metric:
        yield "by", "tune needs a metric to choose by, as in `by: 'min:val_loss'`"
    elif not direction:
        yield "by", f"tune.by must say which way is better: 'min:{metric}', or 'max:{metric}'"
