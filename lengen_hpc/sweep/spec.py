"""Reading a spec file: all of it is checked before anything else happens."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.sweep.document import Node, Scalar, Section, is_blank, node_of, read_document
from lengen_hpc.sweep.grid import Grid
from lengen_hpc.sweep.names import read_name
from lengen_hpc.sweep.overrides import apply_overrides
from lengen_hpc.sweep.params import Params, is_seed
from lengen_hpc.sweep.problems import Origin, Problems
from lengen_hpc.sweep.resources import Resources
from lengen_hpc.sweep.search import Search
from lengen_hpc.sweep.settings import BlockReader
from lengen_hpc.sweep.studies import built_in_studies, load_study
from lengen_hpc.sweep.study import Study
from lengen_hpc.sweep.values import read_model

KEYS = ("name", "study", "params", "grid", "exclude", "include", "search", "resources")
SUFFIXES = (".yaml", ".yml")


class Spec(BaseModel):
    """What a spec says, typed and with `--set` applied. The manifest keeps it in this form."""

    study: str
    params: dict[str, Any]
    grid: dict[str, list[Any]]
    exclude: list[dict[str, list[Any]]]
    include: list[dict[str, list[Any]]]
    search: Search | None = None
    resources: Resources

    def swept(self) -> list[str]:
        """The parameters that the spec sets task by task."""
        return list(dict.fromkeys(key for block in (self.grid, *self.include) for key in block))

    def content(self) -> dict[str, Any]:
        """As a file would hold it."""
        return {key: value for key, value in self.model_dump(mode="json").items() if value}


@dataclass(frozen=True)
class LoadedSpec:
    name: str
    spec: Spec
    study: Study[Any]
    tasks: list[Params]


def load_spec(path: Path, overrides: Sequence[str] = (), name: str | None = None) -> LoadedSpec:
    """Raises one InputError that lists every mistake, each with its file and line."""
    problems = Problems()
    return _load(read_document(path, problems), path, overrides, name, problems)


def load_content(content: dict[str, Any], overrides: Sequence[str], name: str) -> LoadedSpec:
    """As `load_spec`, for a spec that is in no file."""
    origin = Origin(f'the sweep "{name}"')
    document = Section(origin, {key: node_of(each, origin) for key, each in content.items()})
    return _load(document, Path(), overrides, name, Problems())


def _load(
    document: Section, path: Path, overrides: Sequence[str], name: str | None, problems: Problems
) -> LoadedSpec:
    for key, node in document.entries.items():
        if key not in KEYS:
            problems.add(node.origin, f"{key} is not a key of a spec; {suggestion(key, KEYS)}")
    name = read_name(path, document, name, problems)

    found = _read_study(document, problems)
    if found:
        document = apply_overrides(document, overrides, found[1].params_class, problems)
    resources = _read_resources(document, problems)
    if not found:
        raise problems.error()
    study_name, study = found

    grid = _read_grid(document, study, BlockReader(study_name, study.params_class, problems))
    tasks = grid.tasks(problems)
    search = _read_search(_section(document, "search"), study, grid, problems)
    problems.raise_any()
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


def is_spec(path: Path) -> bool:
    """Whether a file looks like a spec, valid or not."""
    with suppress(InputError):
        keys = read_document(path, Problems()).entries if path.suffix in SUFFIXES else {}
        return "study" in keys and keys.keys() <= set(KEYS)
    return False


def sweep_name(path: Path) -> str:
    """The name alone, so that a spec in mid-edit still leads to its sweep."""
    problems = Problems()
    name = read_name(path, read_document(path, Problems()), None, problems)
    problems.raise_any()
    return name


def _section(document: Section, key: str) -> Node:
    return document.entries.get(key, Scalar(document.origin, ""))


def _read_resources(document: Section, problems: Problems) -> Resources:
    section = _section(document, "resources")
    resources = read_model(Resources, section, "resources", problems)
    if isinstance(section, Section) and resources.tasks_per_gpu > 1 and (resources.gpus or 0) > 1:
        problems.add(
            section.entries["tasks_per_gpu"].origin,
            f"resources.tasks_per_gpu must be 1 where a task asks for {resources.gpus} GPUs",
        )
    return resources


def _read_search(node: Node, study: Study[Any], grid: Grid, problems: Problems) -> Search | None:
    if is_blank(node):
        return None
    given = read_model(Search, node, "search", problems).model_dump(exclude_unset=True)
    search = Search(**{**study.search_defaults, **given})
    values = grid.axes.values().get(search.axis, [])
    if not (search.axis and search.metric):
        problems.add(node.origin, "search needs an axis and a metric, as this study names none")
    elif is_seed(search.axis) or not all(type(each) in (int, float) for each in values):
        problems.add(node.origin, f"search.axis is {search.axis}, whose values have no order")
    elif not values and search.axis not in grid.axes.unreadable:
        message = f"search.axis is {search.axis}, so grid must list the values to choose from"
        problems.add(node.origin, message)
    return search


def _read_study(document: Section, problems: Problems) -> tuple[str, Study[Any]] | None:
    node = _section(document, "study")
    if not isinstance(node, Scalar) or is_blank(node):
        choices = ", ".join(built_in_studies())
        problems.add(node.origin, f"the spec must name one study, as in `study: NAME`: {choices}")
        return None
    try:
        return node.text, load_study(node.text)
    except InputError as error:
        problems.add(node.origin, str(error))
        return None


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
        reader.problems.add(axes.origin, "grid is empty; give it an axis, or remove it")
    for key in axes.settings.keys() & shared.settings.keys():
        reader.problems.add(
            axes.settings[key][0].origin,
            f"grid.{key} is also set in params ({shared.settings[key][0].origin}); keep one",
        )
    return grid
