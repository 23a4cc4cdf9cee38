"""Reading the dependency lists of release 0.2.0, and deriving lists for tasks from before 0.2.0.

Queued jobs of 0.2.0 still read and write these lists, so the files are never rewritten.
"""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import COMPONENTS, encode_name, kind_of_name
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import Dependencies
from lengen_hpc.store.upgrade.snapshots import users_files, was_side_file

OLD_ALL_FILES = encode_name("all files", "")
"""The name that release 0.2.0 gave to the dependency on all of a project's files."""


def completed(dependencies: Dependencies) -> Dependencies:
    """Add the `COMPONENTS` entry to a dependency list from release 0.2.0, which lacks it.

    The entry lists the modules in which a new docstring or unused definition is harmless. Release
    0.2.0 treated every module that way, so all are listed.
    """
    if COMPONENTS in dependencies:
        return dependencies
    paths = (name for name in dependencies if kind_of_name(name) == "path")
    modules = [path for path in paths if path.endswith(".py")]
    return dependencies | {COMPONENTS: fingerprints.of_names(modules)} if modules else dependencies


def from_snapshots(
    folder: SweepFolder, versions: Iterable[str], workdir: Path, study: str
) -> tuple[Dependencies, dict[str, bytes]]:
    """Derive a dependency list from a task's snapshots, for an old task that has recorded no list.

    Return the list, and `{fingerprint: content}` for the Python files in the list.
    """
    dependencies: Dependencies = {}
    sources = {}
    for version in dict.fromkeys(versions):
        for name, path in users_files(folder, version, workdir, study).items():
            content = path.read_bytes()
            fingerprint = fingerprints.of_content(content)
            dependencies[name] = fingerprints.joined(
                dependencies.get(name, fingerprint), fingerprint
            )
            if name.endswith(".py"):
                sources[fingerprint] = content
    return completed(dependencies), sources


def new_files_that_count(name: str, old_files: set[str], new_files: set[str]) -> set[str]:
    """Select the project's new files that make a task stale through its "all files" dependency.

    For current tasks, every new file counts. For tasks of release 0.2.0, a new file counts only if
    its top-level folder already had a data file with the same suffix.
    """
    if name != OLD_ALL_FILES:
        return new_files
    patterns = {_folder_and_suffix(file) for file in old_files if not file.endswith(".py")}
    inputs = (file for file in new_files if not was_side_file(file))
    return {file for file in inputs if _folder_and_suffix(file) in patterns}


def _folder_and_suffix(file: str) -> tuple[tuple[str, ...], str]:
    path = PurePosixPath(file)
    return path.parent.parts[: file.count("../") + 1], path.suffix
