"""The record that marks a sweep as part of an export."""

import re
from typing import Any

from lengen_hpc.store.files import PathRecord
from lengen_hpc.store.folder import EXPORT, SweepFolder
from lengen_hpc.sweep.json_values import with_texts


class ExportRecord(PathRecord):
    projects: dict[str, str]
    """The archive's folder for each project, by the path under which the parameters know it."""


def with_exported_paths(folder: SweepFolder, params: dict[str, Any]) -> dict[str, Any]:
    """In an export, make the parameters' absolute paths into the project lead into its copy."""
    record = ExportRecord.read(folder.path / EXPORT)
    if not (record and record.projects):
        return params
    projects = record.projects
    paths = "|".join(map(re.escape, sorted(projects, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w.])(?:{paths})(?![\w.-])")

    def moved(text: str) -> str:
        return pattern.sub(lambda match: str(folder.root / projects[match[0]]), text)

    return dict(with_texts(params, moved))
