"""Loading and validating a spec, with its name and its `--set` overrides."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from lengen_hpc.errors import InputError, suggestion, warn
from lengen_hpc.spec.blocks import BlockReader, SpecBlock
from lengen_hpc.spec.document import (
    ErrorList,
    Node,
    Origin,
    Scalar,
    Section,
    entries_of,
    is_blank,
    items_of,
    node_of,
    parse,
    read_document,
    yaml_text,
)
from lengen_hpc.spec.further_tests import read_tests
from lengen_hpc.spec.grid import Grid
from lengen_hpc.spec.inheritance import NEVER_INHERITED, merged, read_chain
from lengen_hpc.spec.labels import read_labels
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
from lengen_hpc.spec.stages import add_stages, read_stages
from lengen_hpc.spec.tune import Tune, read_tune
from lengen_hpc.spec.values import read_model
from lengen_hpc.sweep.command import COMMAND_STUDY, command_params
from lengen_hpc.sweep.components import component_fields, components_of, with_components
from lengen_hpc.sweep.loader import built_in_studies, is_built_in, load_study
from lengen_hpc.sweep.own_code import is_import_path
from lengen_hpc.sweep.params import FURTHER_TESTS, Params
from lengen_hpc.sweep.study import Study

BLOCKS = ("params", "grid", "random", "exclude", "include", "stages")
COMMAND_KEYS = ("command", "resume_args", "metrics", "stop_signal")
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
    "resources",
    *PATH_KEYS,
)
SUFFIXES = (".yaml", ".yml")
MAX_NAME_BYTES = 200


class Spec(BaseModel):
    """A spec with typed values and `--set` applied, as the manifest stores it."""

    study: str
    params: dict[str, Any]
    grid: dict[str, list[Any]]
    exclude: list[dict[str, list[Any]]]
    include: list[dict[str, list[Any]]]
    search: Search | None = None
    resources: Resources
    random: RandomSearch | None = Field(default=None, exclude_if=lambda it: it is None)
    stages: list[dict[str, list[Any]]] = Field(default_factory=list, exclude_if=lambda it: not it)
    """The values of each stage from 1 on."""
    tests: dict[str, dict[str, Any]] = Field(default_factory=dict, exclude_if=lambda it: not it)
    labels: dict[str, str] = Field(default_factory=dict, exclude_if=lambda it: not it)
    tune: Tune | None = Field(default=None, exclude_if=lambda it: it is None)
    bundled: list[str] = Field(default_factory=list, exclude_if=lambda it: not it)
    """The keys of `grid` and `include` that are no parameters, and list mappings of some."""
    program: dict[str, Any] = Field(default_factory=dict, exclude_if=lambda it: not it)
    """`command` as a list, and the keys that go with it, if the study is `command`."""
    typed: str = Field(default="", exclude_if=lambda it: not it)
    """For a command, the whole spec as YAML, which has each value as it was typed."""
    data: list[str] = Field(default_factory=list, exclude_if=lambda it: not it)
    """The paths that are inputs. Like the next two, they start from the working directory."""
    shared: list[str] = Field(default_factory=list, exclude_if=lambda it: not it)
    """The paths that all tasks may write."""
    omit: list[str] = Field(default_factory=list, exclude_if=lambda it: not it)
    """The paths that tasks start without."""
    is_rehearsal: bool = Field(default=False, exclude_if=lambda it: not it)
    """Whether it is `doctor`'s scratch sweep, whose task is only tried."""

    @property
    def names_own_code(self) -> bool:
        return bool(self.program or self.import_paths())

    def swept(self) -> list[str]:
        """Return the parameters that `grid`, `random` or `include` sets."""
        drawn = self.random.params if self.random else ()
        return list(dict.fromkeys([*(name for name, _ in self._axis_values()), *drawn]))

    def values(self) -> list[Any]:
        """Return every value that the spec lists for a parameter."""
        rows = self.random.params.values() if self.random else ()
        drawn = (each for row in rows if isinstance(row, list) for each in row)
        staged = (each for stage in self.stages for row in stage.values() for each in row)
        listed = (value for _, value in self._axis_values())
        tested = (each for test in self.tests.values() for each in test.values())
        return [*self.params.values(), *listed, *drawn, *staged, *tested]

    def import_paths(self) -> list[str]:
        """Return each `module:name` that the spec has, as its study or as a parameter's value."""
        return [] if self.program else list(filter(is_import_path, (self.study, *self.values())))

    def content(self) -> dict[str, Any]:
        """Return the spec as the data that a YAML file would hold."""
        dumped = self.model_dump(
            mode="json", exclude={"bundled", "program", "typed", "is_rehearsal"}
        )
        content = {key: value for key, value in dumped.items() if value}
        if self.program:
            del content["study"]
        return self.program | content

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
    """For each task, the index of the one that it builds on."""


