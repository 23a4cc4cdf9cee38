"""Estimating what an attempt's C code and shell scripts have read, which Python cannot log.

Access times show which files in the task's copy of the project were read, and which links were
followed. We then search the files that were read for further paths, variables and libraries.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lengen_hpc.snapshot import libraries, mentions, variables
from lengen_hpc.snapshot.file_states import FileState, read_bytes
from lengen_hpc.snapshot.mentions import (
    MAX_TEXT_BYTES,
    MAX_WORDS,
    SHELL,
    SHELL_SUFFIXES,
    Mentions,
    names_in_arguments,
)
from lengen_hpc.snapshot.non_inputs import LOG_SUFFIX
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.snapshot.python_edits import has_same_syntax
from lengen_hpc.snapshot.reads import Reads
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import absolute, encode_name, kind_of_name
from lengen_hpc.store.fingerprints import MENTIONED_BUT_ABSENT

MAX_CONFIGS = 50
"""How many used files, other than code, are searched for paths. The shallowest come first."""
FEW_LINKS = 3
"""If a folder has more links than this, following every one counts as just listing the folder."""


@dataclass
class Accessed:
    """The files, folders and links in a task's copy whose access times show that they were read."""

    device: int | None
    """The device that the copy is on, or None if it keeps no access times."""
    files: set[Path] = field(default_factory=set)
    folders: set[Path] = field(default_factory=set)
    links: set[Path] = field(default_factory=set)
    has_run_git: bool = False


def add_unrecorded_reads(reads: Reads, accessed: Accessed, written: set[Path]) -> None:
    """Add to an ended attempt's dependencies the files that C code or a shell may have read.

    Also add the environment variables and the libraries that the attempt has used.
    """
    reads.outside.atime_device = accessed.device
    reads.outside.records_lookups = not reads.runs_other_program
    if accessed.device is None:
        reads.add_whole_copy(with_python=False)
    else:
        _add_accessed(reads, accessed, written)

    variable_names = {name for name, _ in reads.records_of("variable")}
    paths = {(reads.tree.workdir, word) for word in _paths_in_variables(variable_names)}
    modules: set[str] = set()
    for bases, mentioned in _mentions(reads, accessed):
        paths.update((base, word) for base in bases for word in mentioned.words)
        variable_names.update(mentioned.variables)
        modules.update(mentioned.modules)
    for base, word in sorted(paths):
        as_named = absolute(word, base)
        original = reads.placement.original(as_named)
        if path := reads.follow_symlinks(original):
            bypasses_copy = os.path.isabs(word) and original == as_named
            _add_mentioned_path(reads, path, written, bypasses_copy=bypasses_copy)
    if reads.runs_other_program and not reads.records_of("python"):
        # A Python with no recorder may have imported the originals, as by an editable install.
        _add_edits_of_originals(
            reads, (path for path in reads.tree.entries if path.suffix == ".py")
        )
    _add_variables(reads, variable_names)
    _add_libraries(reads, modules)
    reads.outside.finish()


def _add_accessed(reads: Reads, accessed: Accessed, written: set[Path]) -> None:
    tree = reads.tree
    for path in accessed.files - written:
        # Git lists every folder, and reads each file that differs from its commit.
        if reads.may_be_data(path) or not accessed.has_run_git:
            reads.add_entry(path)
    for path in (written - accessed.files) | (reads.rewritten - reads.read_as_copied):
        reads.drop_unread(path)
    searched = {Path(path) for path, _ in reads.records_of("searched")}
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
            reads.follow_symlinks(path)


def _mentions(reads: Reads, accessed: Accessed) -> Iterator[tuple[set[Path], Mentions]]:
    """Yield the paths, variables and modules in each command line, script and config of an attempt.

    Each item is a pair `(folders, mentions)`. A relative path may start from any of the folders.
    """
    for folder, command in (*reads.records_of("program"), *reads.records_of("child")):
        is_shell = any(map(SHELL.fullmatch, command))
        text = "\n".join(command)
        yield {Path(folder)}, mentions.in_shell(text) if is_shell else mentions.in_text(text)
    opened = {Path(text) for text, _ in (*reads.records_of("file"), *reads.records_of("original"))}
    config_count = config_word_count = 0
    for path in _used_texts(reads, accessed):
        is_code = path.suffix in (".py", *SHELL_SUFFIXES)
        if not is_code and (config_count >= MAX_CONFIGS or config_word_count >= MAX_WORDS):
            continue
        try:
            mentioned = mentions.in_file(path.name, read_bytes(reads.tree.content_path(path)))
        except OSError:
            continue
        if not is_code:
            config_count += 1
            config_word_count += len(mentioned.words)
        elif path.suffix == ".py" and path in opened:
            # The recorder has logged which variables this file really read.
            mentioned = mentioned._replace(variables=())
        elif path.suffix == ".py":
            words = (*mentioned.words, *_paths_in_variables(mentioned.variables))
            mentioned = mentioned._replace(words=words)
        yield {reads.tree.workdir, path.parent}, mentioned


def _used_texts(reads: Reads, accessed: Accessed) -> Iterator[Path]:
    """Yield the small files and Python files that the attempt may have read, least nested first."""
    names = [
        name
        for name, fingerprint in reads.dependencies.items()
        if kind_of_name(name) == "path" and fingerprints.kind_of(fingerprint) == "content"
    ]
    for name in sorted(names, key=lambda name: name.count("/")):
        path = absolute(name, reads.tree.workdir)
        entry = reads.tree.entries.get(path)
        is_copied = entry is not None and entry.kind == "file"
        is_unread = is_copied and accessed.device is not None and path not in accessed.files
        is_large = entry is not None and entry.size > MAX_TEXT_BYTES and path.suffix != ".py"
        if not (is_unread or is_large):
            yield path


