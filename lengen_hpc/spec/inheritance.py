"""A spec's `extends`: reading the files that a spec builds on, and merging them."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from lengen_hpc.errors import InputError
from lengen_hpc.spec.document import (
    ErrorList,
    Items,
    Node,
    Scalar,
    Section,
    is_blank,
    read_document,
)

MAX_FILES = 20
NEVER_INHERITED = ("name", "extends")
# A spec with `study` inherits no command, and a spec with `command` inherits no study.
EXCLUDED_BY = {"study": ("command", "resume_args", "metrics", "stop_signal"), "command": ("study",)}

Flatten = Callable[[Node, str], dict[str, Node]]
"""Given a block and its name, returns its entries with nested keys joined, as in `optim.lr`."""
IsBundle = Callable[[str, Node], bool]


def read_chain(path: Path, errors: ErrorList) -> list[Section]:
    """Read a spec and the files that it extends. The base file comes first, and the spec last."""
    chain, seen = [read_document(path, errors)], [path.resolve()]
    while True:
        node = chain[-1].get("extends")
        if is_blank(node):
            return chain[::-1]
        if not isinstance(node, Scalar):
            raise InputError(f"{node.origin}: extends takes the path of one file")
        path = path.parent / Path(node.text).expanduser()
        if not path.is_file():
            raise InputError(f"{node.origin}: extends {node.text}, but there is no file {path}")
        if path.resolve() in seen:
            files = " extends ".join([*(document.origin.source for document in chain), str(path)])
            raise InputError(f"{node.origin}: the files form a loop: {files}")
        if len(chain) == MAX_FILES:
            raise InputError(f"{node.origin}: a spec may be made of at most {MAX_FILES} files")
        seen.append(path.resolve())
        chain.append(read_document(path, errors))


def merged(chain: Sequence[Section], flatten: Flatten, is_bundle: IsBundle) -> Section:
    """Merge a spec's files into one document. A later file overrides the earlier files."""
    document = chain[0]
    for child in chain[1:]:
        document = _extended(document, child, flatten, is_bundle)
    return document


def _extended(base: Section, child: Section, flatten: Flatten, is_bundle: IsBundle) -> Section:
    """Return the document that results when `child` extends `base`."""

    def entries(document: Section, key: str) -> dict[str, Node]:
        return flatten(document.entries[key], key) if key in document.entries else {}

    child_random, child_axes = _random(child), entries(child, "grid")
    overridden = [*entries(child, "params"), *entries(child_random, "params")]
    for key, node in child_axes.items():
        overridden += _names_in_bundles(node, flatten) if is_bundle(key, node) else [key]
    # An axis that both files have keeps its place in the base's grid, so the task order stays.
    kept = without(base, overridden, flatten, is_bundle, keeping=child_axes).entries

    dropped = set(NEVER_INHERITED)
    for key in child.entries:
        dropped.update(EXCLUDED_BY.get(key, ()))
    sections = {key: node for key, node in kept.items() if key not in dropped} | child.entries
    for key in ("params", "grid", "resources"):
        if key in child.entries and key in kept:
            both = flatten(kept[key], key) | entries(child, key)
            sections[key] = Section(child.entries[key].origin, both)

    base_random = _random(Section(base.origin, kept))
    if child_random.entries and base_random.entries:
        drawn = entries(base_random, "params") | entries(child_random, "params")
        block = base_random.entries | child_random.entries
        sections["random"] = Section(child.origin, block | {"params": Section(child.origin, drawn)})
    return Section(child.origin, sections)


def without(
    document: Section,
    names: Collection[str],
    flatten: Flatten,
    is_bundle: IsBundle,
    keeping: Collection[str] = (),
) -> Section:
    """Return a spec with the named parameters removed from `params`, `random` and `grid`.

    An axis that is listed in `keeping` is not removed from `grid`, so that the order of the axes is
    preserved.
    """

    def remaining(node: Node, label: str) -> Section:
        entries = flatten(node, label).items()
        return Section(node.origin, {key: value for key, value in entries if key not in names})

    sections = dict(document.entries)
    if "params" in sections:
        sections["params"] = remaining(sections["params"], "params")
    if "params" in (block := _random(document)).entries:
        drawn = remaining(block.entries["params"], "random.params")
        sections["random"] = Section(block.origin, block.entries | {"params": drawn})
        if not drawn.entries and flatten(block.entries["params"], "random.params"):
            del sections["random"]
    axes = flatten(sections["grid"], "grid") if "grid" in sections else {}
    if axes:
        for key, node in list(axes.items()):
            if isinstance(node, Items) and is_bundle(key, node):
                bundles = [remaining(item, key) for item in node.items]
                axes[key] = Items(node.origin, [*bundles])
                if not any(bundle.entries for bundle in bundles) and key not in keeping:
                    del axes[key]
            elif key in names and key not in keeping:
                del axes[key]
        sections["grid"] = Section(sections["grid"].origin, axes)
        if not axes:
            del sections["grid"]
    return Section(document.origin, sections)


def _random(document: Section) -> Section:
    node = document.entries.get("random")
    return node if isinstance(node, Section) else Section(document.origin, {})


def _names_in_bundles(node: Node, flatten: Flatten) -> list[str]:
    items = node.items if isinstance(node, Items) else []
    return [name for item in items for name in flatten(item, "grid")]