def load_spec(path: Path, overrides: Sequence[str] = (), name: str | None = None) -> LoadedSpec:
    """Load a spec file, or raise one InputError that lists every mistake with its line."""
    errors = ErrorList()
    return _load(read_chain(path, errors), path, overrides, name, errors)


def load_content(content: dict[str, Any], overrides: Sequence[str], name: str) -> LoadedSpec:
    """Load a spec from a dict, as `load_spec` does from a file."""
    origin = Origin(f'the sweep "{name}"')
    document = Section(origin, {key: node_of(each, origin) for key, each in content.items()})
    return _load([document], Path(), overrides, name, ErrorList())


def load_stored(spec: Spec, overrides: Sequence[str], name: str) -> LoadedSpec:
    """Load a sweep's spec as it was last submitted."""
    if not spec.typed:
        return load_content(spec.content(), overrides, name)
    origin, errors = Origin(f'the sweep "{name}"'), ErrorList()
    entries = entries_of(parse(spec.typed, origin, errors), "its spec", errors)
    entries["labels"] = node_of(spec.labels, origin)
    return _load([Section(origin, entries)], Path(), overrides, name, errors)


def is_spec(path: Path) -> bool:
    """Return whether a file looks like a spec, valid or not."""
    with suppress(InputError):
        keys = read_document(path, ErrorList()).entries if path.suffix in SUFFIXES else {}
        telling = (
            "study",
            "command",
            "extends",
            "grid",
            "include",
            "random",
            "stages",
            "resources",
        )
        return keys.keys() <= set(KEYS) and not keys.keys().isdisjoint(telling)
    return False


def sweep_name(path: Path) -> str:
    """Read only a spec's name, so that a spec with other errors still identifies its sweep."""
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
    chain: list[Section], path: Path, overrides: Sequence[str], name: str | None, errors: ErrorList
) -> LoadedSpec:
    for key, node in (entry for document in chain for entry in document.entries.items()):
        if key not in KEYS:
            errors.add(node.origin, f"{key} is not a key of a spec; {suggestion(key, KEYS)}")
    name = _read_name(path, chain[-1], name, errors)

    # The study decides which keys are nested, so it is found in a document that is merged without.
    rough = merged(chain, partial(entries_of, errors=ErrorList()), lambda *_: False)
    if not (found := _read_study(rough, errors)):
        _read_resources(rough, errors)
        raise errors.error()
    study_name, study = found
    program = None
    if study.runs_program:
        program = read_program(rough, named_parameters(chain, errors), errors)
        added = parameters_set_by(overrides) if program.collective else []
        study.params_class = command_params([*program.parameters, *program.names, *added])
    else:
        _add_components(study, rough, overrides, errors)

    reader = BlockReader(study_name, study.params_class, errors)
    document = with_overrides(merged(chain, reader.flatten, reader.is_bundle), overrides, reader)
    resources = _read_resources(document, errors)
    grid, axes, random = _read_grid(document, study, reader)
    stages = read_stages(_section(document, "stages"), reader)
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
    search = read_search(_section(document, "search"), grid, errors)
    first_stage = tasks.params[: tasks.parents.count(None)]
    tune = read_tune(_section(document, "tune"), grid, first_stage, errors)
    if search and tune:
        message = "tune and search would each choose among the same tasks; keep one"
        errors.add(document.entries["tune"].origin, message)
    paths = read_paths(document, errors)
    labels = read_labels(chain, errors)
    errors.raise_any()
    if is_built_in(study_name) and not program and (resources.gpus or 0) > 1:
        warn(f"Warning: a task of {study_name} uses one GPU, and would hold {resources.gpus}.")
    params = {key: value for key, (value,) in grid.shared.values().items()}
    tests = params.pop(FURTHER_TESTS, None) if "tests" in document.entries else None
    spec = Spec(
        study=study_name,
        params=params,
        tests=tests or {},
        grid=axes.values(),
        exclude=[entry.values() for entry in grid.exclude],
        include=[entry.values() for entry in grid.include],
        search=search,
        resources=resources,
        random=random,
        stages=[stage.values() for stage in stages],
        tune=tune,
        labels=labels,
        bundled=[key for block in (axes, *grid.include) for key in block.bundled()],
        program=program.content() if program else {},
        typed=_typed(document) if program else "",
        data=paths["data"],
        shared=paths["shared"],
        omit=paths["omit"],
    )
    return LoadedSpec(name, spec, study, tasks.params, tasks.parents)


def _typed(document: Section) -> str:
    entries = {
        key: it for key, it in document.entries.items() if key not in (*NEVER_INHERITED, "labels")
    }
    return yaml_text(Section(document.origin, entries))


