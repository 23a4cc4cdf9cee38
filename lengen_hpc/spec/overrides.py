"""Applying `--set KEY=VALUE` to a parsed spec, with the same effect as editing the file."""

import re
from collections.abc import Sequence

from lengen_hpc.spec.blocks import BlockReader
from lengen_hpc.spec.document import (
    Items,
    Node,
    Origin,
    Scalar,
    Section,
    entries_of,
    items_of,
    read_assignment,
)
from lengen_hpc.spec.inheritance import without
from lengen_hpc.spec.outputs import OUTPUTS
from lengen_hpc.spec.paths import PATH_KEYS
from lengen_hpc.spec.resources import Resources
from lengen_hpc.spec.values import values_in
from lengen_hpc.sweep.components import component_fields
from lengen_hpc.sweep.params import FURTHER_TESTS, Params, is_group

SECTIONS = ("params", "grid", "resources", "search", "random", "tune")
"""The spec's keys whose entries `--set` can change one by one, as in `resources.time=2h`."""
COMMON_WORDS = (*PATH_KEYS, OUTPUTS)
"""The spec's keys that `--set params.KEY=VALUE` can still add to a command as parameters."""
WHOLE_BLOCKS = ("random", "tune", "stages", *COMMON_WORDS)
"""The spec's keys that `--set` can replace as a whole, unless a parameter has the same name."""


def with_overrides(document: Section, overrides: Sequence[str], reader: BlockReader) -> Section:
    params_class, errors = reader.params_class, reader.errors
    sections = dict(document.entries)

    def entries(name: str) -> dict[str, Node]:
        return reader.flatten(sections[name], name) if name in sections else {}

    def put(name: str, key: str, value: Node) -> None:
        sections[name] = Section(sections.get(name, value).origin, entries(name) | {key: value})

    for text in overrides:
        if output := _one_output(text, params_class):
            named = entries_of(sections[OUTPUTS], OUTPUTS, errors) if OUTPUTS in sections else {}
            sections[OUTPUTS] = Section(output.origin, named | output.entries)
            continue
        path, value = read_assignment("--set", text, errors)
        section, key = _split_path(path, params_class)
        if path == "include":
            earlier = items_of(sections[path]) if path in sections else []
            sections[path] = Items(value.origin, [*earlier, *items_of(value)])
        elif path == "search" or (path in WHOLE_BLOCKS and path not in params_class.model_fields):
            sections[path] = value
        elif "tests" in (path, section) and _supports_tests(params_class):
            named = entries_of(sections["tests"], "tests", errors) if "tests" in sections else {}
            sections["tests"] = Section(value.origin, named | {key: value}) if section else value
        elif section in ("search", "random", "tune"):
            put(section, key, value)
        elif section not in ("", *SECTIONS):
            errors.add(value.origin, f"{path} cannot be set; name a parameter or resources.KEY")
        elif section == "resources" or (
            key in Resources.model_fields and key not in params_class.model_fields
        ):
            put("resources", key, value)
        else:
            is_axis = (
                reader.is_range(key, value)
                or reader.is_bundle(key, value)
                or key in entries("grid")
                or len(values_in(params_class, key, value)) > 1
            )
            current = Section(document.origin, sections)
            sections = without(current, [key], reader.flatten, reader.is_bundle, [key]).entries
            put("grid" if is_axis else "params", key, value)
    return Section(document.origin, sections)


def parameters_set_by(overrides: Sequence[str]) -> list[str]:
    """Return the parameters that the `--set` arguments name, for a spec that runs a command.

    A command has no fixed list of parameters. So every key is taken for a parameter, except the
    keys of the spec itself, such as `resources`.
    """
    spec_keys = {*SECTIONS, *WHOLE_BLOCKS, "include", *Resources.model_fields}
    spec_keys -= set(COMMON_WORDS)
    names = []
    for text in overrides:
        key = text.partition("=")[0].strip()
        # `--set data=...` is the spec's own key, and `--set params.data=...` is a parameter.
        name = re.sub(r"^(params|grid)\.", "", key)
        is_specs_own = key in PATH_KEYS or key.partition(".")[0] == OUTPUTS
        if not is_specs_own and name.partition(".")[0] not in spec_keys:
            names.append(name)
    return names


def _one_output(text: str, params_class: type[Params]) -> Section | None:
    """Read `outputs.FILE=COMMAND`, whose commas make no list. Return None for any other text."""
    path, _, command = (part.strip() for part in text.partition("="))
    name = path.removeprefix(f"{OUTPUTS}.")
    if name == path or is_group(params_class, OUTPUTS):
        return None
    origin = Origin(f"--set {text}")
    return Section(origin, {name: Scalar(origin, command)})


def _supports_tests(params_class: type[Params]) -> bool:
    """Return whether `tests` in a `--set` key means the spec's `tests` block, not a parameter."""
    return FURTHER_TESTS in params_class.model_fields and "tests" not in params_class.model_fields


def _split_path(path: str, params_class: type[Params]) -> tuple[str, str]:
    """Split a `--set` key into a section and a name: `grid.optim.lr` gives `grid`, `optim.lr`.

    The section is an empty string if the whole key is a parameter's name.
    """
    first, dot, rest = path.partition(".")
    is_section = first in SECTIONS and path not in params_class.model_fields
    is_parameter = is_group(params_class, first) or first in component_fields(params_class)
    return (first, rest) if dot and (is_section or not is_parameter) else ("", path)
