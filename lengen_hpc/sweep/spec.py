"""Loading and validating a spec, with its name and its `--set` overrides."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.sweep.components import component_fields, components_of, with_components
from lengen_hpc.sweep.document import (
    ErrorList,
    Items,
    Node,
    Origin,
    Scalar,
    Section,
    is_blank,
    items_of,
    node_of,
    read_assignment,
    read_document,
)
from lengen_hpc.sweep.grid import BlockReader, Grid, dotted_entries
from lengen_hpc.sweep.loader import built_in_studies, load_study
from lengen_hpc.sweep.own_code import is_import_path
from lengen_hpc.sweep.params import Params, is_group, is_seed
from lengen_hpc.sweep.resources import Resources
from lengen_hpc.sweep.search import Search
from lengen_hpc.sweep.study import Study
from lengen_hpc.sweep.values import read_model, values_in

KEYS = ("name", "study", "params", "grid", "exclude", "include", "search", "resources")
SECTIONS = ("params", "grid", "resources")
"""The keys under which `--set` can name a single value."""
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

    def swept(self) -> list[str]:
        """Return the parameters that `grid` or `include` sets."""
        return list(dict.fromkeys(key for block in (self.grid, *self.include) for key in block))

    def import_paths(self) -> list[str]:
        """Return each `module:name` that the spec has, as its study or as a parameter's value."""
        rows = [row for block in (self.grid, *self.include) for row in block.values()]
        values = (self.study, *self.params.values(), *(each for row in rows for each in row))
        return list(filter(is_import_path, values))

    def content(self) -> dict[str, Any]:
        """Return the spec as the data that a YAML file would hold."""
        return {key: value for key, value in self.model_dump(mode="json").items() if value}


@dataclass(frozen=True)
class LoadedSpec:
    """A validated spec, with its study and the parameters of each of its tasks."""

    name: str
    spec: Spec
    study: Study[Any]
    tasks: list[Params]


def load_spec(path: Path, overrides: Sequence[str] = (), name: str | None = None) -> LoadedSpec:
    """Load a spec file, or raise one InputError that lists every mistake with its line."""
    errors = ErrorList()
    return _load(read_document(path, errors), path, overrides, name, errors)


def load_content(content: dict[str, Any], overrides: Sequence[str], name: str) -> LoadedSpec:
    """Load a spec from a dict, as `load_spec` does from a file."""
    origin = Origin(f'the sweep "{name}"')
    document = Section(origin, {key: node_of(each, origin) for key, each in content.items()})
    return _load(document, Path(), overrides, name, ErrorList())


def is_spec(path: Path) -> bool:
    """Return whether a file looks like a spec, valid or not."""
    with suppress(InputError):
        keys = read_document(path, ErrorList()).entries if path.suffix in SUFFIXES else {}
        return "study" in keys and keys.keys() <= set(KEYS)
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
    document: Section, path: Path, overrides: Sequence[str], name: str | None, errors: ErrorList
) -> LoadedSpec:
    for key, node in document.entries.items():
        if key not in KEYS:
            errors.add(node.origin, f"{key} is not a key of a spec; {suggestion(key, KEYS)}")
    name = _read_name(path, document, name, errors)

    found = _read_study(document, errors)
    if found:
        _add_components(found[1], document, overrides, errors)
        document = _apply_overrides(document, overrides, found[1].params_class, errors)
    resources = _read_resources(document, errors)
    if not found:
        raise errors.error()
    study_name, study = found

    grid = _read_grid(document, study, BlockReader(study_name, study.params_class, errors))
    tasks = grid.tasks(errors)
    search = _read_search(_section(document, "search"), study, grid, errors)
    errors.raise_any()
    spec = Spec(
        study=study_name,
        params={key: value for key, (value,) in grid.shared.values().items()},
        grid=grid.axes.values(),
        exclude=[entry.values() for entry in grid.exclude],
        include=[entry.values() for entry in grid.include],
        search=search,
        resources=resources,
    )
    return LoadedSpec(name, spec, study, tasks)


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
    node = _section(document, "study")
    if not isinstance(node, Scalar) or is_blank(node):
        choices = ", ".join(built_in_studies())
        errors.add(node.origin, f"the spec must name one study, as in `study: NAME`: {choices}")
        return None
    try:
        return node.text, load_study(node.text)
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
    named = list(_component_names(_apply_overrides(document, overrides, kind, ErrorList()), kind))
    study.params_class = with_components(kind, [{key: node.text} for key, node in named])
    failed = {key: it.error for key, it in components_of(study.params_class).items() if it.error}
    for key, node in named:
        if error := failed.get((key, node.text)):
            errors.add(node.origin, error)
    if failed:
        raise errors.error()


