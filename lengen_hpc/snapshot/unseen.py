"""What an ended attempt may have used where no recorder looks: in C code, or in a shell.

Access times show which files of the copy were read and which of its links were followed. The text
of those files shows which other paths, variables and libraries they may have used.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lengen_hpc.snapshot import libraries, mentions, variables
from lengen_hpc.snapshot.fingerprints import DIGEST, MISSING, FileState, digest, joined, read_bytes
from lengen_hpc.snapshot.kinds import LOG_SUFFIX
from lengen_hpc.snapshot.mentions import (
    MAX_TEXT_BYTES,
    MAX_WORDS,
    SHELL,
    SHELL_SUFFIXES,
    Mentions,
    names_in_arguments,
)
from lengen_hpc.snapshot.names import LIBRARY, VARIABLE, absolute, is_path
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.python_edits import has_same_syntax
from lengen_hpc.snapshot.reads import Reads

MAX_CONFIGS = 50
"""Of the used files that are not code, the shallowest are searched. The rest are taken for data."""
FEW_LINKS = 3
"""A program that has followed all of a folder's links, and more than these, was only looking."""


@dataclass
class Accessed:
    """The entries of a copy whose access times have moved."""

    device: int | None
    """That of the copy, or None if it keeps no access times."""
    files: set[Path] = field(default_factory=set)
    folders: set[Path] = field(default_factory=set)
    links: set[Path] = field(default_factory=set)
    has_run_git: bool = False


def add_unseen(reads: Reads, accessed: Accessed, written: set[Path]) -> None:
    reads.outside.device = accessed.device
    reads.outside.sees_lookups = not reads.runs_other_program
    if accessed.device is None:
        reads.add_whole_copy(with_python=False)
    else:
        _add_accessed(reads, accessed, written)
    used = list(_mentions(reads, accessed))
    names = {name for name, _ in reads.details("variable")}
    paths = {(reads.tree.workdir, word) for word in _paths_in_variables(names)}
    paths.update((base, word) for bases, named in used for word in named.words for base in bases)
    for base, word in sorted(paths):
        original = reads.placement.original(named_path := absolute(word, base))
        if path := reads.follow(original):
            _add_mentioned_path(
                reads, path, os.path.isabs(word) and original == named_path, written
            )
    if reads.runs_other_program and not reads.details("python"):
        # A Python with no recorder may have imported the originals, as by an editable install.
        _join_live_edits(reads, (path for path in reads.tree.entries if path.suffix == ".py"))
    _add_variables(reads, names.union(*(named.variables for _, named in used)))
    _add_libraries(reads, {module for _, named in used for module in named.modules})
    reads.outside.finish()


def _add_accessed(reads: Reads, accessed: Accessed, written: set[Path]) -> None:
    tree = reads.tree
    for path in accessed.files - written:
        # Git lists every folder, and reads each file that differs from its commit.
        if reads.may_be_data(path) or not accessed.has_run_git:
            reads.add_entry(path)
    for path in (written - accessed.files) | (reads.rewritten - reads.seen_read):
        reads.drop_unread(path)
    searched = {Path(path) for path, _ in reads.details("searched")}
    if not (accessed.has_run_git or reads.runs_other_program):
        for path in filter(tree.is_copied_folder, accessed.folders - searched):
            reads.add_listing(path)
    for folder in {link.parent for link in accessed.links}:
        links = {path for path in tree.children[folder] if tree.entries[path].kind == "link"}
        if len(links) <= FEW_LINKS or not links <= accessed.links:
            for path in links & accessed.links:
                if reads.outside.is_watched(str(path)):
                    reads.outside.add_mention(path, is_linked=True)
    for path in accessed.links:
        if tree.entries[path].kind == "symlink":
            reads.follow(path)


def _mentions(reads: Reads, accessed: Accessed) -> Iterator[tuple[set[Path], Mentions]]:
    """Yield what each used text names, with the folders from which its paths may start."""
    tree = reads.tree
    recorded = {Path(text) for text, _ in (*reads.details("file"), *reads.details("original"))}
    for folder, words in (*reads.details("program"), *reads.details("child")):
        is_shell = any(map(SHELL.fullmatch, words))
        text = "\n".join(words)
        yield {Path(folder)}, mentions.in_shell(text) if is_shell else mentions.in_text(text)
    names = [name for name, new in reads.found.items() if is_path(name) and new.startswith(DIGEST)]
    other_texts = other_words = 0
    for name in sorted(names, key=lambda name: name.count("/")):
        entry = tree.entries.get(path := absolute(name, tree.workdir))
        is_copied = entry is not None and entry.kind == "file"
        if is_copied and accessed.device is not None and path not in accessed.files:
            continue
        if entry and entry.size > MAX_TEXT_BYTES and path.suffix != ".py":
            continue
        is_code = path.suffix in (".py", *SHELL_SUFFIXES)
        if not is_code and (other_texts >= MAX_CONFIGS or other_words >= MAX_WORDS):
            continue
        with suppress(OSError):
            named = mentions.in_file(path.name, read_bytes(tree.source(path)))
            if not is_code:
                other_texts, other_words = other_texts + 1, other_words + len(named.words)
            elif path.suffix == ".py" and path in recorded:  # It knows what was looked up.
                named = named._replace(variables=())
            elif path.suffix == ".py":
                named = named._replace(words=(*named.words, *_paths_in_variables(named.variables)))
            yield {tree.workdir, path.parent}, named


