"""A short diff of an edited file, so that the user can judge whether the edit affects results."""

import difflib
from collections.abc import Iterator, Sequence
from itertools import islice

from lengen_hpc.formatting import printable
from lengen_hpc.snapshot.edits import shown_name
from lengen_hpc.snapshot.mentions import text_of
from lengen_hpc.snapshot.sources import find_source
from lengen_hpc.snapshot.tree import Tree
from lengen_hpc.store.fingerprints import is_single_hash
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import Change
from lengen_hpc.store.secrets import Secrets, secrets_of_environment

MAX_LINES, MAX_WIDTH = 6, 100


def first_lines(folder: SweepFolder, tree: Tree, change: Change) -> list[str]:
    """Return the first lines of a changed file's diff, with a heading and with secrets masked.

    The list is empty unless the old and the new content are both available as small text files.
    """
    if not (is_single_hash(change.old) and is_single_hash(change.new)):
        return []
    contents = find_source(folder, change.old), tree.content(change.name, change.new)
    old, new = (None if content is None else text_of(content) for content in contents)
    if old is None or new is None:
        return []
    hunks = list(_hunks(old.splitlines(), new.splitlines()))
    if not hunks:
        return []
    first_line_number = hunks[0][0]
    diff = list(islice((line for _, lines in hunks for line in lines), MAX_LINES + 1))
    secrets = Secrets(secrets_of_environment())
    shown = [secrets.in_text(line)[:MAX_WIDTH] for line in diff[:MAX_LINES]]
    if len(diff) > MAX_LINES:
        shown.append("...")
    heading = f"  {shown_name(change)}, line {first_line_number}:"
    return [printable(heading), *(printable(f"    {line}") for line in shown)]


def _hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number of each difference, with its removed and added lines."""
    opcodes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    for tag, old_start, old_end, new_start, new_end in opcodes:
        if tag == "equal":
            continue
        removed, added = old[old_start:old_end], new[new_start:new_end]
        if added:  # A long removal must leave room for the lines that replace it.
            removed = removed[: MAX_LINES // 2]
        lines = [f"- {line.expandtabs(4)}" for line in removed]
        lines += [f"+ {line.expandtabs(4)}" for line in added]
        yield new_start + 1, lines
