"""Reading the records that release 0.2.0 kept about a task's copy of the project.

That release linked large files without asking, copied the folders of tools such as `wandb/`, and
let tasks write through some links. A sweep submitted by 0.2.0 resumes under these old rules.
"""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from lengen_hpc.store import fingerprints
from lengen_hpc.store.files import PathRecord
from lengen_hpc.store.folder import CONTENTS, LAYOUT, SweepFolder
from lengen_hpc.store.formats import FORMAT
from lengen_hpc.store.provenance import read_dependencies
from lengen_hpc.store.upgrade.snapshots import ENTRY_POINT, TOOL_FOLDER

MAX_COPIED_BYTES = 10_000_000
OLD_LAYOUT_SETTINGS = {"omits_tool_folders": False, "protects_links": False, "guesses_data": True}
OLD_LOG_FORMAT = 1

LogRecord = tuple[Any, str, Any]


class _LayoutLinks(PathRecord):
    """The fields of a snapshot's layout that say how it links large files, in either format."""

    format: int = FORMAT
    links: dict[str, str] = Field(default_factory=dict)
    guesses_data: bool = False

    @classmethod
    def from_format_1(cls, stored: dict[str, Any], path: Path) -> dict[str, Any]:
        return layout_from_format_1(stored)


class _SnapshotFiles(PathRecord):
    files: dict[str, str]


def layout_from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Fill in the fields of format 2 that are missing from a snapshot's `project.json`."""
    # Only the builds between 0.2.0 and format 2 stored this key, or `keeps_access_times` below.
    if stored.get("is_from_earlier_release", True):
        return OLD_LAYOUT_SETTINGS | stored
    return stored


def inventory_from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Fill in the fields of format 2 that are missing from a task's `inventory.json`."""
    if "access_times" in stored:
        return stored
    keeps_access_times = stored.get("keeps_access_times")
    if keeps_access_times is None:
        # Release 0.2.0 did not probe the file system, and set back the access times of files only.
        return stored | {"access_times": "files", "log_format": OLD_LOG_FORMAT}
    return stored | {"access_times": "all" if keeps_access_times else "none"}


def log_record(record: LogRecord, log_format: int) -> LogRecord:
    """Convert a `(kind, text, detail)` record from a task's log of reads to the current format."""
    if log_format != OLD_LOG_FORMAT:
        return record
    kind, text, detail = record
    if kind in ("file", "original", "named"):
        # The old state was (size, mtime), so the mtime stands in for the ctime.
        state = detail and (*detail, detail[1])
        detail = (state, True) if kind == "named" else state
    elif kind in ("listing", "folder"):
        detail = True
    elif kind == "python":
        detail = (detail, 0)
    return kind, text, detail


def resumed_layout_settings(folder: SweepFolder, last_version: str) -> dict[str, Any]:
    """Return the layout fields that `resume` carries over from a sweep's last snapshot.

    The dict is empty unless the sweep was last submitted by release 0.2.0 or an earlier one.
    """
    snapshot = folder.code(last_version)
    if layout := _LayoutLinks.read(snapshot / LAYOUT):
        has_old_rules, linked = layout.guesses_data, list(layout.links)
    else:
        # A snapshot without a layout is from before 0.2.0, unless a purge has deleted the layout.
        contents = _SnapshotFiles.read(snapshot / CONTENTS)
        had_layout = contents is not None and LAYOUT in contents.files
        has_old_rules, linked = (snapshot / ENTRY_POINT).exists() and not had_layout, []
    if not has_old_rules:
        return {}
    links = {name: guess_link_kind(name) for name in linked or _linked_data_in_lists(folder)}
    return {**OLD_LAYOUT_SETTINGS, "asks": False, "links": links}


def guess_link_kind(name: str) -> Literal["data", "link"]:
    """Return the kind of link that release 0.2.0 made for a large path.

    The kind is `link` for a hidden path or a tool's folder such as `wandb/`, and otherwise `data`.
    """
    parts = [part for part in name.split("/") if part != ".."]
    is_data = not any(part.startswith(".") or TOOL_FOLDER.fullmatch(part) for part in parts)
    return "data" if is_data else "link"


def _linked_data_in_lists(folder: SweepFolder) -> list[str]:
    """Return the folders and large files that a sweep's dependency lists show as linked data."""
    stamped = {
        name
        for path in folder.dependencies.glob("*.json")
        for name, fingerprint in read_dependencies(folder, path.stem).items()
        if fingerprints.kind_of(fingerprint) == "stamp"
    }
    large = (name for name in sorted(stamped) if _is_folder_or_large_file(Path(name)))
    return [name for name in large if guess_link_kind(name) == "data"]


def _is_folder_or_large_file(path: Path) -> bool:
    try:
        return path.is_dir() or path.stat().st_size > MAX_COPIED_BYTES
    except OSError:
        return False