def _paths_in_variables(names: Iterable[str]) -> list[str]:
    values = (os.environ.get(name, "") for name in filter(variables.can_count, names))
    return [word for word in names_in_arguments(values) if "/" in word]


def _add_mentioned_path(
    reads: Reads, path: Path, written: set[Path], *, bypasses_copy: bool
) -> None:
    """Add the dependencies for a path that appears in the task's code or configs.

    `bypasses_copy` means that the path is absolute, and leads to the user's own file instead of the
    task's copy.
    """
    tree, outside, place = reads.tree, reads.outside, reads.kind_at(path)
    if not outside.is_watched(str(path)):
        return
    if place == "link" or (place == "outside" and bypasses_copy):
        is_linked = not bypasses_copy
        if os.path.exists(path):
            outside.add_mention(path, is_linked=is_linked)
        elif reads.runs_other_program and os.path.isdir(path.parent) and path.parent.name:
            outside.add_file(path, None, is_linked=is_linked, is_read=False)
        elif os.path.isdir(path.parent):
            name = outside.name(path, is_linked=is_linked)
            reads.dependencies.setdefault(name, MENTIONED_BUT_ABSENT)
    elif path not in tree.entries:
        if path.parent in tree.entries:
            reads.dependencies.setdefault(tree.name(path), MENTIONED_BUT_ABSENT)
    elif bypasses_copy:
        # The access times of the originals say nothing, since `submit` has read them all.
        opened = (Path(text) for text, state in reads.records_of("original") if state)
        if place == "file" or not any(original.is_relative_to(path) for original in opened):
            files = list(_files_reachable_from(reads, path))
            for file in files:
                reads.add_entry(file, is_assumed=True)
            _add_edits_of_originals(reads, files)
    elif outside.atime_device is None or reads.runs_other_program:
        # All inputs in the copy already count. Documents and logs count only if they are mentioned.
        children = tree.children.get(path, []) if path != tree.workdir else []
        logs = (child for child in children if child.name.endswith(LOG_SUFFIX))
        for file in {path, *logs} - written:
            if tree.entries[file].kind == "file" and file.suffix != ".py":
                reads.add_entry(file, is_assumed=True)


def _files_reachable_from(reads: Reads, mentioned: Path) -> Iterator[Path]:
    """Yield the project files at or under `mentioned` that C code or a shell may have read."""
    covers_workdir = reads.tree.workdir.is_relative_to(mentioned)
    for path, entry in reads.tree.entries.items():
        if entry.kind != "file" or not path.is_relative_to(mentioned):
            continue
        if path.suffix == ".py":
            if path == mentioned or reads.runs_other_program:
                yield path
        elif not covers_workdir or reads.may_be_data(path):
            yield path


def _add_edits_of_originals(reads: Reads, paths: Iterable[Path]) -> None:
    """Record both the submitted and the current hash of each file edited since `submit`.

    The task may have read the user's own file, so we cannot tell which content it got.
    """
    for path in paths:
        entry, name, now = reads.tree.entries[path], reads.tree.name(path), FileState.of(path)
        if not now or name not in reads.dependencies:
            continue
        if (now.size, now.mtime_ns) == (entry.size, entry.mtime_ns):
            continue
        with suppress(OSError):
            frozen, live = read_bytes(reads.tree.content_path(path)), read_bytes(now.path)
            if path.suffix == ".py" and frozen != live and has_same_syntax(frozen, live):
                continue
            live_hash = fingerprints.of_content(live)
            _add_state(reads, name, live_hash)
            # Two runs that both spanned the edit may each have read another content.
            if live_hash != entry.fingerprint and now.ctime_ns >= reads.started_ns:
                _add_state(reads, name, f"edited after {reads.started_ns}")


def _add_variables(reads: Reads, names: Iterable[str]) -> None:
    for _, at_start in reads.records_of("environment"):
        for name in filter(variables.can_count, names):
            _add_state(reads, encode_name("variable", name), at_start.get(name, variables.UNSET))


def _add_libraries(reads: Reads, imported: set[str]) -> None:
    """Record the versions of the libraries that the user's code imports.

    `imported` holds the module names in the user's import statements. These names are needed
    because the log misses an import of a module that is already loaded.
    """
    installed: dict[str, list[str]] = {}
    versions: dict[str, str] = {}
    for kind, text, detail in reads.records:
        if kind == "installed":
            installed[text] = detail
        elif kind == "preloaded":
            for module in imported.intersection(detail) - {PACKAGE.name}:
                versions[module] = libraries.version_of(module, text, installed[text])
        elif kind == "library" and text != PACKAGE.name:
            module, (folder, is_imported_by_user) = text, detail
            if is_imported_by_user or module in imported:
                version = libraries.version_of(module, folder, installed.get(folder, []))
                if version and (module not in versions or version != libraries.NOT_INSTALLED):
                    versions[module] = version
    for module, version in versions.items():
        if module and version:
            _add_state(reads, encode_name("library", module), version)


def _add_state(reads: Reads, name: str, fingerprint: str) -> None:
    """Add a fingerprint to the dependency `name`, keeping the fingerprints that it already has."""
    earlier = reads.dependencies.get(name, fingerprint)
    reads.dependencies[name] = fingerprints.joined(earlier, fingerprint)
