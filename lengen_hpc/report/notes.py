"""What fixed columns cannot say: which runs diverged, lack a value, are missing, or need care."""

from collections.abc import Iterator, Sequence

from lengen_hpc.store.results import NO_NUMBER, Result
from lengen_hpc.store.sweep import Sweep, Task, assumed_defaults
from lengen_hpc.sweep.params import hashable
from lengen_hpc.wording import by_reason, numbers

Finished = Sequence[tuple[Task, Result]]


def notes_on(sweep: Sweep, finished: Finished, missing: Sequence[tuple[Task, str]]) -> list[str]:
    tasks_of: dict[str, list[Task]] = {}
    for task, note in (*_how_counted(sweep, finished), *_caveats(sweep, finished)):
        tasks_of.setdefault(note, []).append(task)
    lines = [f"{note}: {numbers(tasks)}" for note, tasks in tasks_of.items()]
    if missing:
        lines += ["Missing, so means and thresholds may change:", *by_reason(missing)]
    if len({version for _, result in finished for version in result.code}) > 1:
        lines.append("The results come from different code; `redo` runs tasks again with today's:")
        lines += by_reason((task, " then ".join(result.code)) for task, result in finished)
    return lines


def _how_counted(sweep: Sweep, finished: Finished) -> Iterator[tuple[Task, str]]:
    """For each run that diverged, or lacks a metric that another of its seeds has."""
    settings = sweep.settings()
    configurations: dict[tuple[object, ...], list[tuple[Task, Result]]] = {}
    for task, result in finished:
        values = task.params.description()
        key = tuple(hashable(values.get(name)) for name in settings)
        configurations.setdefault(key, []).append((task, result))
    for seeds in configurations.values():
        given = {n: None for _, each in seeds for n in each.metrics if each.metrics[n] is not None}
        for task, result in seeds:
            if result.diverged:
                yield task, _diverged({**given, **result.metrics})
            elif lacking := [name for name in given if result.metrics.get(name) is None]:
                yield task, f"Gave no value, and left out of the mean of {', '.join(lacking)}"


def _diverged(metrics: dict[str, float | None]) -> str:
    ways = {
        "counted as 0 in": [name for name, value in metrics.items() if value == 0],
        "counted in": [name for name, value in metrics.items() if value],
        "left out of the mean of": [name for name, value in metrics.items() if value is None],
    }
    parts = [f"{way} {', '.join(names)}" for way, names in ways.items() if names]
    return ", and ".join(["Diverged", *parts])


def _caveats(sweep: Sweep, finished: Finished) -> Iterator[tuple[Task, str]]:
    for task, result in finished:
        yield from ((task, caveat) for caveat in sweep.study.score_caveats(task.params))
        if result.has_no_number:
            yield task, NO_NUMBER
    for (name, value), tasks in assumed_defaults(task for task, _ in finished).items():
        note = f"Run before the study had {name}, and taken to have had its default, {value}"
        yield from ((task, note) for task in tasks)
