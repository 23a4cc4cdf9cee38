"""What a sweep's runs cost, what went wrong, and what made them: all from its own files."""

from collections.abc import Iterable, Mapping

import pandas as pd

import lengen_hpc
from lengen_hpc.report.runs import Runs
from lengen_hpc.store.attempts import Attempt, read_attempts
from lengen_hpc.store.sweep import Task
from lengen_hpc.sweep.values import spell

Attempts = Mapping[int, list[Attempt]]
"""By task number."""

UNKNOWN_HARDWARE = "unknown"


def attempts_of(runs: Runs) -> Attempts:
    tasks = [task for task, _ in (*runs.finished, *runs.missing)]
    return {task.number: read_attempts(runs.sweep.path_of(task)) for task in tasks}


def problems(runs: Runs, attempts: Attempts) -> pd.DataFrame:
    """A row for each run that diverged or is missing. Only `status` asks the scheduler for more."""
    found = [(task, "diverged") for task, result in runs.finished if result.diverged]
    found += [(task, _last_word(attempts[task.number]) or reason) for task, reason in runs.missing]
    rows = [
        (task.id, _settings(task, runs.varying), problem, len(attempts[task.number]))
        for task, problem in found
    ]
    return pd.DataFrame(rows, columns=["task", "parameters", "problem", "attempts"])


def hours(runs: Runs, attempts: Attempts) -> pd.DataFrame:
    """Of every attempt, by what it was given. A run with no record of any counts by its result."""
    rows = [
        (each.hardware or UNKNOWN_HARDWARE, each.seconds, 0 if each.was_useful else each.seconds)
        for of_task in attempts.values()
        for each in of_task
    ]
    rows += [
        (result.hardware or UNKNOWN_HARDWARE, result.seconds, 0)
        for task, result in runs.finished
        if not attempts[task.number]
    ]
    groups = pd.DataFrame(rows, columns=["hardware", "hours", "hours_not_kept"]).groupby("hardware")
    return (groups.sum() / 3600).round(3).assign(attempts=groups.size()).reset_index()


def provenance(runs: Runs, attempts: Attempts) -> dict[str, str]:
    useful = [each for of_task in attempts.values() for each in of_task if each.was_useful]
    days = sorted(f"{each.updated:%Y-%m-%d}" for each in useful)
    facts = {
        "Study": runs.sweep.spec.study,
        "Run on": " to ".join(dict.fromkeys(days[:1] + days[-1:])),
        "Code": _listed(version for _, result in runs.finished for version in result.code),
        "Packages": _listed(" ".join(pair) for each in useful for pair in each.packages.items()),
        "Devices": _listed(each.device for each in useful if each.device),
        "Hosts": _listed(each.host for each in useful),
        "This page": f"lengen_hpc {lengen_hpc.__version__}",
    }
    return {name: fact for name, fact in facts.items() if fact}


def _last_word(attempts: list[Attempt]) -> str | None:
    if not attempts or (last := attempts[-1]).ending == "done":
        return None
    if last.ending == "failed":
        return f"failed: {last.error or last.fault}"
    return f"{last.ending or 'last seen'} at step {last.step}"


def _settings(task: Task, names: Iterable[str]) -> str:
    values = task.params.description()
    return ", ".join(f"{name} = {spell(values[name])}" for name in names if name in values)


def _listed(texts: Iterable[str]) -> str:
    return ", ".join(sorted(set(texts)))
