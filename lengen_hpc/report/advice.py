"""A report's advice, and the lines that add seeds to a sweep's spec."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pydantic_core import to_jsonable_python

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import command_line, format_value, printable
from lengen_hpc.report.seeds import origin_parameter
from lengen_hpc.spec.document import ErrorList, entries_of, read_document
from lengen_hpc.spec.source import SpecSource
from lengen_hpc.store.spec_file import path_of_source, read_source
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.sweep.params import is_seed
from lengen_hpc.sweep.study import Finding

MORE_SEEDS = 3


class Advice(Finding):
    """A finding that says what to do next."""


def add_seeds(
    text: str, sweep: Sweep, name: str, count: int = MORE_SEEDS, examples: Sequence[Task] = ()
) -> Advice:
    """Return the advice `text`, with the edit that adds `count` unused values of the seed `name`.

    If `examples` has tasks, only their configurations get the new seeds. Otherwise the whole grid
    gets the new seeds.
    """
    used = (getattr(task.params, name, 0) for task in sweep.all_tasks)
    first = 1 + max((seed for seed in used if isinstance(seed, int)), default=0)
    new_seeds = list(range(first, first + count))
    source = read_source(sweep.folder)
    file = printable(source.file) if source else "the spec's file"
    lines, overrides = _lines_in_file(sweep, source), source.overrides if source else []
    if examples:
        entries = [f"- {_include_entry(sweep, task, {name: new_seeds})}" for task in examples]
        place = f"{file}:{lines['include']}" if "include" in lines else file
        edit = [f"In {place}, add under `include:`", *entries]
    else:
        old_seeds = sweep.spec.grid.get(name) or [vars(sweep.tasks[0].params)[name]]
        instruction = f"In {file}, set under `grid:`"
        if line := lines.get(f"grid.{name}"):
            instruction = f"In {file}:{line}, change {name} to"
        elif line := lines.get(f"params.{name}"):
            instruction = f"In {file}:{line}, remove {name} from `params`, and add under `grid:`"
        edit = [instruction, f"{name}: {format_value([*old_seeds, *new_seeds])}"]
        keys = (name, f"grid.{name}", f"params.{name}")
        overrides = [item for item in overrides if item.partition("=")[0].strip() not in keys]
    command = None
    if source:
        flags = sweep.secrets.in_arguments(source.submit_flags(sweep.name, overrides))
        command = command_line("submit", source.file, list(flags))
    return Advice(text, command, "\n  ".join(edit))


def add_enough_seeds(text: str, sweep: Sweep, needed: int) -> Advice | None:
    """Return the advice `text`, with the edit that gives every configuration `needed` seeds.

    Return None if the runs' initial weights do not come from a seed parameter.
    """
    tasks = [task for task in sweep.tasks if not task.parent]
    name = origin_parameter(sweep, tasks[0].params)
    if not (name and is_seed(name)):
        return None
    no_seeds = dict.fromkeys(filter(is_seed, sweep.study.params_class.model_fields))
    by_configuration: dict[str, list[Task]] = {}
    for task in tasks:
        by_configuration.setdefault(_include_entry(sweep, task, no_seeds), []).append(task)
    groups = by_configuration.values()
    fewest = min(len({getattr(task.params, name) for task in group}) for group in groups)
    if fewest >= needed:  # The spec has enough seeds, and they have not run yet.
        return Advice(text, command_line("submit", sweep.name))
    # A configuration from `include` may have its own seeds, which the grid's would not extend.
    examples = [group[0] for group in groups] if sweep.spec.include else []
    return add_seeds(text, sweep, name, needed - fewest, examples)


def _include_entry(sweep: Sweep, task: Task, seeds: Mapping[str, object]) -> str:
    """Return an entry of the spec's `include` that runs a task's configuration with new seeds."""
    values = to_jsonable_python(task.params.description())
    entry = {
        name: values[name]
        for name in sweep.spec.swept()
        if name in values and name not in sweep.study.replicates
    }
    entry |= {name: axis for name, axis in sweep.spec.grid.items() if is_seed(name)} | dict(seeds)
    pairs = (f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in entry.items())
    return f"{{{', '.join(pairs)}}}"


def _lines_in_file(sweep: Sweep, source: SpecSource | None) -> dict[str, int]:
    """Return the line of each key in the spec's file, by names like `include` and `grid.seed`."""
    document, errors = None, ErrorList()
    if source and (path := path_of_source(sweep, source)):
        with suppress(InputError):
            document = read_document(path, errors)
    if document is None:
        return {}
    lines = {key: node.origin.line for key, node in document.entries.items()}
    for block in ("params", "grid"):
        entries = entries_of(document.get(block), block, errors)
        lines |= {f"{block}.{key}": node.origin.line for key, node in entries.items()}
    return lines
