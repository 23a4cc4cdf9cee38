"""Reading a spec's `stages`, and adding the tasks of those stages to the sweep.

The grid is stage 0. Each task of a later stage continues training from a parent task in the
previous stage. It inherits the parent's parameters, except those that the stage sets.
"""

import math
from collections.abc import Sequence

from lengen_hpc.formatting import listed
from lengen_hpc.spec.blocks import BlockReader, SpecBlock
from lengen_hpc.spec.document import ErrorList, Node, Scalar, Section, is_blank, items_of
from lengen_hpc.spec.grid import MAX_TASKS, Expansion, Grid, Strays
from lengen_hpc.sweep.command_line import PREVIOUS
from lengen_hpc.sweep.params import Params, Role, fields_with
from lengen_hpc.sweep.reserved_names import our_name

EACH = "each"
MAX_STAGES = 1000


def read_stages(node: Node, reader: BlockReader) -> list[SpecBlock]:
    """Return one block of parameters for each stage after the grid.

    An entry with `each: {lr: [1, 2]}` is expanded to consecutive stages, one per value.
    """
    stages: list[SpecBlock] = []
    each_key = our_name(EACH, reader.params_class.model_fields)
    for item in items_of(node):
        if not isinstance(item, Section):
            reader.errors.add(item.origin, "a stage must look like {max_iters: 1000}")
            continue
        entries = {key: with_placeholder(value) for key, value in item.entries.items()}
        in_turn = reader.read(entries.pop(each_key, Section(item.origin, {})), f"stages.{each_key}")
        fixed = reader.read(Section(item.origin, entries), "stages")
        _check_stage(fixed, in_turn, reader)
        # Without `each`, the entry is a single stage.
        turns = list(zip(*in_turn.settings.values(), strict=False)) or [()]
        for turn in turns:
            of_turn = {key: [setting] for key, setting in zip(in_turn.settings, turn, strict=True)}
            unreadable = fixed.unreadable | in_turn.unreadable
            stages.append(SpecBlock(item.origin, fixed.settings | of_turn, unreadable))
    if len(stages) > MAX_STAGES:
        reader.errors.add(
            node.origin, f"this makes {len(stages):,} stages; the limit is {MAX_STAGES:,}"
        )
    return stages


def add_stages(
    tasks: Expansion, stages: Sequence[SpecBlock], grid: Grid, errors: ErrorList
) -> None:
    """Add the tasks of every later stage to `tasks`, which holds the grid's tasks."""
    if stages and grid.study.runs_program:
        for block in (grid.shared, grid.axes, *grid.include):
            _refuse_previous(block, grid, errors)
    total = stage_size = len(tasks.params)
    for block in stages:
        stage_size *= math.prod(map(len, block.settings.values()))
        total += stage_size
        if total > MAX_TASKS:
            errors.add(block.origin, f"this stage makes the sweep exceed {MAX_TASKS:,} tasks")
    for number, block in enumerate(stages, start=1):
        if errors:  # Every later stage would repeat the same errors.
            return
        _add_stage(tasks, number, block, grid, errors)


def _add_stage(
    tasks: Expansion, number: int, block: SpecBlock, grid: Grid, errors: ErrorList
) -> None:
    earlier, tasks.last_stage = tasks.last_stage, []
    study, strays, first = grid.study, Strays(), len(tasks.params)
    not_inherited = study.first_stage_only()
    for parent, stated in earlier:
        previous, ancestors = tasks.params[parent], list(tasks.chain(parent))
        inherited = {name: value for name, value in stated.items() if name not in not_inherited}
        for settings, params in grid.combinations(block, inherited, errors):
            params = study.following(previous, study.inheriting(ancestors, params))
            params, conflicts = grid.pinned(params)
            for fields, message in conflicts or study.start_conflicts(params, previous):
                origins = (settings[name].origin for name in fields if name in block.settings)
                errors.add(next(origins, block.origin), f"stage {number}: {message}")
            strays.note(params, {name: settings[name] for name in block.settings})
            tasks.add(params, settings, parent)
    strays.report(errors)
    params_class: type[Params] = study.params_class
    named = block.settings.keys() & fields_with(params_class, Role.TRAINING, Role.SOURCE)
    if not errors and grid.without_effect(named, tasks.params[first:]) == named:
        errors.add(block.origin, f"stage {number} sets {listed(sorted(named))}, with no effect")


def _check_stage(fixed: SpecBlock, in_turn: SpecBlock, reader: BlockReader) -> None:
    """Record the mistakes in one entry of `stages`.

    `in_turn` has the values under the entry's `each`, and `fixed` has its other values.
    """
    errors, named = reader.errors, fixed.settings | in_turn.settings
    if not (any(map(reader.can_vary, named)) or fixed.unreadable or in_turn.unreadable):
        errors.add(
            fixed.origin,
            "this stage changes nothing that affects the weights; to continue training, give it a "
            "budget, as in {max_iters: 1000}",
        )
    for key, (first, *others) in fixed.settings.items():
        if key in in_turn.settings:
            errors.add(first.origin, f"stages.{key} is also set in {EACH}; keep one")
        elif others and not reader.can_vary(key):
            errors.add(first.origin, f"stages.{key} does not change the weights; give it one value")
    if len({len(row) for row in in_turn.settings.values()}) > 1 and not in_turn.unreadable:
        errors.add(
            in_turn.origin,
            f"the lists under {EACH} must be equally long, since each stage takes one value from "
            "every list",
        )


def with_placeholder(node: Node) -> Node:
    """Turn an unquoted `{previous}`, which YAML reads as a mapping, back into text."""
    if isinstance(node, Section) and len(node.entries) == 1:
        ((name, value),) = node.entries.items()
        if name in PREVIOUS and is_blank(value):
            return Scalar(node.origin, f"{{{name}}}")
    return node


def _refuse_previous(block: SpecBlock, grid: Grid, errors: ErrorList) -> None:
    """Record an error for each first-stage value that uses `{previous}`: no stage precedes it."""
    placeholder = "{" + our_name("previous", grid.study.params_class.model_fields) + "}"
    for name, setting in block.named_settings():
        if placeholder in str(setting.typed):
            errors.add(
                setting.origin,
                f"{name} has {placeholder} in the grid, but the grid's tasks have no earlier "
                "stage; move that value to `stages`",
            )
