"""Converting manifests, journal entries, results and attempts from format 1 to the current one."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from lengen_hpc.store.folder import CHECKPOINTS, SweepFolder
from lengen_hpc.store.formats import FIRST_FORMAT
from lengen_hpc.store.upgrade.commands import spelling_of
from lengen_hpc.sweep.command import COMMAND_STUDY

Json = dict[str, Any]

UNDATED_RUN = "an undated run"
"""The ID of a run that stored no start time. Stages of 0.2.0 have this as their `parent_run`."""
FORMAT_1_KEYS = {
    "failures": "strikes",
    "gpu_memory_halvings": "gpu_savings",
    "pending": "owed",
    "retry_states": "terms",
    "submitter": "sender",
}
"""The key under which format 1 has each of these fields of a journal entry."""
FIELD_NAMES = {key: field for field, key in FORMAT_1_KEYS.items()}


def manifest(stored: Json) -> Json:
    """Add to each task of an old command sweep the exact text of its arguments (the spelling)."""
    if stored["spec"]["study"] == COMMAND_STUDY:
        for task in stored["tasks"]:
            params = task["params"]
            params["command_spelling"] = params.get("command_spelling") or spelling_of(params)
    return stored


def journal_entry(stored: Json) -> Json:
    return _with_keys_renamed(stored, FIELD_NAMES)


def encode_journal_entry(content: bytes, version: int) -> bytes:
    """Convert a journal entry's JSON to the format `version`, so that queued jobs can read it."""
    if version != FIRST_FORMAT:
        return content
    entry = _with_keys_renamed(json.loads(content), FORMAT_1_KEYS)
    return json.dumps(entry, indent=1).encode() + b"\n"


def result(stored: Json) -> Json:
    """Fill in what an old result lacks: the run ID, the GPUs or cores, and the argument text."""
    stored["began"] = stored.get("began") or UNDATED_RUN
    _add_allocation(stored)
    params = stored.get("params", {})
    if params.keys() >= {"command", "metric_patterns"} and not stored.get("spelling"):
        stored["spelling"] = spelling_of(params)
    return stored


def attempt(stored: Json, path: Path) -> Json:
    """Fill in what an old attempt lacks: the GPUs or cores, and the command's argument text."""
    _add_allocation(stored)
    if not stored.get("spelling"):
        # An attempt does not hold its task's parameters, so they come from the manifest.
        task_folder = path.parent.parent
        stored["spelling"] = _spellings_in_sweep_of(task_folder).get(task_folder.name)
    return stored


def _add_allocation(stored: Json) -> None:
    """Fill in `allocation` by parsing the `hardware` label, such as `SLURM, 1 GPU for 3 tasks`."""
    if stored.get("hardware") and not stored.get("allocation"):
        stored["allocation"] = _allocation_in(stored["hardware"])


@lru_cache(maxsize=64)
def _allocation_in(label: str) -> Json | None:
    match = re.search(r"(\d+) (GPU|core)s?(?: for ([1-9]\d*) tasks)?$", label)
    if match is None:
        return None
    number, unit, tasks = match.groups("1")
    return {"unit": unit, "amount": int(number) / int(tasks)}


def _spellings_in_sweep_of(task_folder: Path) -> dict[str, Json]:
    # A command's tasks lie directly in their sweep's folder.
    sweep = task_folder.parent
    if sweep.parent.name == CHECKPOINTS:
        with suppress(OSError, KeyError, ValueError):
            path = SweepFolder(sweep.parent.parent, sweep.name).manifest
            return _spellings_in(path, path.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=8)
def _spellings_in(manifest_path: Path, modified: int) -> dict[str, Json]:
    """Return `{task folder: text of the command's arguments}` for the tasks in a manifest.

    `modified` is the manifest's mtime, and serves only as part of the cache key.
    """
    stored = json.loads(manifest_path.read_bytes())
    if stored["spec"]["study"] != COMMAND_STUDY:
        return {}
    return {task["folder"]: spelling_of(task["params"]) for task in stored["tasks"]}


def _with_keys_renamed(entry: Json, names: dict[str, str]) -> Json:
    def renamed(fields: Json) -> Json:
        return {names.get(key, key): value for key, value in fields.items()}

    for key in ("retry_states", FORMAT_1_KEYS["retry_states"]):
        if key in entry:
            entry[key] = {task: renamed(state) for task, state in entry[key].items()}
    return renamed(entry)
