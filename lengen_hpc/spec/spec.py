"""Loading a spec, the YAML file that describes a sweep, and checking it for mistakes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from lengen_hpc.errors import InputError, suggestion, warn
from lengen_hpc.spec.blocks import BlockReader, SpecBlock
from lengen_hpc.spec.document import (
    ErrorList,
    Origin,
    Scalar,
    Section,
    entries_of,
    is_blank,
    node_of,
    parse,
    read_document,
    yaml_text,
)
from lengen_hpc.spec.further_tests import read_tests
from lengen_hpc.spec.grid import Grid
from lengen_hpc.spec.inheritance import NEVER_INHERITED, merged, read_chain
from lengen_hpc.spec.labels import read_labels
from lengen_hpc.spec.outputs import OUTPUTS, read_outputs
from lengen_hpc.spec.overrides import parameters_set_by, with_overrides
from lengen_hpc.spec.paths import PATH_KEYS, read_paths
from lengen_hpc.spec.program import (
    check_program,
    check_values,
    flag_parameters,
    named_parameters,
    read_program,
)
from lengen_hpc.spec.random_search import RandomSearch, read_random
from lengen_hpc.spec.resources import Resources
from lengen_hpc.spec.search import Search, read_search
from lengen_hpc.spec.source import Digests, SpecSource, chain_digests, digests_of
from lengen_hpc.spec.stages import add_stages, read_stages
from lengen_hpc.spec.study_lookup import COMMAND_KEYS, add_components, read_study
from lengen_hpc.spec.tune import Tune, read_tune
from lengen_hpc.spec.values import read_model
from lengen_hpc.sweep.command import command_params
from lengen_hpc.sweep.loader import is_built_in
from lengen_hpc.sweep.own_code import is_import_path
from lengen_hpc.sweep.params import FURTHER_TESTS, Params
from lengen_hpc.sweep.second_axes import as_in_spec
from lengen_hpc.sweep.study import Study
from lengen_hpc.sweep.task_runner import StoredParams

BLOCKS = ("params", "grid", "random", "exclude", "include", "stages")
KEYS = (
    "name",
    "extends",
    "study",
    *COMMAND_KEYS,
    *BLOCKS,
    "search",
    "tune",
    "tests",
    "labels",
    OUTPUTS,
    "resources",
    *PATH_KEYS,
)
# A YAML file with none of these keys is not taken for a spec.
DISTINCTIVE_KEYS = (
    "study",
    "command",
    "extends",
    "grid",
    "include",
    "random",
    "stages",
    "resources",
)
NOT_AS_TYPED = ("labels", OUTPUTS)
"""The keys that a report may take from the file, in place of the submitted ones."""
SUFFIXES = (".yaml", ".yml")
MAX_NAME_BYTES = 200


def _is_empty(value: object) -> bool:
    return not value


class Spec(BaseModel):
    """A spec as the sweep's manifest stores it: `--set` is applied, and the values are parsed."""

    study: str
    params: dict[str, Any]
    grid: dict[str, list[Any]]
    exclude: list[dict[str, list[Any]]]
    include: list[dict[str, list[Any]]]
    search: Search | None = None
    resources: Resources
    random: RandomSearch | None = Field(default=None, exclude_if=_is_empty)
    stages: list[dict[str, list[Any]]] = Field(default_factory=list, exclude_if=_is_empty)
    """The values that each stage sets, starting with stage 1. The grid is stage 0."""
    tests: dict[str, dict[str, Any]] = Field(default_factory=dict, exclude_if=_is_empty)
    labels: dict[str, str] = Field(default_factory=dict, exclude_if=_is_empty)
    outputs: dict[str, str] = Field(default_factory=dict, exclude_if=_is_empty)
    """The command that makes each file of `analysis/NAME/outputs/`, by the file's name."""
    tune: Tune | None = Field(default=None, exclude_if=_is_empty)
    bundled: list[str] = Field(default_factory=list, exclude_if=_is_empty)
    """The axes of `grid` and `include` whose values are mappings of several parameters."""
    program: dict[str, Any] = Field(default_factory=dict, exclude_if=_is_empty)
    """For a spec that runs a command: `command`, `resume_args`, `metrics` and `stop_signal`."""
    typed: str = Field(default="", exclude_if=_is_empty)
    """For a spec that runs a command: the whole spec as YAML, with values spelled as typed."""
    data: list[str] = Field(default_factory=list, exclude_if=_is_empty)
    """The paths of input data, relative to the sweep's working directory."""
    shared: list[str] = Field(default_factory=list, exclude_if=_is_empty)
    """The paths that all tasks may write to, relative to the sweep's working directory."""
    omit: list[str] = Field(default_factory=list, exclude_if=_is_empty)
    """The paths that are left out of each task's copy of the project."""
    is_rehearsal: bool = Field(default=False, exclude_if=_is_empty)
    """Whether this is the temporary sweep in which `doctor` test-runs one task."""

    @property
    def names_own_code(self) -> bool:
        return bool(self.program or self.import_paths())

    def swept(self) -> list[str]:
        """Return the parameters that `grid`, `random` or `include` sets."""
        drawn = self.random.params if self.random else ()
        return list(dict.fromkeys([*(name for name, _ in self._axis_values()), *drawn]))

    def values(self) -> list[Any]:
        """Return every value that the spec lists for any parameter."""
        values = [*self.params.values(), *(value for _, value in self._axis_values())]
        if self.random:
            for choices in self.random.params.values():
                if isinstance(choices, list):
                    values += choices
        for stage in self.stages:
            for row in stage.values():
                values += row
        for test in self.tests.values():
            for value in test.values():
                values += value if isinstance(value, list) else [value]
        return values

    def import_paths(self) -> list[str]:
        """Return every `module:name` that the spec gives as its study or as a parameter's value."""
        return [] if self.program else list(filter(is_import_path, (self.study, *self.values())))

    def content(self) -> dict[str, Any]:
        """Return the spec as a dict with the keys of a spec file, which `load_content` can read."""
        dumped = self.model_dump(
            mode="json", exclude={"bundled", "program", "typed", "is_rehearsal"}
        )
        content = {key: value for key, value in dumped.items() if value}
        if self.program:
            del content["study"]
        return self.program | content

    def document(self, origin: Origin, errors: ErrorList) -> Section:
        """Return the spec as if it had been read from a file."""
        # Only a command's spec can have the typed text, and not every stored one does.
        content = self.content()
        if self.typed:
            entries = entries_of(parse(self.typed, origin, errors), "its spec", errors)
            content = {key: content[key] for key in NOT_AS_TYPED if key in content}
        else:
            entries = {}
        return Section(origin, entries | {key: node_of(content[key], origin) for key in content})

    def _axis_values(self) -> Iterator[tuple[str, Any]]:
        for block in (self.grid, *self.include):
            for key, row in block.items():
                for value in row:
                    is_bundle = key in self.bundled and isinstance(value, dict)
                    yield from value.items() if is_bundle else [(key, value)]


