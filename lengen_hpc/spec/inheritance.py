"""`extends`: reading the files that a spec builds on, and laying each over the one before."""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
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
# A spec that has one of each pair's keys inherits none of the other's.
RIVALS = {"study": ("command", "resume_args", "metrics", "stop_signal"), "command": ("study",)}

Flatten = Callable[[Node, str], dict[str, Node]]
"""Gives the entries of a labelled block, with nested parameters under their dotted names."""
IsBundle = Callable[[str, Node], bool]


def read_chain(path: Path, errors: ErrorList) -> list[Section]:
    """Read a spec and all that it extends, and return them with the spec itself last."""
    chain, seen = [read_document(path, errors)], [path.resolve()]
    while not is_blank(node := chain[-1].entries.get("extends", Scalar(chain[-1].origin, ""))):
        if not isinstance(node, Scalar):
            raise InputError(f"{node.origin}: extends takes the path of one file")
        path = path.parent / Path(node.text).expanduser()
        if not path.is_file():
            raise InputError(f"{node.origin}: extends {node.text}, but there is no file {path}")
        if path.resolve() in seen:
            files = " extends ".join([*(each.origin.source for each in chain), str(path)])
            raise InputError(f"{node.origin}: the files form a loop: {files}")
        if len(chain) == MAX_FILES:
            raise InputError(f"{node.origin}: a spec may be made of at most {MAX_FILES} files")
        seen.append(path.resolve())
        chain.append(read_document(path, errors))
    return chain[::-1]


def merged(chain: Sequence[Section], flatten: Flatten, is_bundle: IsBundle) -> Section:
    """Return one document, in which each file's keys have replaced those of the files before."""

    def entries(document: Section, key: str) -> dict[str, Node]:
        return flatten(document.entries[key], key) if key in document.entries else {}

    def over(base: Section, own: Section) -> Section:
        names = [*entries(own, "params"), *entries(_random(own), "params")]
        for key, node in entries(own, "grid").items():
            names += _bundled(node, flatten) if is_bundle(key, node) else [key]
        # A key that stays in its block keeps its place there, and so the order of the tasks.
        kept = without(base, names, flatten, is_bundle, keeping=entries(own, "grid")).entries
        dropped = [*NEVER_INHERITED, *(it for key in own.entries for it in RIVALS.get(key, ()))]
        sections = {key: it for key, it in kept.items() if key not in dropped} | own.entries
        for key in ("params", "grid", "resources"):
            if key in own.entries and key in kept:
                both = flatten(kept[key], key) | entries(own, key)
                sections[key] = Section(own.entries[key].origin, both)
        if _random(own).entries and (inherited := _random(Section(base.origin, kept))).entries:
            drawn = entries(inherited, "params") | entries(_random(own), "params")
            block = inherited.entries | _random(own).entries
            sections["random"] = Section(own.origin, block | {"params": Section(own.origin, drawn)})
        return Section(own.origin, sections)

    return reduce(over, chain)


def without(
    document: Section,
    names: Collection[str],
    flatten: Flatten,
    is_bundle: IsBundle,
    keeping: Collection[str] = (),
) -> Section:
    """Remove parameters from `params`, `random` and `grid`, but for the axes in `keeping`."""

    def rest(node: Node, label: str) -> Section:
        return Section(
            node.origin, {k: it for k, it in flatten(node, label).items() if k not in names}
        )

    sections = dict(document.entries)
    if "params" in sections:
        sections["params"] = rest(sections["params"], "params")
    if "params" in (block := _random(document)).entries:
        drawn = rest(block.entries["params"], "random.params")
        sections["random"] = Section(block.origin, block.entries | {"params": drawn})
        if not drawn.entries and flatten(block.entries["params"], "random.params"):
            del sections["random"]
    if axes := flatten(sections["grid"], "grid") if "grid" in sections else {}:
        for key, node in list(axes.items()):
            if isinstance(node, Items) and is_bundle(key, node):
                left = [rest(item, key) for item in node.items]
                axes[key] = Items(node.origin, [*left])
                if not any(each.entries for each in left) and key not in keeping:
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


def _bundled(node: Node, flatten: Flatten) -> list[str]:
    items = node.items if isinstance(node, Items) else []
    return [name for item in items for name in flatten(item, "grid")]
