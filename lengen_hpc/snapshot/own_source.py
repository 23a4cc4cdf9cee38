"""Tracking a task's dependencies on lengen_hpc's own training, problem and study code.

Each file is recorded as `VERSION/PATH`, where VERSION is the release of lengen_hpc. So editing the
package makes tasks stale, but upgrading to another release does not.
"""

import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import encode_name
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import Dependencies, store_dependencies

PACKAGE = Path(__file__).parent.parent.resolve()
SCIENCE = ("training", "problems", "studies")
"""The subpackages whose code can affect a result."""


def record_imported(sweep: SweepFolder) -> str | None:
    """Store a dependency list of the files of lengen_hpc that this process has imported.

    Only the training, problem and study files count. Return the list's name, or None if it is
    empty.
    """
    prefixes = tuple(f"{PACKAGE.name}.{folder}." for folder in SCIENCE)
    modules = (module for name, module in sys.modules.copy().items() if name.startswith(prefixes))
    return _store_list(sweep, frozenset(module.__file__ for module in modules if module.__file__))


def dependencies_on(module: Path) -> Dependencies:
    """Return the fingerprints of a module of lengen_hpc and of the C files in the same folder."""
    package = next(folder for folder in module.parents if folder.name == PACKAGE.name)
    dependencies = {}
    try:
        for path in (module, *_c_files(module.parent)):
            name = encode_name("package file", f"{_version(package)}/{path.relative_to(package)}")
            dependencies[name] = fingerprints.of_content(path.read_bytes())
    except OSError:
        return {}
    return dependencies


def path_in_package(versioned_path: str) -> str:
    """Return the PATH of `VERSION/PATH`."""
    return versioned_path.partition("/")[2]


def content_of(versioned_path: str, package: Path) -> bytes | None:
    """Read the file `VERSION/PATH` from `package`, a folder that holds lengen_hpc.

    Return None if the file is missing, or if `package` holds a release other than VERSION.
    """
    if _has_version_of(versioned_path, package):
        with suppress(OSError):
            return (package / path_in_package(versioned_path)).read_bytes()
    return None


def fingerprint_in(versioned_path: str, package: Path) -> str | None:
    """Return the fingerprint of the file `VERSION/PATH` in `package`, a lengen_hpc folder.

    Return None if `package` holds a release other than VERSION.
    """
    if not _has_version_of(versioned_path, package):
        return None
    content = content_of(versioned_path, package)
    return fingerprints.ABSENT if content is None else fingerprints.of_content(content)


def _has_version_of(versioned_path: str, package: Path) -> bool:
    return versioned_path.partition("/")[0] == _version(package)


@cache
def _store_list(sweep: SweepFolder, files: frozenset[str]) -> str | None:
    dependencies: Dependencies = {}
    for file in files:
        dependencies |= dependencies_on(Path(file))
    return store_dependencies(sweep, dependencies) if dependencies else None


@cache
def _c_files(folder: Path) -> list[Path]:
    return list(folder.glob("*.c"))


@cache
def _version(package: Path) -> str:
    with suppress(OSError):
        if match := re.search(r'__version__ = "([^"/]+)"', (package / "__init__.py").read_text()):
            return match[1]
    return "unknown"