@dataclass(frozen=True)
class LoadedSpec:
    """A validated spec, with its study and the parameters of each of its tasks."""

    name: str
    spec: Spec
    study: Study[Any]
    tasks: list[Params]
    parents: list[int | None]
    """For each task, the index of its parent in the previous stage, or None in the first stage."""
    output_origins: Mapping[str, Origin] = field(default_factory=dict)
    """Where each of the spec's `outputs` was written."""
    digests: Digests = field(default_factory=dict)
    source: SpecSource | None = None
    """None if the spec did not come from a file."""


def load_spec(
    path: Path, overrides: Sequence[str] = (), name: str | None = None, stored: StoredParams = tuple
) -> LoadedSpec:
    """Load a spec file, or raise one InputError that lists every mistake with its line."""
    errors = ErrorList()
    chain = read_chain(path, errors)
    loaded = _load(chain, path, overrides, name, errors, stored)
    of_file = chain_digests(chain)
    source = SpecSource(
        file=Path(os.path.relpath(path)).as_posix(),
        name_in_file=_read_name(path, chain[-1], None, ErrorList()),
        overrides=list(overrides),
        of_file=of_file,
        of_sweep=loaded.digests if overrides else of_file,
    )
    return replace(loaded, source=source)


def load_content(
    content: dict[str, Any], overrides: Sequence[str], name: str, stored: StoredParams = tuple
) -> LoadedSpec:
    """Load a spec from a dict, as `load_spec` does from a file."""
    origin = Origin(f'the sweep "{name}"')
    document = Section(origin, {key: node_of(value, origin) for key, value in content.items()})
    return _load([document], Path(), overrides, name, ErrorList(), stored)


