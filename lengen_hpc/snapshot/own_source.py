"""The files of this package that a task depends on: those of its training, problems and studies.

A dependency's name has the package's version, so an edit counts and an upgrade does not.
"""

import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from lengen_hpc.snapshot.fingerprints import ABSENT, digest
from lengen_hpc.snapshot.names import OWN_SOURCE
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.provenance import Dependencies, store_dependencies

PACKAGE = Path(__file__).parent.parent.resolve()
SCIENCE = ("training", "problems", "studies")


def record_imported(sweep: SweepFolder) -> str | None:
    """Store the list of the files that this process has imported so far, and return its name."""
    prefixes = tuple(f"{PACKAGE.name}.{folder}." for folder in SCIENCE)
    modules = (module for name, module in sys.modules.copy().items() if name.startswith(prefixes))
    return _record(sweep, frozenset(filter(None, (module.__file__ for module in modules))))


def dependencies_on(module: Path) -> Dependencies:
    """Return the dependencies that importing this file makes: on it, and on C files beside it."""
    package = next(folder for folder in module.parents if folder.name == PACKAGE.name)
    prefix = f"{OWN_SOURCE}{_version(package)}/"
    with suppress(OSError):
        files = (module, *_c_files(module.parent))
        return {f"{prefix}{path.relative_to(package)}": digest(path.read_bytes()) for path in files}
    return {}


def content_of(name: str, package: Path) -> bytes | None:
    """Return a dependency's file in a copy of the package, unless that has another version."""
    version, _, path = name.removeprefix(OWN_SOURCE).partition("/")
    with suppress(OSError):
        return (package / path).read_bytes() if version == _version(package) else None
    return None


def fingerprint_in(name: str, package: Path) -> str:
    """Return a dependency's fingerprint, or an empty text if the package has another version."""
    if not name.startswith(f"{OWN_SOURCE}{_version(package)}/"):
        return ""
    return ABSENT if (content := content_of(name, package)) is None else digest(content)


@cache
def _record(sweep: SweepFolder, files: frozenset[str]) -> str | None:
    found = {name: new for file in files for name, new in dependencies_on(Path(file)).items()}
    return store_dependencies(sweep, found) if found else None


@cache
def _c_files(folder: Path) -> list[Path]:
    return list(folder.glob("*.c"))


@cache
def _version(package: Path) -> str:
    with suppress(OSError):
        if match := re.search(r'__version__ = "([^"/]+)"', (package / "__init__.py").read_text()):
            return match[1]
    return "unknown"
