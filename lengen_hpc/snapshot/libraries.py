"""Finding the versions of the installed libraries that a task's code imports."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from lengen_hpc.snapshot.file_states import read_bytes
from lengen_hpc.snapshot.startup.sitecustomize import installed_in, library_of
from lengen_hpc.store import fingerprints

NOT_INSTALLED = "not installed"


@cache
def preloaded() -> dict[str, tuple[list[str], list[str]]]:
    """Return `{site-packages folder: (its .dist-info names, modules imported from the folder)}`.

    The result is cached. A job calls this function right after importing its libraries, because the
    user may upgrade them while the job runs.
    """
    files = (getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.values())
    by_folder: dict[str, tuple[list[str], list[str]]] = {}
    for module, folder in filter(None, {library_of(str(file)) for file in files}):
        if folder not in by_folder:
            by_folder[folder] = installed_in(folder), []
        by_folder[folder][1].append(module)
    return by_folder


def version_of(module: str, folder: str, installed: Sequence[str]) -> str:
    """Return the version of the library that provides a top-level module.

    `installed` has the `.dist-info` names that were in `folder` when the module was imported.
    """
    if not folder:
        return NOT_INSTALLED
    info_by_library = {_library_name(info): info for info in installed}
    same_name = _library_name(module)
    libraries = [same_name] if same_name in info_by_library else _providers(module, folder)
    infos = (info_by_library[library] for library in libraries if library in info_by_library)
    return "+".join(_version(folder, info) for info in infos)


def _library_name(info: str) -> str:
    return re.sub(r"[_.]+", "_", info.partition("-")[0]).lower()


def _version(folder: str, info: str) -> str:
    version = os.path.splitext(info)[0].partition("-")[2]
    # A library installed from a repository or a folder keeps its number through many changes.
    with suppress(OSError):
        if os.path.exists(f"{folder}{info}/direct_url.json"):
            files = read_bytes(f"{folder}{info}/RECORD").splitlines()
            code = b"".join(line for line in files if re.search(rb"\.(py|so),", line))
            return f"{version} ({fingerprints.of_content(code)[-6:]})"
    return version


@cache
def _providers(module: str, folder: str) -> list[str]:
    """Return the libraries in `folder` that provide a module, such as PyYAML for `yaml`."""
    line_starts = [os.fsencode(f"\n{module}{end}") for end in "/.\n"]
    libraries = []
    with suppress(OSError):
        for info in installed_in(folder):
            name = "RECORD" if info.endswith(".dist-info") else "top_level.txt"
            with suppress(OSError):
                files = b"\n" + read_bytes(f"{folder}{info}/{name}")
                if any(start in files for start in line_starts):
                    libraries.append(_library_name(info))
    return libraries