def load_stored(
    spec: Spec, overrides: Sequence[str], name: str, stored: StoredParams = tuple
) -> LoadedSpec:
    """Load the spec that a sweep's manifest has stored, with any new `--set` overrides."""
    errors = ErrorList()
    document = spec.document(Origin(f'the sweep "{name}"'), errors)
    return _load([document], Path(), overrides, name, errors, stored)


def is_spec(path: Path) -> bool:
    """Return whether a file looks like a spec, valid or not."""
    if path.suffix not in SUFFIXES:
        return False
    try:
        keys = read_document(path, ErrorList()).entries.keys()
    except InputError:
        return False
    return keys <= set(KEYS) and not keys.isdisjoint(DISTINCTIVE_KEYS)


def sweep_name(path: Path) -> str:
    """Return the sweep's name from a spec file, even if the rest of the spec has mistakes."""
    errors = ErrorList()
    name = _read_name(path, read_document(path, ErrorList()), None, errors)
    errors.raise_any()
    return name


def checked_name(name: str) -> str:
    if error := name_error(name):
        raise InputError(f"the sweep's name {name!r} {error}")
    return name


def name_error(name: str) -> str | None:
    """Return why `name` cannot be a sweep's name, or None if it can."""
    if not name.strip():
        return "is empty"
    if not name.isprintable():
        return "has a line break or another character that cannot be printed"
    if "/" in name or name.startswith("."):
        return "must be one folder's name, with no / and no dot at its start"
    if "%" in name or "\\" in name:
        return "has a % or a \\, which SLURM would rewrite in the paths of its logs"
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"is longer than {MAX_NAME_BYTES} bytes"
    return None


def _load(
    chain: list[Section],
    path: Path,
    overrides: Sequence[str],
    name: str | None,
    errors: ErrorList,
    stored: StoredParams,
) -> LoadedSpec:
    for document in chain:
        for key, node in document.entries.items():
            if key not in KEYS:
                errors.add(node.origin, f"{key} is not a key of a spec; {suggestion(key, KEYS)}")
    name = _read_name(path, chain[-1], name, errors)

    # A full merge needs the study's parameters, to flatten nested keys. So the files are first
    # merged without flattening, to find the study.
    rough = merged(chain, partial(entries_of, errors=ErrorList()), lambda *_: False)
    named_study = read_study(rough, errors)
    if named_study is None:
        _read_resources(rough, errors)
        raise errors.error()
    study_name, study = named_study
    study.stored_params = stored
    program = None
    if study.runs_program:
        program = read_program(rough, named_parameters(chain, errors), errors)
        added = parameters_set_by(overrides) if program.collective else []
        study.params_class = command_params([*program.parameters, *program.names, *added])
    else:
        add_components(study, rough, overrides, errors)

    reader = BlockReader(study_name, study.params_class, errors)
    document = with_overrides(merged(chain, reader.flatten, reader.is_bundle), overrides, reader)
    resources = _read_resources(document, errors)
    grid, axes, random = _read_grid(document, study, reader)
    stages = read_stages(document.get("stages"), reader)
    if program:
        blocks = [grid.shared, grid.axes, *grid.include, *stages]
        flags = flag_parameters(program, blocks, errors)
        grid = replace(grid, further_values=partial(program.task_values, flags))
        check_program(program, blocks, errors)
    tasks = grid.tasks(errors)
    add_stages(tasks, stages, grid, errors)
    if tasks.params and not errors:
        grid.warn_of_ignored(tasks.params)
    if program and not errors:
        check_values(program, tasks.params, errors)
    search = read_search(document.get("search"), grid, errors)
    first_stage = tasks.params[: tasks.parents.count(None)]
    tune = read_tune(document.get("tune"), grid, first_stage, errors)
    if search and tune:
        message = (
            "a spec cannot have both tune and search, as both choose which tasks run; keep one"
        )
        errors.add(document.entries["tune"].origin, message)
    paths = read_paths(document, errors)
    labels, outputs = read_labels(chain, errors), read_outputs(document, errors)
    errors.raise_any()
    study.check_tasks(tasks.params)
    if is_built_in(study_name) and not program and (resources.gpus or 0) > 1:
        warn(
            f"Warning: a task of {study_name} uses one GPU, but resources.gpus asks for "
            f"{resources.gpus}. The others would sit idle."
        )
    params = {key: value for key, (value,) in grid.shared.values().items()}
    tests = params.pop(FURTHER_TESTS, None) if "tests" in document.entries else None
    spec = Spec(
        study=study_name,
        params=params,
        tests=as_in_spec(tests or {}),
        grid=axes.values(),
        exclude=[entry.values() for entry in grid.exclude],
        include=[entry.values() for entry in grid.include],
        search=search,
        resources=resources,
        random=random,
        stages=[stage.values() for stage in stages],
        tune=tune,
        labels=labels,
        outputs={name: command for name, (command, _) in outputs.items()},
        bundled=[key for block in (axes, *grid.include) for key in block.bundled()],
        program=program.content() if program else {},
        typed=_as_typed(document) if program else "",
        data=paths["data"],
        shared=paths["shared"],
        omit=paths["omit"],
    )
    origins = {name: origin for name, (_, origin) in outputs.items()}
    return LoadedSpec(name, spec, study, tasks.params, tasks.parents, origins, digests_of(document))


