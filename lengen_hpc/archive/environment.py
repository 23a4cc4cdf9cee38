"""What an export needs installed: lengen_hpc itself, and the libraries at the runs' versions."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import metadata

import lengen_hpc
from lengen_hpc.archive.code import TOOL, UsedCode
from lengen_hpc.archive.staging import Staging
from lengen_hpc.errors import LengenError
from lengen_hpc.snapshot.frozen import ENTRY_POINT, package_files
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import decode_name
from lengen_hpc.store.task_files import Attempt

REQUIREMENTS = "requirements.txt"
RECORDER = "lengen_hpc_recorder.pth"
"""This file is installed beside the package, and not in it."""
RELEASE = re.compile(r"(\d+(\.\w+)+)(\+[\w.]+)?")
"""A version that a package index may have, without the name of a build such as `+cpu`."""
PYPROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "lengen-hpc"
version = "{version}"
license = "MIT"
dependencies = {dependencies}
scripts = {{lengen = "lengen_hpc.__main__:main"}}

[tool.hatch.build.targets.wheel]
packages = ["lengen_hpc"]
force-include = {{"{recorder}" = "{recorder}"}}
"""

Versions = dict[str, list[str]]
"""The versions of each library, by its name in the index. That of the latest run comes last."""


def add_tool(staging: Staging) -> None:
    """Add the lengen_hpc that is running, as a project that pip can install."""
    for name, content in package_files().items():
        if name != ENTRY_POINT:
            staging.add(staging.root / TOOL / name, content)
    staging.add(staging.root / TOOL / RECORDER, _installation().locate_file(RECORDER).read_text())
    pyproject = PYPROJECT.format(
        version=lengen_hpc.__version__,
        dependencies=json.dumps(_own_requirements(), indent=4),
        recorder=RECORDER,
    )
    staging.add(staging.root / TOOL / "pyproject.toml", pyproject)


def versions_used(attempts: Iterable[Attempt], code: Iterable[UsedCode]) -> Versions:
    """Return the versions that the runs recorded, and for the report those that are installed."""
    versions: Versions = {}
    useful = (attempt for attempt in attempts if attempt.was_useful)
    recorded = (pair for attempt in useful for pair in attempt.packages.items())
    for name, version in (*_imported(code), *recorded):
        known = versions.setdefault(_normal(name), [])
        known[:] = [*(other for other in known if other != version), version]
    for requirement in _own_requirements():
        name = _normal(re.split(r"[^\w.-]", requirement)[0])
        with suppress(metadata.PackageNotFoundError):
            versions.setdefault(name, [metadata.version(name)])
    return versions


def requirements_text(versions: Mapping[str, Sequence[str]]) -> str:
    lines = ["# The libraries, at the versions that the runs and the report had.", f"./{TOOL}"]
    for name in sorted(versions.keys() - {"python", "lengen-hpc"}):
        used = f"the runs had {' and '.join(versions[name])}"
        if match := RELEASE.fullmatch(versions[name][-1]):
            is_all = versions[name] == [match[1]]
            lines.append(f"{name}=={match[1]}" + ("" if is_all else f"  # {used}"))
        else:
            lines.append(f"# {name} was not installed from an index; {used}")
    return "\n".join(lines) + "\n"


def _imported(code: Iterable[UsedCode]) -> Iterator[tuple[str, str]]:
    """Yield the name and version of each library that the user's code has imported."""
    modules = {
        (subject, version): None
        for used in code
        for dependencies in used.dependencies
        for name, fingerprint in dependencies.items()
        for kind, subject in [decode_name(name)]
        if kind == "library"
        for version in fingerprints.states_of(fingerprint)
        if version[:1].isdecimal()
    }
    providers = metadata.packages_distributions() if modules else {}
    for module, version in modules:
        yield next(iter(providers.get(module, ())), module), version


def _installation() -> metadata.Distribution:
    try:
        return metadata.distribution("lengen-hpc")
    except metadata.PackageNotFoundError:
        raise LengenError("`export` needs lengen_hpc to be installed, with pip") from None


def _own_requirements() -> list[str]:
    return [line for line in _installation().requires or [] if "extra ==" not in line]


def _normal(name: str) -> str:
    return re.sub(r"[_.]+", "-", name).lower()
