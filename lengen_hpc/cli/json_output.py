"""The JSON objects that commands print with `--json`."""

import json
import math
import sys
from typing import Any

from pydantic_core import to_jsonable_python

from lengen_hpc.cli.status_text import seconds_so_far, state_counts
from lengen_hpc.cluster.estimates import seconds_left
from lengen_hpc.cluster.finishing_state import finishing_state
from lengen_hpc.cluster.lookup import most_relevant_log
from lengen_hpc.cluster.status import Survey, TaskStatus
from lengen_hpc.report.aggregate import Analysis
from lengen_hpc.snapshot.stale import environment_of
from lengen_hpc.store.manifest import task_id
from lengen_hpc.store.metrics_log import latest_numbers
from lengen_hpc.store.spec_file import differences_from_file
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import METRICS, read_attempts
from lengen_hpc.store.weights import removed_weights
from lengen_hpc.sweep.study import Finding


def print_json(content: dict[str, Any]) -> None:
    # Indenting needs the slow pure-Python encoder, so do it only for a terminal.
    print(json.dumps(content, indent=1 if sys.stdout.isatty() else None), flush=True)


def survey_json(survey: Survey, *, with_files: bool = False) -> dict[str, Any]:
    tasks = [task_json(survey.sweep, status, with_files=with_files) for status in survey.statuses]
    differences = "\n".join(differences_from_file(survey.sweep)) or None
    return progress_json(survey) | {"differs_from_file": differences, "tasks": tasks}


def listed_sweep_json(survey: Survey) -> dict[str, Any]:
    size, last_activity = survey.usage
    return progress_json(survey) | {"disk_bytes": size, "last_activity": last_activity.isoformat()}


def progress_json(survey: Survey) -> dict[str, Any]:
    sweep, finishing = survey.sweep, finishing_state(survey)
    return {
        "sweep": sweep.name,
        "study": sweep.spec.study,
        "counts": state_counts(survey.statuses),
        "n_stale": sum(bool(status.stale) for status in survey.statuses),
        "unchecked": list(survey.unchecked_notes),
        "seconds_left": seconds_left(survey.statuses, sweep.study),
        "finishing_job": {"job": finishing.job, "state": finishing.state} if finishing else None,
    }


def task_json(sweep: Sweep, status: TaskStatus, *, with_files: bool) -> dict[str, Any]:
    task, result = status.task, status.result
    log = most_relevant_log(sweep, status) if status.slot else None
    folder, relative = sweep.path_of(task), sweep.folder.relative
    is_running = status.state == "running"
    content: dict[str, Any] = {
        "id": task.id,
        "state": status.state,
        "params": params_json(task),
        "dir": relative(folder),
        "in_spec": task.in_spec,
        "action": status.action if task.in_spec else None,
        "cause": status.cause,
        "held_back": status.is_held_back,
        "spare": status.is_spare,
        "parent": task_id(task.parent.number) if task.parent else None,
        "waits_for": status.waits_for.task.id if status.waits_for else None,
        "stale": list(status.stale),
        "pending_reason": status.job.reason if status.job and status.is_alive else None,
        "job": status.job_id,
        "log": relative(log) if log else None,
        "step": status.attempt.step if status.attempt else None,
        "steps": status.attempt.steps if status.attempt else None,
        "seconds": seconds_so_far(sweep, status) if is_running else None,
        "latest": _finite(latest_numbers(folder / METRICS)) if is_running else None,
        "metrics": result.metrics if result else None,
        "diverged": result.diverged if result else None,
    }
    if with_files:
        paths = sorted(folder.glob("[!.]*"))
        content["files"] = [relative(path) for path in paths if path.is_file()]
        content |= environment_of(sweep, task, result) | git_json(status)
        content["weights_removed"] = removed_weights(folder) is not None
        content["attempts"] = [attempt.model_dump(mode="json") for attempt in read_attempts(folder)]
    return content


def params_json(task: Task) -> dict[str, Any]:
    params = task.params.model_dump(mode="json")
    return params | to_jsonable_python(task.columns) if task.columns else params


def git_json(status: TaskStatus) -> dict[str, Any]:
    git = status.git
    return {"git_commit": git and git.commit, "git_clean": git and git.is_clean}


def _finite(numbers: dict[str, float]) -> dict[str, float | None]:
    """Replace NaN and infinity with None, since JSON cannot represent them."""
    return {name: value if math.isfinite(value) else None for name, value in numbers.items()}


def _finding_json(finding: Finding) -> dict[str, Any]:
    table = getattr(finding, "table", None)
    return finding._asdict() | {"table": table and [table.header, *table.rows]}


def analysis_json(analysis: Analysis) -> dict[str, Any]:
    return {
        "sweep": analysis.sweep.name,
        "n_runs": len(analysis.finished),
        "diverged": [task.id for task, result in analysis.finished if result.diverged],
        "code": sorted({version for _, result in analysis.finished for version in result.code}),
        "missing": [{"id": task.id, "reason": reason} for task, reason in analysis.missing],
        "findings": list(map(_finding_json, analysis.findings)),
        "files": [
            analysis.sweep.folder.relative(path)
            for path in (*analysis.files, *analysis.event_files)
        ],
    }
