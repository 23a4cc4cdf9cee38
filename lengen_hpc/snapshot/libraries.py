"""The versions of the libraries that a task's code imports."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from lengen_hpc.snapshot.fingerprints import digest, read_bytes
from lengen_hpc.snapshot.startup.sitecustomize import installed_in, library_of

NOT_INSTALLED = "not installed"


@cache
def preloaded() -> dict[str, tuple[list[str], list[str]]]:
    """Return what each folder of libraries has installed, and which modules were loaded from it.

    A job calls this once it has loaded them, since they may be upgraded while it runs.
    """
    files = (getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.values())
    found: dict[str, tuple[list[str], list[str]]] = {}
    for module, folder in filter(None, {library_of(str(file)) for file in files}):
        if folder not in found:
            found[folder] = installed_in(folder), []
        found[folder][1].append(module)
    return found


def version_of(module: str, folder: str, installed: Sequence[str]) -> str:
    """Return the version of a top-level module, given what `folder` had when it was imported."""
    if not folder:
        return NOT_INSTALLED
    by_name = {_library_name(info): info for info in installed}
    names = [name] if (name := _library_name(module)) in by_name else _providers(module, folder)
    return "+".join(_version(folder, by_name[name]) for name in names if name in by_name)


def _library_name(info: str) -> str:
    return re.sub(r"[_.]+", "_", info.partition("-")[0]).lower()


def _version(folder: str, info: str) -> str:
    version = os.path.splitext(info)[0].partition("-")[2]
    # One from a repository or a folder keeps its number through many changes.
    with suppress(OSError):
        if os.path.exists(f"{folder}{info}/direct_url.json"):
            files = read_bytes(f"{folder}{info}/RECORD").splitlines()
            code = b"".join(line for line in files if re.search(rb"\.(py|so),", line))
            return f"{version} ({digest(code)[-6:]})"
    return version


@cache
def _providers(module: str, folder: str) -> list[str]:
    """Return the libraries that have a module of another name, as PyYAML has `yaml`."""
    starts = [os.fsencode(f"\n{module}{end}") for end in "/.\n"]
    found = []
    with suppress(OSError):
        for info in installed_in(folder):
            name = "RECORD" if info.endswith(".dist-info") else "top_level.txt"
            with suppress(OSError):
                files = b"\n" + read_bytes(f"{folder}{info}/{name}")
                found += [_library_name(info)] if any(start in files for start in starts) else []
    return found
