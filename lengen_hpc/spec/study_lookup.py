"""Finding the study that a spec names, and the components that the spec plugs into the study.

A component is a class or function that a parameter names, as in `model: my_module:build`. Its
arguments become parameters too, such as `model.hidden`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from lengen_hpc.errors import InputError
from lengen_hpc.spec.blocks import BlockReader
from lengen_hpc.spec.document import (
    ErrorList,
    Node,
    Scalar,
    Section,
    entries_of,
    is_blank,
    items_of,
)
from lengen_hpc.spec.overrides import with_overrides
from lengen_hpc.sweep.command import COMMAND_STUDY
from lengen_hpc.sweep.components import component_fields, components_of, with_components
from lengen_hpc.sweep.loader import built_in_studies, load_study
from lengen_hpc.sweep.own_code import is_import_path
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.study import Study

COMMAND_KEYS = ("command", "resume_args", "metrics", "stop_signal")


def read_study(document: Section, errors: ErrorList) -> tuple[str, Study[Any]] | None:
    """Return (name, study) for a spec's study. If that fails, record an error and return None."""
    node, entries = document.get("study"), document.entries
    if is_blank(node):
        if "command" in entries:
            return COMMAND_STUDY, load_study(COMMAND_STUDY)
    else:
        for key in entries.keys() & COMMAND_KEYS:
            message = f"{key} cannot be used together with study; keep either study or command"
            errors.add(entries[key].origin, message)
    if not isinstance(node, Scalar) or is_blank(node) or node.text == COMMAND_STUDY:
        errors.add(
            node.origin,
            "the spec must name one study, as in `study: NAME`, or have a `command`; the built-in "
            f"studies are {', '.join(built_in_studies())}",
        )
        return None
    name = node.text.lower() if node.text.lower() in built_in_studies() else node.text
    try:
        return name, load_study(name)
    except InputError as error:
        errors.add(node.origin, str(error))
        return None


def add_components(
    study: Study[Any], document: Section, overrides: Sequence[str], errors: ErrorList
) -> None:
    """Extend the study's parameters with the arguments of the components that the spec names.

    For example, `model: my_module:build` adds `model.hidden` if `build` takes `hidden`. Raise an
    InputError if a component cannot be loaded.
    """
    params_class: type[Params] = study.params_class
    if not component_fields(params_class):
        return
    # Any error in the overrides is reported when they are applied again, with the new parameters.
    changed = with_overrides(document, overrides, BlockReader("", params_class, ErrorList()))
    blocks = [changed.get(key) for key in ("params", "grid", "random", "include", "stages")]
    # Each test is a block of its own, since a test may have the same name as a parameter.
    blocks += entries_of(changed.get("tests"), "tests", ErrorList()).values()
    named = [pair for block in blocks for pair in _component_names(block, params_class)]
    choices = [
        {key: node.text if is_import_path(node.text) else node.text.lower()} for key, node in named
    ]
    study.params_class = with_components(params_class, [{}, *choices])

    components = components_of(study.params_class)
    failures = {key: component.error for key, component in components.items() if component.error}
    origins = {(key, node.text): node.origin for key, node in reversed(named)}
    for key, error in failures.items():
        # A component that the spec does not name is the default of a user's subclass.
        errors.add(origins.get(key, document.origin), error)
    if failures:
        raise errors.error()


def _component_names(node: Node, params_class: type[Params]) -> Iterator[tuple[str, Scalar]]:
    """Yield (parameter, value) for each component that a block names, as for `model: lstm`.

    For an argument of a component, such as `model.hidden`, yield its name with an empty value.
    """
    for block in items_of(node):
        if not isinstance(block, Section):
            continue
        for key, child in block.entries.items():
            if key in component_fields(params_class):
                yield from ((key, item) for item in items_of(child) if isinstance(item, Scalar))
            elif key.partition(".")[0] in component_fields(params_class):
                yield key, Scalar(child.origin, "")
            elif key not in params_class.model_fields:
                yield from _component_names(child, params_class)
