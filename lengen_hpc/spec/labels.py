"""A spec's `labels`: the text that tables and figures show for a value, parameter or metric."""

from pathlib import Path

from lengen_hpc.formatting import format_value
from lengen_hpc.spec.document import ErrorList, Node, Origin, Scalar, Section, entries_of
from lengen_hpc.spec.inheritance import read_chain
from lengen_hpc.spec.values import untyped

MAX_CHARACTERS = 200


def read_labels(documents: list[Section], errors: ErrorList) -> dict[str, str]:
    """Return the labels of a spec's files. A later file's label overrides an earlier file's."""
    nodes: dict[str, Node] = {}
    for document in documents:
        nodes |= entries_of(document.get("labels"), "labels", errors)
    labels = {}
    for key, node in nodes.items():
        if not isinstance(node, Scalar):
            errors.add(node.origin, f"labels.{key} takes one text; put it in quotes")
        elif complaint := label_error(node.text):
            errors.add(node.origin, f"labels.{key} {complaint}")
        else:
            labels[key] = node.text.strip()
    return labels


def labels_in(path: Path) -> dict[str, str]:
    """Read only the labels of a spec file, so that edited labels apply without a new `submit`."""
    errors = ErrorList()
    labels = read_labels(read_chain(path, ErrorList()), errors)
    errors.raise_any()
    return labels


def label_error(text: str) -> str | None:
    if not text.strip():
        return "is empty"
    if any(char < " " for char in text.strip()):
        return "has a line break or a control character; write math in 'single quotes'"
    return f"is longer than {MAX_CHARACTERS} characters" if len(text) > MAX_CHARACTERS else None


def normal_key(key: str) -> str:
    """Rewrite the value in a label's key as tables print it: `lr=1e-3` becomes `lr=0.001`."""
    name, equals, value = key.rpartition("=")
    parsed = untyped(Scalar(Origin(""), value.strip()))
    is_whole = isinstance(parsed, float) and parsed.is_integer()
    return name.strip() + equals + format_value(int(parsed) if is_whole else parsed)