def _paths_in_variables(names: Iterable[str]) -> list[str]:
    values = (os.environ.get(name, "") for name in filter(variables.can_count, names))
    return [word for word in names_in_arguments(values) if "/" in word]


def _add_mentioned_path(reads: Reads, path: Path, is_absolute: bool, written: set[Path]) -> None:
    tree, outside, place = reads.tree, reads.outside, reads.kind_at(path)
    if not outside.is_watched(str(path)):
        return
    if place == "link" or (place == "outside" and is_absolute):
        if os.path.exists(path):
            outside.add_mention(path, is_linked=not is_absolute)
        elif reads.runs_other_program and os.path.isdir(path.parent) and path.parent.name:
            outside.add_file(path, None, is_linked=not is_absolute, is_read=False)
        elif os.path.isdir(path.parent):
            reads.found.setdefault(outside.name(path, is_linked=not is_absolute), MISSING)
    elif path not in tree.entries:
        if path.parent in tree.entries:
            reads.found.setdefault(tree.name(path), MISSING)
    elif is_absolute:
        # It leads to the originals, whose access times say nothing: `submit` has read them all.
        originals = (Path(text) for text, state in reads.details("original") if state)
        if place == "file" or not any(original.is_relative_to(path) for original in originals):
            files = list(_may_be_read(reads, path))
            for file in files:
                reads.add_entry(file, is_supposed=True)
            _join_live_edits(reads, files)
    elif outside.device is None or reads.runs_other_program:
        # The whole copy counts, and so do the documents and logs that are named.
        inside = tree.children.get(path, []) if path != tree.workdir else []
        logs = (child for child in inside if child.name.endswith(LOG_SUFFIX))
        for file in {path, *logs} - written:
            if tree.entries[file].kind == "file" and file.suffix != ".py":
                reads.add_entry(file, is_supposed=True)


def _may_be_read(reads: Reads, named: Path) -> Iterator[Path]:
    """Yield the project's files that unrecorded code may use, if it is given this path."""
    is_part = not reads.tree.workdir.is_relative_to(named)
    for path, entry in reads.tree.entries.items():
        if entry.kind != "file" or not path.is_relative_to(named):
            continue
        if path.suffix == ".py":
            yield from [path] if path == named or reads.runs_other_program else ()
        elif is_part or reads.may_be_data(path):
            yield path


def _join_live_edits(reads: Reads, paths: Iterable[Path]) -> None:
    """Note both states of each file that has been edited since the submit."""
    for path in paths:
        entry, name, now = reads.tree.entries[path], reads.tree.name(path), FileState.of(path)
        is_touched = now and (now.size, now.mtime_ns) != (entry.size, entry.mtime_ns)
        if not (now and is_touched and name in reads.found):
            continue
        with suppress(OSError):
            frozen, live = read_bytes(reads.tree.source(path)), read_bytes(now.path)
            if path.suffix == ".py" and frozen != live and has_same_syntax(frozen, live):
                continue
            reads.found[name] = joined(reads.found[name], digest(live))
            # Of two runs during the edit, one may have had each state.
            if digest(live) != entry.fingerprint and now.ctime_ns >= reads.started_ns:
                reads.found[name] = joined(reads.found[name], f"edited after {reads.started_ns}")


def _add_variables(reads: Reads, names: Iterable[str]) -> None:
    for _, at_start in reads.details("environment"):
        for name in filter(variables.can_count, names):
            _add_setting(reads, VARIABLE + name, at_start.get(name, variables.UNSET))


def _add_libraries(reads: Reads, imported: set[str]) -> None:
    """`imported` has the modules that the user's files name, which may have been loaded before."""
    installed: dict[str, list[str]] = {}
    versions: dict[str, str] = {}
    for kind, text, detail in reads.records:
        if kind == "installed":
            installed[text] = detail
        elif kind == "preloaded":
            for module in imported.intersection(detail) - {PACKAGE.name}:
                versions[module] = libraries.version_of(module, text, installed[text])
        elif kind == "library" and text != PACKAGE.name and (detail[1] or text in imported):
            version = libraries.version_of(text, detail[0], installed.get(detail[0], []))
            if version and (text not in versions or version != libraries.NOT_INSTALLED):
                versions[text] = version
    for module, version in filter(all, versions.items()):
        _add_setting(reads, LIBRARY + module, version)


def _add_setting(reads: Reads, name: str, fingerprint: str) -> None:
    """An earlier attempt's stays, since this one has built on its work."""
    reads.found[name] = joined(reads.found.get(name, fingerprint), fingerprint)
