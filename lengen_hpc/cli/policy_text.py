"""What `status` says of a search or a tuning: how far it has come, and what holds it up."""

import json
from collections.abc import Iterator

from pydantic_core import to_jsonable_python

from lengen_hpc.cluster.status import Survey
from lengen_hpc.formatting import command_line, count, first_few, format_value, listed, task_list
from lengen_hpc.policies.configurations import grid_settings
from lengen_hpc.policies.search import out_of_range_text
from lengen_hpc.spec.tune import Tune
from lengen_hpc.store.sweep import Task


def progress_lines(survey: Survey) -> Iterator[str]:
    spec, asked = survey.sweep.spec, survey.wanted
    if spec.search:
        ended = sum(search.has_ended for search in asked.searches)
        yield f"The search has ended for {ended} of {count(len(asked.searches), 'threshold')}."
        if asked.lacks_metric:
            yield f"It cannot continue: search.metric is {spec.search.metric}, which results lack."
        if reason := out_of_range_text(asked.searches, spec.search):
            yield reason
    if spec.tune:
        ended = sum(tuning.has_ended for tuning in asked.tunings)
        yield f"The tuning has ended for {ended} of {count(len(asked.tunings), 'setting')}."
        if asked.lacks_metric:
            yield f"It cannot continue: tune.by is {spec.tune.by}, which results lack."
        unlike = (tuning.unlike_in for tuning in asked.tunings if not tuning.is_split)
        if aspects := next(filter(None, unlike), None):
            yield (
                f"It cannot continue: {spec.tune.by} cannot rank candidates that differ in "
                f"{listed(aspects)}. Give tune.by another metric, or give all the same test."
            )
        yield from _failing_candidates(survey, spec.tune)
    if asked.split_by:
        keep = command_line("resume", survey.sweep.name, ["--keep"])
        yield (
            f"It has stopped, since its runs differ in {first_few(asked.split_by)}. `{keep}` "
            f"declares them alike, and `{command_line('redo', survey.sweep.name)}` runs them again."
        )


def _failing_candidates(survey: Survey, block: Tune) -> Iterator[str]:
    """Name the candidates whose failed tasks hold up a round, and the line that excludes them."""
    sweep, states = survey.sweep, {status.task.number: status.state for status in survey.statuses}
    needed = [task for tuning in survey.wanted.tunings for task in tuning.needed_tasks]
    failed = [task for task in needed if states.get(task.number) == "failed"]
    # If nothing has worked, the cause is not a candidate.
    if not failed or "done" not in states.values():
        return

    def values(task: Task, names: list[str]) -> dict[str, object]:
        described = task.params.description()
        return {name: described[name] for name in names if name in described}

    entries: list[dict[str, object]] = []
    done = [values(task, block.over) for task in needed if states.get(task.number) == "done"]
    settings = grid_settings(sweep, block.names)
    for task in failed:
        # A candidate that works in some settings is excluded only where it has failed.
        entry = values(task, block.over)
        if entry in done:
            entry = values(task, [*settings, *block.over])
        if entry not in entries:
            entries.append(entry)
    names = (", ".join(f"{k} = {format_value(v)}" for k, v in entry.items()) for entry in entries)
    rows = [{name: [value] for name, value in entry.items()} for entry in entries]
    line = ", ".join(map(_exclude_entry, [*sweep.spec.exclude, *rows]))
    yield f"It waits for {first_few(names)} (failed: {task_list(failed)})."
    yield "If `resume` cannot help, go on without them: put this line in the spec, and submit."
    yield f"  exclude: [{line}]"


def _exclude_entry(entry: dict[str, list[object]]) -> str:
    def written(values: list[object]) -> str:
        is_plain = len(values) == 1 and not isinstance(values[0], list | tuple)
        return json.dumps(to_jsonable_python(values[0] if is_plain else values), ensure_ascii=False)

    return "{" + ", ".join(f"{name}: {written(values)}" for name, values in entry.items()) + "}"