def _section(document: Section, key: str) -> Node:
    return document.entries.get(key, Scalar(document.origin, ""))


def _read_name(path: Path, document: Section, override: str | None, errors: ErrorList) -> str:
    """Return the name from `--name`, else from the spec, else the file's stem."""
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


def _read_study(document: Section, errors: ErrorList) -> tuple[str, Study[Any]] | None:
    node, entries = _section(document, "study"), document.entries
    if "command" in entries and is_blank(node):
        return COMMAND_STUDY, load_study(COMMAND_STUDY)
    for key in entries.keys() & COMMAND_KEYS if not is_blank(node) else ():
        errors.add(entries[key].origin, f"{key} goes with no study; keep either study or command")
    if not isinstance(node, Scalar) or is_blank(node) or node.text == COMMAND_STUDY:
        choices = ", ".join(built_in_studies())
        message = f"the spec must name one study, as in `study: NAME`: {choices}; or have a command"
        errors.add(node.origin, message)
        return None
    name = node.text.lower() if node.text.lower() in built_in_studies() else node.text
    try:
        return name, load_study(name)
    except InputError as error:
        errors.add(node.origin, str(error))
        return None


def _add_components(
    study: Study[Any], document: Section, overrides: Sequence[str], errors: ErrorList
) -> None:
    """Give the study the parameters of the components that the spec names, or raise."""
    kind: type[Params] = study.params_class
    if not component_fields(kind):
        return
    # Any error in the overrides is reported when they are applied again, with the new parameters.
    changed = with_overrides(document, overrides, BlockReader("", kind, ErrorList()))
    blocks = [_section(changed, key) for key in BLOCKS if key != "exclude"]
    # One by one, since a test may have the name of a parameter.
    blocks += entries_of(_section(changed, "tests"), "tests", ErrorList()).values()
    named = [it for block in blocks for it in _component_names(block, kind)]
    texts = ((key, it.text if is_import_path(it.text) else it.text.lower()) for key, it in named)
    study.params_class = with_components(kind, [{}, *({key: text} for key, text in texts)])
    failed = {key: it.error for key, it in components_of(study.params_class).items() if it.error}
    origins = {(key, node.text): node.origin for key, node in reversed(named)}
    for key, error in failed.items():
        errors.add(origins.get(key, document.origin), error)  # Or else it is a subclass's default.
    if failed:
        raise errors.error()


def _component_names(node: Node, kind: type[Params]) -> Iterator[tuple[str, Scalar]]:
    """Yield each value that a block gives to a field that names components, or to an argument."""
    for block in items_of(node):
        for key, child in block.entries.items() if isinstance(block, Section) else ():
            if key in component_fields(kind):
                yield from ((key, it) for it in items_of(child) if isinstance(it, Scalar))
            elif key.partition(".")[0] in component_fields(kind):
                yield key, Scalar(child.origin, "")
            elif key not in kind.model_fields:
                yield from _component_names(child, kind)


def _read_resources(document: Section, errors: ErrorList) -> Resources:
    section = _section(document, "resources")
    resources = read_model(Resources, section, "resources", errors)
    if isinstance(section, Section) and resources.tasks_per_gpu > 1 and (resources.gpus or 0) > 1:
        errors.add(
            section.entries["tasks_per_gpu"].origin,
            f"resources.tasks_per_gpu must be 1 where a task asks for {resources.gpus} GPUs",
        )
    return resources


def _read_grid(
    document: Section, study: Study[Any], reader: BlockReader
) -> tuple[Grid, SpecBlock, RandomSearch | None]:
    """Return the grid, and what `grid` and `random` have each given to its axes."""
    shared = reader.read_shared(_section(document, "params"))
    shared.settings |= read_tests(_section(document, "tests"), reader)
    axes = reader.read_axes(_section(document, "grid"), "grid")
    random, drawn = None, SpecBlock(axes.origin)
    if not is_blank(block := _section(document, "random")):
        random, drawn = read_random(block, reader)
    exclude = reader.entries(_section(document, "exclude"), "exclude")
    include = reader.entries(_section(document, "include"), "include")
    # The draws change slowest, so that further ones come after the tasks that there were.
    crossed = {f"random {key}": row for key, row in drawn.settings.items()} | axes.settings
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
    for (first, one), (second, other) in combinations(blocks.items(), 2):
        earlier = one.origins()
        for key, origin in other.origins().items():
            if key in earlier and not (one is shared and other.leaves_unset(key)):
                message = f"{second}.{key} is also set in {first} ({earlier[key]}); keep one"
                reader.errors.add(origin, message)
    return grid, axes, random
