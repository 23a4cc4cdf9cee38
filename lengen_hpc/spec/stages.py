"""A spec's `stages`: reading them, and making each one's tasks from those of the one before."""

import math
from collections.abc import Sequence

from lengen_hpc.formatting import listed
from lengen_hpc.spec.blocks import BlockReader, SpecBlock, spread
from lengen_hpc.spec.document import ErrorList, Node, Scalar, Section, is_blank, items_of
from lengen_hpc.spec.grid import MAX_TASKS, Expansion, Grid, Strays
from lengen_hpc.sweep.command_line import PREVIOUS
from lengen_hpc.sweep.params import Params, Role, fields_with

EACH = "each"
MAX_STAGES = 1000


def read_stages(node: Node, reader: BlockReader) -> list[SpecBlock]:
    """Return a block for each stage from 1 on, with `each` written out."""
    stages: list[SpecBlock] = []
    each = f"run_{EACH}" if EACH in reader.params_class.model_fields else EACH
    for item in [] if is_blank(node) else items_of(node):
        if not isinstance(item, Section):
            reader.errors.add(item.origin, "a stage must look like {max_iters: 1000}")
            continue
        entries = {key: with_placeholder(it) for key, it in item.entries.items()}
        in_turn = reader.read(entries.pop(each, Section(item.origin, {})), f"stages.{each}")
        fixed = reader.read(Section(item.origin, entries), "stages")
        _check(fixed, in_turn, reader)
        for turn in list(zip(*in_turn.settings.values(), strict=False)) or [()]:
            own = {key: [setting] for key, setting in zip(in_turn.settings, turn, strict=True)}
            unreadable = fixed.unreadable | in_turn.unreadable
            stages.append(SpecBlock(item.origin, fixed.settings | own, unreadable))
    if len(stages) > MAX_STAGES:
        reader.errors.add(
            node.origin, f"this makes {len(stages):,} stages; the limit is {MAX_STAGES:,}"
        )
    return stages


def add_stages(
    tasks: Expansion, stages: Sequence[SpecBlock], grid: Grid, errors: ErrorList
) -> None:
    """Add the tasks of each stage to the grid's."""
    for block in (grid.shared, grid.axes, *grid.include) if stages else ():
        _refuse_placeholder(block, grid, errors)
    size = width = len(tasks.params)
    for block in stages:
        size += (width := width * math.prod(map(len, block.settings.values())))
        if size > MAX_TASKS:
            errors.add(block.origin, f"this stage takes the sweep beyond {MAX_TASKS:,} tasks")
    for number, block in enumerate(stages, start=1):
        if errors:  # Each later stage would repeat them.
            return
        _add_stage(tasks, number, block, grid, errors)


def _add_stage(
    tasks: Expansion, number: int, block: SpecBlock, grid: Grid, errors: ErrorList
) -> None:
    earlier, tasks.last_stage = tasks.last_stage, []
    study, strays, first = grid.study, Strays(), len(tasks.params)
    left_behind = study.first_stage_only()
    for parent, stated in earlier:
        previous, ancestors = tasks.params[parent], list(tasks.chain(parent))
        inherited = {name: it for name, it in stated.items() if name not in left_behind}
        for settings, params in grid.combinations(block, inherited, errors):
            params = study.following(previous, study.inheriting(ancestors, params))
            params, conflicts = grid.pinned(params)
            for fields, message in conflicts or study.start_conflicts(params, previous):
                origins = (settings[name].origin for name in fields if name in block.settings)
                errors.add(next(origins, block.origin), f"stage {number}: {message}")
            strays.note(params, {name: settings[name] for name in block.settings})
            tasks.add(params, settings, parent)
    strays.report(errors)
    kind: type[Params] = study.params_class
    named = block.settings.keys() & fields_with(kind, Role.TRAINING, Role.SOURCE)
    if not errors and grid.without_effect(named, tasks.params[first:]) == named:
        errors.add(block.origin, f"stage {number} sets {listed(sorted(named))}, with no effect")


def _check(fixed: SpecBlock, in_turn: SpecBlock, reader: BlockReader) -> None:
    errors, named = reader.errors, fixed.settings | in_turn.settings
    if not (any(map(reader.can_vary, named)) or fixed.unreadable or in_turn.unreadable):
        errors.add(
            fixed.origin,
            "this stage changes nothing that decides the weights; to train on, give it a budget, "
            "as in {max_iters: 1000}",
        )
    for key, (first, *others) in fixed.settings.items():
        if key in in_turn.settings:
            errors.add(first.origin, f"stages.{key} is also set in {EACH}; keep one")
        elif others and not reader.can_vary(key):
            errors.add(first.origin, f"stages.{key} does not change the weights; give it one value")
    if len({len(row) for row in in_turn.settings.values()}) > 1 and not in_turn.unreadable:
        errors.add(in_turn.origin, f"the lists of {EACH} go in step, so they must be equally long")


def with_placeholder(node: Node) -> Node:
    """Without quotes, YAML reads `{previous}` as a mapping."""
    if isinstance(node, Section) and len(node.entries) == 1:
        ((name, value),) = node.entries.items()
        if name in PREVIOUS and is_blank(value):
            return Scalar(node.origin, f"{{{name}}}")
    return node


def _refuse_placeholder(block: SpecBlock, grid: Grid, errors: ErrorList) -> None:
    ours = PREVIOUS[PREVIOUS[0] in grid.study.params_class.model_fields]
    for key, row in block.settings.items() if grid.study.runs_program else ():
        settings = (pair for each in row for pair in spread(key, each).items())
        for name, setting in (it for it in settings if f"{{{ours}}}" in str(it[1].typed)):
            errors.add(
                setting.origin,
                f"{name} has {{{ours}}} in the grid, which has no earlier stage and would have to "
                "start from itself; move that value to `stages`",
            )
