"""`--set`: changing a spec's document as an edit of its file would."""

import re
from collections.abc import Sequence

from lengen_hpc.spec.blocks import BlockReader
from lengen_hpc.spec.document import Items, Node, Section, entries_of, items_of, read_assignment
from lengen_hpc.spec.inheritance import without
from lengen_hpc.spec.paths import PATH_KEYS
from lengen_hpc.spec.resources import Resources
from lengen_hpc.spec.values import values_in
from lengen_hpc.sweep.components import component_fields
from lengen_hpc.sweep.params import FURTHER_TESTS, Params, is_group

SECTIONS = ("params", "grid", "resources", "search", "random", "tune")
"""The keys under which `--set` can name a single value."""
WHOLE_BLOCKS = ("random", "tune", "stages", *PATH_KEYS)
"""The keys that `--set` replaces whole, unless a parameter has their name."""


def with_overrides(document: Section, overrides: Sequence[str], reader: BlockReader) -> Section:
    kind, errors, sections = reader.params_class, reader.errors, dict(document.entries)

    def entries(name: str) -> dict[str, Node]:
        return reader.flatten(sections[name], name) if name in sections else {}

    def put(name: str, key: str, value: Node) -> None:
        sections[name] = Section(sections.get(name, value).origin, entries(name) | {key: value})

    for text in overrides:
        path, value = read_assignment("--set", text, errors)
        section, key = _split_path(path, kind)
        if path == "include":
            earlier = items_of(sections[path]) if path in sections else []
            sections[path] = Items(value.origin, [*earlier, *items_of(value)])
        elif path == "search" or (path in WHOLE_BLOCKS and path not in kind.model_fields):
            sections[path] = value
        elif "tests" in (path, section) and _has_our_tests(kind):
            named = entries_of(sections["tests"], "tests", errors) if "tests" in sections else {}
            sections["tests"] = Section(value.origin, named | {key: value}) if section else value
        elif section in ("search", "random", "tune"):
            put(section, key, value)
        elif section not in ("", *SECTIONS):
            errors.add(value.origin, f"{path} cannot be set; name a parameter or resources.KEY")
        elif section == "resources" or (
            key in Resources.model_fields and key not in kind.model_fields
        ):
            put("resources", key, value)
        else:
            is_axis = reader.is_range(key, value) or reader.is_bundle(key, value)
            is_axis = is_axis or key in entries("grid") or len(values_in(kind, key, value)) > 1
            now = Section(document.origin, sections)
            sections = without(now, [key], reader.flatten, reader.is_bundle, [key]).entries
            put("grid" if is_axis else "params", key, value)
    return Section(document.origin, sections)


def parameters_set_by(overrides: Sequence[str]) -> list[str]:
    """Return the keys of `--set` that are parameters, if any name may be one."""
    keys = (text.partition("=")[0].strip() for text in overrides)
    paths = (re.sub(r"^(params|grid)\.", "", key) for key in keys if key not in PATH_KEYS)
    others = {*SECTIONS, *WHOLE_BLOCKS, "include", *Resources.model_fields}.difference(PATH_KEYS)
    return [path for path in paths if path.partition(".")[0] not in others]


def _has_our_tests(kind: type[Params]) -> bool:
    return FURTHER_TESTS in kind.model_fields and "tests" not in kind.model_fields


def _split_path(path: str, params_class: type[Params]) -> tuple[str, str]:
    """Split a `--set` key into its section, if any, and the rest, which may have dots too."""
    first, dot, rest = path.partition(".")
    is_section = first in SECTIONS and path not in params_class.model_fields
    is_parameter = is_group(params_class, first) or first in component_fields(params_class)
    return (first, rest) if dot and (is_section or not is_parameter) else ("", path)
