"""Where a sweep's spec came from, and whether that file still describes the sweep."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from lengen_hpc.spec.document import ErrorList, Items, Node, Scalar, Section, entries_of, is_blank
from lengen_hpc.spec.inheritance import NEVER_INHERITED, merged, read_chain
from lengen_hpc.spec.outputs import OUTPUTS
from lengen_hpc.spec.ranges import looks_like_range
from lengen_hpc.spec.values import untyped

WITHOUT_EFFECT_ON_RUNS = (*NEVER_INHERITED, "labels", OUTPUTS, "resources")

Digests = dict[str, str]
"""A hash of each part of a spec that decides its runs, by names such as `grid.seed` and `tests`."""


class SpecSource(BaseModel, frozen=True):
    """The file and the flags with which a sweep was submitted."""

    file: str
    """The file's path, from the sweep's working directory."""
    name_in_file: str
    """The name that the sweep would have without `--name`."""
    overrides: list[str]
    """The arguments of `--set`."""
    of_file: Digests
    """The file's content at the submit."""
    of_sweep: Digests
    """The content with the overrides."""

    def overridden(self, overrides: Sequence[str], before: Digests, after: Digests) -> "SpecSource":
        """Return the source with more overrides, which turned the digests `before` into `after`."""
        changed = {name for name in {**before, **after} if before.get(name) != after.get(name)}
        digests = {name: digest for name, digest in self.of_sweep.items() if name not in changed}
        digests |= {name: digest for name, digest in after.items() if name in changed}
        return self.model_copy(
            update={"overrides": [*self.overrides, *overrides], "of_sweep": digests}
        )

    def submit_flags(self, name: str, overrides: Sequence[str]) -> list[str]:
        flags = [] if name == self.name_in_file else [f"--name={name}"]
        return flags + [word for override in overrides for word in ("--set", override)]


def file_digests(path: Path) -> Digests:
    """Return the digests of a spec file as it is now. This imports no study."""
    return chain_digests(read_chain(path, ErrorList()))


def chain_digests(chain: Sequence[Section]) -> Digests:
    return digests_of(merged(chain, partial(entries_of, errors=ErrorList()), lambda *_: False))


def digests_of(document: Section) -> Digests:
    """Hash the parts of a spec. Comments, layout and the spelling of a number do not count."""
    parts: dict[str, object] = {}
    for key, node in document.entries.items():
        if key in ("params", "grid") and isinstance(node, Section):
            parts |= _dotted(key, node)
        elif key not in WITHOUT_EFFECT_ON_RUNS and not is_blank(node):
            parts[key] = _plain(node)
    return {
        name: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:8]
        for name, part in parts.items()
    }


def differing_parts(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    """Return the keys and parameters in which two specs differ, such as `tests` and `seed`."""
    names = (name for name in {**first, **second} if first.get(name) != second.get(name))
    return list(dict.fromkeys(name.partition(".")[2] or name for name in names))


def _dotted(prefix: str, node: Node) -> dict[str, object]:
    if not isinstance(node, Section) or looks_like_range(node):
        return {prefix: _plain(node)}
    parts: dict[str, object] = {}
    for key, child in node.entries.items():
        parts |= _dotted(f"{prefix}.{key}", child)
    return parts


def _plain(node: Node) -> object:
    if isinstance(node, Scalar):
        return str(untyped(node))
    if isinstance(node, Items):
        return _plain(node.items[0]) if len(node.items) == 1 else list(map(_plain, node.items))
    return {key: _plain(child) for key, child in node.entries.items()}
