"""A spec's `labels`: the words that tables and figures show for a value, parameter or metric."""

from pathlib import Path

from lengen_hpc.formatting import format_value
from lengen_hpc.spec.document import ErrorList, Node, Origin, Scalar, Section, entries_of, is_blank
from lengen_hpc.spec.inheritance import read_chain
from lengen_hpc.spec.values import untyped

MAX_CHARACTERS = 200


def read_labels(documents: list[Section], errors: ErrorList) -> dict[str, str]:
    """Return the labels of these files, where a later one's replace an earlier one's."""
    found: dict[str, Node] = {}
    for node in (each.entries.get("labels") for each in documents):
        found |= entries_of(node, "labels", errors) if node and not is_blank(node) else {}
    labels = {}
    for key, node in found.items():
        if not isinstance(node, Scalar):
            errors.add(node.origin, f"labels.{key} takes one text; put it in quotes")
        elif complaint := label_error(node.text):
            errors.add(node.origin, f"labels.{key} {complaint}")
        else:
            labels[key] = node.text.strip()
    return labels


def labels_in(path: Path) -> dict[str, str]:
    """Read only a spec's labels, so that they apply without another `submit`."""
    labels = read_labels(read_chain(path, ErrorList()), errors := ErrorList())
    errors.raise_any()
    return labels


def label_error(text: str) -> str | None:
    if not text.strip():
        return "is empty"
    if any(each < " " for each in text.strip()):
        return "has a line break or a control character; write math in 'single quotes'"
    return f"is longer than {MAX_CHARACTERS} characters" if len(text) > MAX_CHARACTERS else None


def normal_key(key: str) -> str:
    """Spell a label's key as tables spell the value, so that `lr=1e-3` finds 0.001."""
    name, equals, value = key.rpartition("=")
    meant = untyped(Scalar(Origin(""), value.strip()))
    is_whole = isinstance(meant, float) and meant.is_integer()
    return name.strip() + equals + format_value(int(meant) if is_whole else meant)
