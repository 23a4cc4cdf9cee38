"""`--set`, carried out as an edit of the spec's document before that is validated."""

from collections.abc import Sequence

from lengen_hpc.sweep.document import Items, Node, Section, items_of, read_assignment
from lengen_hpc.sweep.params import Params, is_group
from lengen_hpc.sweep.problems import Problems
from lengen_hpc.sweep.resources import Resources
from lengen_hpc.sweep.settings import dotted_entries
from lengen_hpc.sweep.values import values_in

SECTIONS = ("params", "grid", "resources")


def apply_overrides(
    document: Section, overrides: Sequence[str], params_class: type[Params], problems: Problems
) -> Section:
    sections = dict(document.entries)

    def entries(name: str) -> dict[str, Node]:
        if name not in sections:
            return {}
        return dotted_entries(sections[name], name, params_class, problems)

    def put(name: str, key: str, value: Node) -> None:
        sections[name] = Section(sections.get(name, value).origin, entries(name) | {key: value})

    for text in overrides:
        path, value = read_assignment("--set", text, problems)
        section, key = _split(path, params_class)
        if path == "include":
            earlier = items_of(sections[path]) if path in sections else []
            sections[path] = Items(value.origin, [*earlier, *items_of(value)])
        elif path == "search":
            sections[path] = value
        elif section == "search":
            put(section, key, value)
        elif section not in ("", *SECTIONS):
            problems.add(value.origin, f"{path} cannot be set; name a parameter or resources.KEY")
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


def _split(path: str, params_class: type[Params]) -> tuple[str, str]:
    """The section, if one is named, and the key. A parameter's own name may have dots too."""
    first, dot, rest = path.partition(".")
    is_section = first in (*SECTIONS, "search") and path not in params_class.model_fields
    return (
        (first, rest) if dot and (is_section or not is_group(params_class, first)) else ("", path)
    )