def _component_names(document: Section, kind: type[Params]) -> Iterator[tuple[str, Scalar]]:
    """Yield each value that the spec gives to a field that names components."""
    for section in ("params", "grid", "include"):
        for block in items_of(_section(document, section)):
            entries = block.entries if isinstance(block, Section) else {}
            for key in entries.keys() & component_fields(kind):
                yield from ((key, it) for it in items_of(entries[key]) if isinstance(it, Scalar))


def _apply_overrides(
    document: Section, overrides: Sequence[str], params_class: type[Params], errors: ErrorList
) -> Section:
    """Return the document with each `--set` applied, as an edit of the file would."""
    sections = dict(document.entries)

    def entries(name: str) -> dict[str, Node]:
        if name not in sections:
            return {}
        return dotted_entries(sections[name], name, params_class, errors)

    def put(name: str, key: str, value: Node) -> None:
        sections[name] = Section(sections.get(name, value).origin, entries(name) | {key: value})

    for text in overrides:
        path, value = read_assignment("--set", text, errors)
        section, key = _split_path(path, params_class)
        if path == "include":
            earlier = items_of(sections[path]) if path in sections else []
            sections[path] = Items(value.origin, [*earlier, *items_of(value)])
        elif path == "search":
            sections[path] = value
        elif section == "search":
            put(section, key, value)
        elif section not in ("", *SECTIONS):
            errors.add(value.origin, f"{path} cannot be set; name a parameter or resources.KEY")
        elif section == "resources" or (
            key in Resources.model_fields and key not in params_class.model_fields
        ):
            put("resources", key, value)
        elif key in entries("grid") or len(values_in(params_class, key, value)) > 1:
            put("grid", key, value)
            if key in entries("params"):
                kept = {name: node for name, node in entries("params").items() if name != key}
                sections["params"] = Section(sections["params"].origin, kept)
        else:
            put("params", key, value)
    return Section(document.origin, sections)


def _split_path(path: str, params_class: type[Params]) -> tuple[str, str]:
    """Split a `--set` key into its section, if any, and the rest, which may have dots too."""
    first, dot, rest = path.partition(".")
    is_section = first in (*SECTIONS, "search") and path not in params_class.model_fields
    is_parameter = is_group(params_class, first) or first in component_fields(params_class)
    return (first, rest) if dot and (is_section or not is_parameter) else ("", path)


def _read_resources(document: Section, errors: ErrorList) -> Resources:
    section = _section(document, "resources")
    resources = read_model(Resources, section, "resources", errors)
    if isinstance(section, Section) and resources.tasks_per_gpu > 1 and (resources.gpus or 0) > 1:
        errors.add(
            section.entries["tasks_per_gpu"].origin,
            f"resources.tasks_per_gpu must be 1 where a task asks for {resources.gpus} GPUs",
        )
    return resources


def _read_grid(document: Section, study: Study[Any], reader: BlockReader) -> Grid:
    shared = reader.read_shared(_section(document, "params"))
    axes = reader.read_axes(_section(document, "grid"), "grid")
    exclude = reader.entries(_section(document, "exclude"), "exclude")
    include = reader.entries(_section(document, "include"), "include")
    grid = Grid(
        study=study,
        shared=shared,
        axes=axes,
        exclude=[reader.read(entry, "exclude") for entry in exclude],
        include=[reader.read_axes(entry, "include") for entry in include],
    )
    node = document.entries.get("grid")
    is_empty = node and (is_blank(node) or (isinstance(node, Section) and not node.entries))
    if is_empty and not grid.include:
        reader.errors.add(axes.origin, "grid is empty; give it an axis, or remove it")
    for key in axes.settings.keys() & shared.settings.keys():
        reader.errors.add(
            axes.settings[key][0].origin,
            f"grid.{key} is also set in params ({shared.settings[key][0].origin}); keep one",
        )
    return grid


def _read_search(node: Node, study: Study[Any], grid: Grid, errors: ErrorList) -> Search | None:
    if is_blank(node):
        return None
    given = read_model(Search, node, "search", errors).model_dump(exclude_unset=True)
    search = Search(**{**study.search_defaults, **given})
    values = grid.axes.values().get(search.axis, [])
    if not (search.axis and search.metric):
        errors.add(node.origin, "search needs an axis and a metric, as this study names none")
    elif is_seed(search.axis) or not all(type(each) in (int, float) for each in values):
        errors.add(node.origin, f"search.axis is {search.axis}, whose values have no order")
    elif not values and search.axis not in grid.axes.unreadable:
        message = f"search.axis is {search.axis}, so grid must list the values to choose from"
        errors.add(node.origin, message)
    return search