def _as_typed(document: Section) -> str:
    """Return a spec as YAML text, with each value spelled as the user typed it."""
    left_out = (*NEVER_INHERITED, *NOT_AS_TYPED)
    entries = {key: node for key, node in document.entries.items() if key not in left_out}
    return yaml_text(Section(document.origin, entries))


def _read_name(path: Path, document: Section, override: str | None, errors: ErrorList) -> str:
    """Return the sweep's name: from `--name`, else from the spec, else the file's stem."""
    node = document.entries.get("name")
    if override is not None:
        node = Scalar(Origin("--name"), override)
    elif node is None or is_blank(node):
        node = Scalar(Origin(str(path)), path.stem)
    if not isinstance(node, Scalar):
        errors.add(node.origin, "name takes a single value; put it in quotes")
        return path.stem
    if error := name_error(node.text):
        errors.add(node.origin, f"the sweep's name {node.text!r} {error}")
    return node.text


def _read_resources(document: Section, errors: ErrorList) -> Resources:
    section = document.get("resources")
    resources = read_model(Resources, section, "resources", errors)
    if isinstance(section, Section) and resources.tasks_per_gpu > 1 and (resources.gpus or 0) > 1:
        errors.add(
            section.entries["tasks_per_gpu"].origin,
            f"resources.tasks_per_gpu must be 1, since each task asks for {resources.gpus} GPUs",
        )
    return resources


def _read_grid(
    document: Section, study: Study[Any], reader: BlockReader
) -> tuple[Grid, SpecBlock, RandomSearch | None]:
    """Read the blocks that define a spec's tasks.

    Return three things. The first is the full grid, in which the random draws are one more axis.
    The second is the spec's `grid` block alone. The third is the `random` block as the manifest
    stores it, or None.
    """
    shared = reader.read_shared(document.get("params"))
    shared.settings |= read_tests(document.get("tests"), reader)
    axes = reader.read_axes(document.get("grid"), "grid")
    random, drawn = None, SpecBlock(axes.origin)
    if not is_blank(block := document.get("random")):
        random, drawn = read_random(block, reader)
    exclude = reader.entries(document.get("exclude"), "exclude")
    include = reader.entries(document.get("include"), "include")
    # The draws are the slowest axis, so that a higher count only adds tasks at the end.
    crossed = drawn.settings | axes.settings
    grid = Grid(
        study=study,
        shared=shared,
        axes=SpecBlock(axes.origin, crossed, axes.unreadable | drawn.unreadable),
        exclude=[reader.read(entry, "exclude") for entry in exclude],
        include=[reader.read_axes(entry, "include") for entry in include],
    )
    node = document.entries.get("grid")
    is_empty = node and (is_blank(node) or (isinstance(node, Section) and not node.entries))
    if is_empty and not (grid.include or random):
        reader.errors.add(axes.origin, "grid is empty; give it an axis, or remove it")
    blocks = {"params": shared, "grid": axes, "random.params": drawn}
    _check_set_once(blocks, reader.errors)
    return grid, axes, random


def _check_set_once(blocks: dict[str, SpecBlock], errors: ErrorList) -> None:
    """Record an error for each parameter set in more than one of `params`, `grid` and `random`."""
    for first, second in combinations(blocks, 2):
        earlier = blocks[first].origins()
        for key, origin in blocks[second].origins().items():
            # `params` may give the value for those mappings of an axis that lack the parameter.
            if key in earlier and not (first == "params" and blocks[second].leaves_unset(key)):
                message = f"{second}.{key} is also set in {first} ({earlier[key]}); keep one"
                errors.add(origin, message)
