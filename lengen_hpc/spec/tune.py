"""Reading a spec's `tune`: choosing hyperparameters by successive halving."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel, Field

from lengen_hpc.errors import suggestion
from lengen_hpc.formatting import listed
from lengen_hpc.spec.blocks import SpecBlock
from lengen_hpc.spec.document import ErrorList, Node, Section, is_blank
from lengen_hpc.spec.grid import Grid
from lengen_hpc.spec.random_search import RANDOM_AXIS
from lengen_hpc.spec.values import read_model
from lengen_hpc.sweep.comparability import Measurement, differences, measurement_of
from lengen_hpc.sweep.metrics import DIRECTIONS, split_goal
from lengen_hpc.sweep.params import Params, is_seed

RANDOM = "random"
"""In `tune.over`, this word stands for all the parameters that the spec's `random` draws."""


class Tune(BaseModel):
    """A request to find the best values of the parameters `over`, by successive halving.

    Each round keeps the best 1/`factor` of the candidates, and moves on to the next larger value of
    the axis `budget`.
    """

    over: list[str] = Field(default_factory=list)
    budget: str = ""
    by: str = ""
    """The metric that ranks the candidates, as `min:METRIC` or `max:METRIC`."""
    factor: int = Field(default=3, ge=2)

    @property
    def names(self) -> list[str]:
        """The tuned parameters and the budget parameter."""
        return [*self.over, self.budget]


def read_tune(node: Node, grid: Grid, tasks: Sequence[Params], errors: ErrorList) -> Tune | None:
    """Read and check a spec's `tune` block, if it has one. `tasks` are those of the first stage."""
    if is_blank(node):
        return None
    tune = read_model(Tune, node, "tune", errors)
    if not tasks or not isinstance(node, Section) or grid.axes.unreadable:
        return None  # There is an error already.
    axes = {key: SpecBlock(node.origin, {key: row}) for key, row in grid.axes.settings.items()}
    # An axis may set several parameters, and `over` may name such an axis to tune them all.
    names_by_axis = {key: list(axis.origins()) for key, axis in axes.items()}
    if names_by_axis.get(RANDOM_AXIS):
        # A parameter called `random` keeps its meaning.
        names_by_axis.setdefault(RANDOM, names_by_axis[RANDOM_AXIS])
    over = [name for key in tune.over for name in names_by_axis.get(key, [key])]
    tune.over = list(dict.fromkeys(over))
    tune.by = _with_direction(tune.by, grid, tasks[0])
    mistakes = list(_mistakes(tune, grid, names_by_axis))
    for key, message in mistakes or _incomparable(tune, grid, tasks):
        errors.add(node.entries.get(key, node).origin, message)
    return tune


def _incomparable(tune: Tune, grid: Grid, tasks: Sequence[Params]) -> Iterator[tuple[str, str]]:
    """Yield an error if the candidates of one tuning round would be tested in different ways.

    The error is a pair: the key of `tune` that is at fault, and a message.
    """
    metric = split_goal(tune.by)[1]
    swept = {name for block in (grid.axes, *grid.include) for name in block.origins()}
    untuned = [name for name in swept if name not in tune.over]
    rounds: dict[object, list[list[Measurement]]] = {}
    for params in tasks:
        key = tuple(params.comparable_value(vars(params).get(name)) for name in untuned)
        rounds.setdefault(key, []).append([measurement_of(grid.study, params, metric)])
    for candidates in rounds.values():
        if aspects := differences(candidates, tune.over):
            problem = f"{metric} cannot rank candidates that differ in {listed(aspects)}"
            yield "by", f"{problem}; set tune.by to another metric, or test all candidates alike"
            return


def _with_direction(goal: str, grid: Grid, example: Params) -> str:
    """Return `tune.by` as `min:METRIC` or `max:METRIC`, asking the study for any missing part.

    If neither the spec nor the study says whether lower or higher is better, return only the
    metric's name.
    """
    direction, metric = split_goal(goal or grid.study.tuning_metric(example) or "")
    declared = {entry.name: entry.better for entry in grid.study.declared_metrics(example)}
    direction = direction or DIRECTIONS.get(declared.get(metric))
    return f"{direction}:{metric}" if direction else metric


def _mistakes(
    tune: Tune, grid: Grid, names_by_axis: dict[str, list[str]]
) -> Iterator[tuple[str, str]]:
    """Yield each mistake in a spec's `tune`, as the key at fault and an error message."""
    swept = list(dict.fromkeys(name for names in names_by_axis.values() for name in names))
    if not tune.over:
        yield "over", "tune needs the parameters to choose, as in `over: [lr]`"
    for name in tune.over:
        if name == RANDOM and name not in swept:
            yield "over", "tune.over lists random, but the spec has no `random` block"
        elif name not in swept:
            hint = suggestion(name, swept)
            yield "over", f"tune.over lists {name}, which is in neither grid nor random; {hint}"
        elif is_seed(name) or name in grid.study.replicates:
            reason = "choosing the best seed would flatter the result"
            yield "over", f"tune.over lists {name}; remove it, since {reason}"
        elif name == tune.budget:
            yield "over", f"tune.over lists {name}, which is also the budget"
    for names in names_by_axis.values():
        untuned = [name for name in names if name not in tune.over]
        if untuned and len(untuned) < len(names):
            reason = "parameters that change together must be tuned together"
            yield "over", f"tune.over also needs {listed(untuned)}: {reason}"

    budgets = grid.axes.values().get(tune.budget, [])
    if not tune.budget:
        yield "budget", "tune needs the axis that sets a run's cost, as in `budget: max_iters`"
    elif len(budgets) < 2 or not all(type(budget) in (int, float) for budget in budgets):
        advice = "list two or more values for it in grid, as in [300, 900, 2700]"
        yield "budget", f"tune.budget is {tune.budget}, which is not an axis of numbers; {advice}"
    elif is_seed(tune.budget):
        yield "budget", f"tune.budget is {tune.budget}, whose values have no order"

    direction, metric = split_goal(tune.by)
    if not metric:
        yield "by", "tune needs a metric to choose by, as in `by: 'min:val_loss'`"
    elif not direction:
        yield "by", f"tune.by must say which way is better: 'min:{metric}', or 'max:{metric}'"
