"""The first lines of a change, so that the user can judge whether it matters."""

import difflib
from collections.abc import Iterator
from itertools import islice

from lengen_hpc.formatting import printable
from lengen_hpc.snapshot.edits import shown_name
from lengen_hpc.snapshot.mentions import text_of
from lengen_hpc.snapshot.sources import find_source, is_digest
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import Change
from lengen_hpc.store.secrets import Secrets, secrets_of_environment

MAX_LINES, MAX_WIDTH = 6, 100


def first_lines(folder: SweepFolder, tree: Tree, change: Change) -> list[str]:
    """Return nothing unless both versions are at hand, and are small texts."""
    if not (is_digest(change.old) and is_digest(change.new)):
        return []
    contents = find_source(folder, change.old), tree.content(change.name, change.new)
    old, new = (None if content is None else text_of(content) for content in contents)
    if old is None or new is None:
        return []
    first, *others = list(islice(_differing_lines(old, new), MAX_LINES + 2)) or [""]
    if not others:
        return []
    secrets = Secrets(secrets_of_environment())
    shown = [secrets.in_text(line)[:MAX_WIDTH] for line in others[:MAX_LINES]]
    lines = [f"{shown_name(change.name)}, {first}:", *shown, *["..."] * len(others[MAX_LINES:])]
    return [printable(f"  {lines[0]}"), *(printable(f"    {line}") for line in lines[1:])]


def _differing_lines(old: str, new: str) -> Iterator[str]:
    """Yield where the first difference is, and then the removed and the added lines."""
    before, after = old.splitlines(), new.splitlines()
    steps = difflib.SequenceMatcher(None, before, after).get_opcodes()
    for index, (_, start, end, new_start, new_end) in enumerate(
        s for s in steps if s[0] != "equal"
    ):
        if not index:
            yield f"line {new_start + 1}"
        # A long removal must leave room for what has replaced it.
        removed = before[start:end][: MAX_LINES // 2 if new_end > new_start else None]
        yield from (f"- {line.expandtabs(4)}" for line in removed)
        yield from (f"+ {line.expandtabs(4)}" for line in after[new_start:new_end])
