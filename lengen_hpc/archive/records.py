"""The records of an export: the spec, the manifest, and each task's result, curve and attempts.

A record is cleaned as JSON, so that it keeps its format. Logs and the journal stay out.
"""

import json
import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lengen_hpc.archive.code import UsedCode
from lengen_hpc.archive.identities import ANONYMOUS
from lengen_hpc.archive.redaction import Redactor
from lengen_hpc.archive.staging import Staging
from lengen_hpc.errors import DamagedFileError
from lengen_hpc.snapshot.stale import FinishedRuns
from lengen_hpc.spec.spec import Spec
from lengen_hpc.store import fingerprints
from lengen_hpc.store.dependency_names import kind_of_name
from lengen_hpc.store.files import names_in, numbers_in, parse_stored, read_if_exists
from lengen_hpc.store.manifest import Manifest, read_manifest
from lengen_hpc.store.provenance import CHOICE, DependencyList, read_dependencies
from lengen_hpc.store.spec_file import spec_text
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import ATTEMPTS, CHANGED_FILES, METRICS, RESULT

SPEC = "spec.yaml"
WITH_PARAMETERS = ("params", "evaluation", "log_evaluation", "spelling", "details")
"""The fields of a task's records that hold the user's own names and values."""
TEXT_VALUE = re.compile(r'"[,}\]]')
KEY = re.compile(r'"([^"]*)":')


def add_manifest(
    staging: Staging, sweep: Sweep, masked: Spec, workdir: str, redactor: Redactor
) -> None:
    """Add the manifest and the spec. `masked` is the spec without its secrets."""
    manifest = read_manifest(sweep.folder, Manifest)
    if manifest is None or manifest.revision != sweep.version.revision:
        raise DamagedFileError(f'"{sweep.name}" was submitted again meanwhile; export it again')
    spec = masked.model_dump(mode="json", exclude={"typed"})
    if sweep.spec.program.get("metrics"):
        spec["program"]["metrics"] = sweep.spec.program["metrics"]
    spec = {key: _cleaned_block(block, redactor) for key, block in spec.items()}
    typed = sweep.spec.typed
    if typed and redactor.text(redactor.secrets.in_error(typed)) == typed:
        spec["typed"] = typed
    content = manifest.model_dump(mode="json")
    content.update(spec=spec, workdir=workdir)
    for task in content["tasks"]:
        task["params"] = redactor.parameters(task["params"])
    staging.add_json(staging.folder.manifest, content)
    staging.add(staging.root / SPEC, spec_text(staging.folder.name, Spec.model_validate(spec)))


def add_task(
    staging: Staging, sweep: Sweep, task: Task, redactor: Redactor, *, is_finished: bool
) -> None:
    source, target = sweep.path_of(task), staging.folder.path / task.folder
    attempts = [f"{ATTEMPTS}/{number:04d}.json" for number in numbers_in(source / ATTEMPTS)]
    for name in [*attempts, RESULT] if is_finished else attempts:
        if record := _read(source / name):
            staging.add_json(target / name, _cleaned_task_record(record, redactor))
    for name in names_in(source / ATTEMPTS):
        if name.endswith(CHANGED_FILES):
            staging.add(target / ATTEMPTS / name, b"")
    if curve := read_if_exists(source / METRICS):
        staging.add(target / METRICS, _cleaned_curve(curve.decode(errors="replace"), redactor))


def add_provenance(
    staging: Staging,
    sweep: Sweep,
    runs: FinishedRuns,
    code: Mapping[str, UsedCode],
    redactor: Redactor,
) -> None:
    """Add what each run depended on, and the user's `--keep` and `--redo`."""
    code_of_list = {
        name: code.get(result.code[-1]) if result.code else None
        for _, result in runs
        for name in (result.dependencies, result.own_source)
        if name
    }
    lists = {name: read_dependencies(sweep.folder, name) for name in code_of_list}
    if redactor.is_anonymous:
        _hide_variables(lists.values(), redactor)
    for name, dependencies in lists.items():
        if used := code_of_list[name]:
            dependencies = {used.exported_name(key): value for key, value in dependencies.items()}
        cleaned = DependencyList(files=redactor.record(dependencies))
        staging.add(staging.folder.dependencies / f"{name}.json", cleaned.encode())
    for number in numbers_in(sweep.folder.choices):
        if choice := _read(sweep.folder.choices / f"{number:04d}" / CHOICE):
            path = staging.folder.choices / f"{number:04d}" / CHOICE
            staging.add_json(path, redactor.record(choice))


def _hide_variables(lists: Iterable[Mapping[str, str]], redactor: Redactor) -> None:
    """Replace the hash of each variable's value, with which a guess at it could be confirmed."""
    for dependencies in lists:
        for name, fingerprint in dependencies.items():
            if kind_of_name(name) == "variable":
                for state in fingerprints.states_of(fingerprint):
                    random_hash = fingerprints.of_content(secrets.token_bytes())
                    redactor.new_hashes.setdefault(state, random_hash)


def _read(path: Path) -> dict[str, Any] | None:
    with suppress(DamagedFileError):
        if content := read_if_exists(path):
            return parse_stored(content, path)
    return None


def _cleaned_block(block: Any, redactor: Redactor) -> Any:
    if isinstance(block, dict):
        return redactor.parameters(block)
    if isinstance(block, list):
        return [_cleaned_block(item, redactor) for item in block]
    return redactor.record(block)


def _cleaned_task_record(record: dict[str, Any], redactor: Redactor) -> dict[str, Any]:
    if record.get("error"):
        record["error"] = redactor.secrets.in_error(record["error"])
    if redactor.is_anonymous:
        record.pop("git", None)
        record |= {key: ANONYMOUS for key in ("host", "job") if key in record}
        if record.get("hardware"):  # The name of a partition gives the cluster away.
            record["hardware"] = re.sub(r"^SLURM [^,]*", "SLURM", record["hardware"])
    named = {key: redactor.parameters(record[key]) for key in WITH_PARAMETERS if record.get(key)}
    return {key: named[key] if key in named else redactor.record(record[key]) for key in record}


def _cleaned_curve(text: str, redactor: Redactor) -> str:
    """Clean a `metrics.jsonl`. Most hold only numbers, and need not be parsed."""
    keys = list(set(KEY.findall(text)))
    if not TEXT_VALUE.search(text) and redactor.record(keys) == keys:
        return text
    rows = []
    for line in text.splitlines():
        with suppress(ValueError, AttributeError):  # A kill may have cut the line off.
            rows.append(json.dumps(redactor.parameters(json.loads(line))) + "\n")
    return "".join(rows)
